"""Orbax checkpoints of a run. No other module knows Orbax.

A checkpoint is one step of a `Checkpointer`, named for the epoch it follows. Its parts are
written together, so the best and the latest weights can never disagree about the run:

    best      the weights to hand over; for an average, with a first axis over its networks
    record    each network's status, best epoch and history so far, and the checksums
    latest    the weights after that epoch
    training  the rest of what resuming needs
"""

import contextlib
import json
import uuid
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from fitjax import files, hosts
from fitjax.engine.loop import Outcome, Snapshot
from fitjax.engine.population import stacked, take
from fitjax.engine.state import State
from fitjax.errors import InputError, TrainingError, listing, reason_of
from fitjax.models.model import Weights


class Damaged(InputError):
    pass


@contextlib.contextmanager
def open_checkpoints(directory: Path, every: int | None = None) -> Iterator[Any]:
    """Keep the last two checkpoints, each `every`-th, and any from an earlier call.

    Leaving waits for saves in the background, and raises if one failed.
    """
    policies = ocp.training.preservation_policies
    kept = [policies.LatestN(2), policies.CustomSteps(saved_epochs(directory))]
    if every:
        kept.append(policies.EveryNSteps(every))
    with _writing(directory):
        policy = policies.AnyPreservationPolicy(kept)
        checkpointer = ocp.training.Checkpointer(directory, preservation_policy=policy)
    try:
        yield checkpointer
    finally:
        with _writing(directory):
            checkpointer.close()


@contextlib.contextmanager
def _writing(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = reason_of(error).split(": ")[-1]  # it follows many paths
        raise TrainingError(
            f"Could not save a checkpoint in {directory}: {cause}. "
            "Earlier ones are safe; mend that, and run it again."
        ) from error


def saved_epochs(directory: Path) -> list[int]:
    # Once a checkpoint is whole, Orbax gives it its plain number, or in a bucket this file.
    if files.is_in_bucket(directory):
        names = [path.parent.name for path in directory.glob("*/commit_success.txt")]
    else:
        names = [path.name for path in directory.glob("*")]
    return sorted(int(name) for name in names if name.isdigit())


def save(checkpointer: Any, outcomes: Sequence[Outcome], state: State | None = None) -> None:
    """Start saving. Without the `state`, of a wave of one, the run loads but cannot go on."""
    parts = {"best": stacked([outcome.weights for outcome in outcomes])._asdict()}
    if state is not None:
        parts |= _resumable(jax.tree.map(lambda leaf: leaf[0, ...], state))
    # Copied, because the loop writes into these arrays while Orbax may still be reading.
    parts = jax.tree.map(np.array, parts)
    records = [
        {
            "status": outcome.status,
            "best_epoch": outcome.best_epoch,
            "columns": list(outcome.history),
            # As text, since Orbax takes a millisecond over each number that it finds in a list.
            "history": json.dumps([values.tolist() for values in outcome.history.values()]),
        }
        for outcome in outcomes
    ]
    checksums = {name: _checksum(part) for name, part in (parts | {"networks": records}).items()}
    record = {"networks": records, "checksums": checksums}
    with _writing(checkpointer.directory):
        checkpointer.save_checkpointables_async(
            last_epoch(outcomes), parts | {"record": record}, force=True
        )


def last_epoch(outcomes: Sequence[Outcome]) -> int:
    return max(outcome.epochs for outcome in outcomes)


def load_outcomes(
    directory: Path, shapes: Weights, networks: int, weights: str, epoch: int | None
) -> tuple[Outcome, ...]:
    """The run as it stood after `epoch`, by default the last saved, with `best` or `latest`."""
    saved = saved_epochs(directory)
    if not saved or (epoch is not None and epoch not in saved):
        raise InputError(
            f"{directory} has no checkpoint{'' if epoch is None else f' of epoch {epoch}'}. "
            f"Saved epochs: {listing(saved) or 'none; run it again'}."
        )
    like = _stacked_shapes(shapes, networks)
    *_, parts = _latest(directory, [epoch] if epoch else saved, {weights: like._asdict()})
    loaded = Weights(**parts[weights])
    return tuple(
        Outcome(
            record["status"],
            record["best_epoch"],
            dict(zip(record["columns"], _history(record), strict=True)),
            np.empty(0),
            loaded if networks == 1 else take(loaded, place),
        )
        for place, record in enumerate(parts["record"]["networks"])
    )


def sound_epochs(directory: Path, shapes: Weights, networks: int) -> list[int]:
    """`saved_epochs`, once any damaged ones at their end are set aside."""
    _recovered(directory, {"best": _stacked_shapes(shapes, networks)._asdict()})
    return saved_epochs(directory)


def load_snapshot(directory: Path, shapes: State) -> Snapshot | None:
    """The last sound checkpoint as a wave of one, if there is any."""
    like = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), shapes)
    parts = _recovered(directory, {"best": like.best._asdict(), **_resumable(like)})
    if parts is None:
        return None
    rest = jax.tree.unflatten(jax.tree.structure(_rest(like)), parts["training"])
    state = rest._replace(weights=Weights(**parts["latest"]), best=Weights(**parts["best"]))
    history = _history(parts["record"]["networks"][0])
    return Snapshot(jax.tree.map(lambda leaf: np.array(leaf)[None], state), history.T[:, None])


def _recovered(directory: Path, shapes: dict[str, Any]) -> dict[str, Any] | None:
    """The last sound checkpoint's parts. Damaged ones after it are set aside."""
    if not (saved := saved_epochs(directory)):
        return None
    try:
        sound, parts = _latest(directory, saved, shapes)
    except Damaged as error:
        warnings.warn(f"{error} It is made again.", stacklevel=2)
        sound, parts = 0, None
    _set_aside([directory / str(epoch) for epoch in saved if epoch > sound])
    return parts


def _stacked_shapes(shapes: Weights, networks: int) -> Weights:
    return stacked([jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)] * networks)


def _history(record: dict[str, Any]) -> np.ndarray:
    return np.array(json.loads(record["history"]), np.float32)


def _rest(state: State) -> State:
    return state._replace(weights=None, best=None)  # type: ignore[arg-type]


def _resumable(state: State) -> dict[str, Any]:
    return {"latest": state.weights._asdict(), "training": jax.tree.leaves(_rest(state))}


def require(path: Path, parts: Iterable[str]) -> None:
    if missing := [part for part in parts if not (path / part).exists()]:
        raise InputError(
            f"{path} holds no {listing(missing)} state: `Run.save` keeps the best weights only. "
            "Train again with a new `out`."
        )


def _latest(
    directory: Path, epochs: list[int], shapes: dict[str, Any]
) -> tuple[int, dict[str, Any]]:
    """The last of these checkpoints that is sound."""
    try:
        return epochs[-1], _load(directory / str(epochs[-1]), shapes)
    except Damaged as error:
        if len(epochs) == 1:
            raise
        found = _latest(directory, epochs[:-1], shapes)
        warnings.warn(f"{error} That of epoch {found[0]} is used.", stacklevel=2)
        return found


def _load(path: Path, shapes: dict[str, Any]) -> dict[str, Any]:
    require(path, shapes)
    # NumPy targets restore on any set of devices.
    targets = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
    try:
        parts = ocp.load_checkpointables(path, {**targets, "record": None})
        found = parts | parts["record"]
        for name in (*shapes, "networks"):  # Orbax restores a flipped bit without a word
            if _checksum(found[name]) != found["checksums"][name]:
                raise ValueError(f"the checksum of {name} differs")
    except Exception as error:  # Orbax raises a bare Exception for a cut-off file
        raise Damaged(f"The checkpoint {path} is damaged ({str(error)[:200]}).") from error
    return parts


def _checksum(tree: Any) -> int:
    total = 0
    for leaf in jax.tree.leaves(tree):
        is_array = isinstance(leaf, np.ndarray | np.generic)
        total = zlib.crc32(
            np.ravel(leaf).view(np.uint8).data if is_array else repr(leaf).encode(), total
        )
    return total


@hosts.on_first
def _set_aside(paths: list[Path]) -> None:
    """Orbax would not save those epochs again."""
    for path in paths:
        path.rename(path.parent.parent / f"damaged-{path.name}-{uuid.uuid4().hex[:8]}")
