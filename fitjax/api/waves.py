"""A wave of members on disk: while it trains, and once it has ended.

Each file is a zip archive, written whole, whose checksums show any damage. A damaged one is passed
over, since training again gives the same result.
"""

import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fitjax import files, hosts
from fitjax.engine.loop import Outcome, Snapshot
from fitjax.engine.state import State


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    leaves = {f"state/{i}": leaf for i, leaf in enumerate(jax.tree.leaves(snapshot.state))}
    _write(path, history=snapshot.history, step=snapshot.step, **leaves)


def read_snapshot(path: Path, like: State) -> Snapshot | None:
    """It may hold another number of members than `like`, if it was saved on other devices."""
    shapes, structure = jax.tree.flatten(like)
    saved = _read(path)
    leaves = [leaf for name, leaf in saved.items() if name.startswith("state/")]
    if [leaf.shape[1:] for leaf in leaves] != [shape.shape[1:] for shape in shapes]:
        return None
    # NumPy saves bfloat16 as mere bytes.
    leaves = [leaf.view(shape.dtype) for leaf, shape in zip(leaves, shapes, strict=True)]
    return Snapshot(jax.tree.unflatten(structure, leaves), saved["history"], int(saved["step"]))


def write_outcomes(path: Path, outcomes: Sequence[Outcome]) -> None:
    histories = {
        f"history/{c}": np.concatenate([o.history[c] for o in outcomes])
        for c in outcomes[0].history
    }
    _write(
        path,
        status=[outcome.status for outcome in outcomes],
        best_epoch=[outcome.best_epoch for outcome in outcomes],
        epochs=[outcome.epochs for outcome in outcomes],
        rows=[len(outcome.outputs) for outcome in outcomes],
        outputs=np.concatenate([outcome.outputs for outcome in outcomes]),
        **histories,
    )


def read_outcomes(path: Path) -> list[Outcome]:
    if not (saved := _read(path)):
        return []
    outputs = np.split(saved["outputs"], saved["rows"].cumsum()[:-1])
    histories = {
        name.removeprefix("history/"): np.split(values, saved["epochs"].cumsum()[:-1])
        for name, values in saved.items()
        if name.startswith("history/")
    }
    return [
        Outcome(str(status), int(best), {c: parts[i] for c, parts in histories.items()}, outputs[i])
        for i, (status, best) in enumerate(zip(saved["status"], saved["best_epoch"], strict=True))
    ]


def remembered(path: Path | None, outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Lazy outcomes. Given a path, they are computed once, and then read."""
    if path and (saved := read_outcomes(path)):
        return saved
    found = list(outcomes)
    if path:
        write_outcomes(path, found)
    return found


@hosts.on_first
def _write(path: Path, **arrays: Any) -> None:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    if not files.is_in_bucket(path):
        path.parent.mkdir(exist_ok=True)
    files.write(path, file.getbuffer())


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.exists():
        return {}
    try:
        # NumPy alone may stop short of a checksum.
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            return {
                name.removesuffix(".npy"): np.load(
                    io.BytesIO(archive.read(name)), allow_pickle=False
                )
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError) as error:
        warnings.warn(f"{path} is damaged ({error}), so that part trains again.", stacklevel=2)
        return {}
