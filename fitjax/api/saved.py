"""A `Run` on disk: `run.json` says how to read rows and rebuild the model; Orbax has the rest."""

import dataclasses
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from fitjax.api import storage
from fitjax.api.problem import Setting
from fitjax.api.run import Run
from fitjax.data.layout import Layout, Scaler
from fitjax.data.schema import Schema
from fitjax.engine import checkpoint
from fitjax.errors import InputError, listing, unknown
from fitjax.models import network
from fitjax.models.dense import BUILT_IN
from fitjax.models.network import Network
from fitjax.paths import by_path
from fitjax.report.tables import csv_bytes
from fitjax.tasks import Task


def load(
    path: storage.Out, model: Any = None, *, weights: str = "best", epoch: int | None = None
) -> Run:
    """Open a saved run, or the model that a saved study chose.

    Args:
        path: The folder that was `out`.
        model: Your own module or NNX factory again. Loading imports no code that files name.
        weights: `best`, or `latest` for those at the end of the checkpoint's epoch.
        epoch: A checkpoint that `checkpoint_every` kept, in place of the last.
    """
    if weights not in ("best", "latest"):
        raise unknown("choice of `weights`", weights, ("best", "latest"))
    folder = Path(path).expanduser().resolve()
    record = storage.read_record(folder)
    if record["command"] != "fit":
        if not (folder / "model").exists():
            raise InputError(f"The study in {folder} has no model yet. Run it again to finish it.")
        return load(folder / "model", model, weights=weights, epoch=epoch)

    task = Task(tuple(record["task"]["classes"]), record["task"]["origin"])
    layout = _layout_from(record["layout"])
    net = _network_from(record, model, task, layout)
    outcome = checkpoint.load_outcome(folder / "checkpoints", net.shapes, weights, epoch)
    results = folder / "results.json"
    if weights == "latest":
        outcome = dataclasses.replace(outcome, best_epoch=outcome.epochs)
    describes_these = results.exists() and weights == "best" and epoch is None
    return Run(
        network=net,
        recipe=storage.recipe_from(record["recipe"]),
        task=task,
        layout=layout,
        scaler=Scaler(
            **{k: np.array(v["values"], v["dtype"]) for k, v in record["scaler"].items()}
        ),
        outcome=outcome,
        results=json.loads(results.read_bytes()) if describes_these else {},
        identity=lambda: record["identity"],
        path=folder,
    )


def save_run(run: Run, out: storage.Out) -> Path:
    if not run.results:
        raise InputError(
            f"This is a checkpoint of {run.path}, not a finished run. Copy that folder."
        )
    setting = Setting(run.network, run.recipe)
    record = run_record(setting, run.task, run.layout, run.scaler, run.identity())
    with storage.claim(out, record) as folder:
        saved = checkpoint.saved_epochs(folder / "checkpoints")
        if saved and saved[-1] != run.outcome.epochs:
            raise InputError(f"{folder} holds this run at epoch {saved[-1]}. Change `out`.")
        if not saved:
            with checkpoint.open_checkpoints(folder / "checkpoints") as checkpointer:
                checkpoint.save(checkpointer, run.outcome)
            write_files(run, folder)
    return folder


def run_record(
    setting: Setting, task: Task, layout: Layout, scaler: Scaler, identity: dict[str, str]
) -> dict[str, Any]:
    """What `run.json` holds. All of it is known before training starts."""
    net = setting.network
    return {
        "command": "fit",
        "identity": identity,
        "model": storage.describe_model(net)
        | {"fingerprint": net.fingerprint, "shapes": _shapes(net)},
        "recipe": vars(setting.recipe),
        "task": dataclasses.asdict(task),
        "layout": dataclasses.asdict(layout),
        "scaler": {k: {"dtype": v.dtype.name, "values": v} for k, v in scaler._asdict().items()},
    }


def write_files(run: Run, folder: Path) -> None:
    from fitjax.report import curves

    storage.write(folder / "history.csv", csv_bytes(run.history))
    storage.write(folder / "curves.png", curves.png_bytes(run.plot()))
    storage.write_results(folder, run.results)  # last: it says that the run is finished


def _shapes(net: Network) -> dict[str, list[int]]:
    return {path: list(leaf.shape) for path, leaf in by_path(net.shapes).items()}


def _layout_from(saved: dict[str, Any]) -> Layout:
    def tuples(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}

    nested: dict[str, Any] = {
        "schema": Schema(**tuples(saved["schema"])),
        "levels": tuples(saved["levels"]),
    }
    return Layout(**tuples(saved) | nested)


def _network_from(record: dict[str, Any], model: Any, task: Task, layout: Layout) -> Network:
    saved = record["model"]
    if saved["built_in"]:
        if model is not None and type(model) is not BUILT_IN[saved["name"]]:
            raise InputError(f"This run holds the built-in {saved['name']}. Leave `model` out.")
        return network.build(BUILT_IN[saved["name"]](**saved["fields"]), task, layout.shape)
    if model is None:
        raise InputError(
            f"This run was trained with your own model, {saved['name']}. Pass it again: "
            "`load(path, model=...)`, or `--model package.module:name`."
        )
    # A study may have chosen other values for the fields than the user's module has.
    given = storage.plain(network.fields(model))
    changed = {
        name: value
        for name, value in saved["fields"].items()
        if name in given
        and value != given[name]
        and "python" not in json.dumps([value, given[name]])
    }
    net = network.build(network.with_fields(model, changed), task, layout.shape)
    ours, theirs = _shapes(net), saved["shapes"]
    if differing := sorted(p for p in ours | theirs if ours.get(p) != theirs.get(p)):
        raise InputError(
            f"The saved weights do not fit this model: they differ at {listing(differing, 4)}. "
            f"Pass the model that was trained, {saved['name']}."
        )
    if record["versions"] == storage.versions() and net.fingerprint != saved["fingerprint"]:
        warnings.warn(f"This model's code differs from the trained {saved['name']}.", stacklevel=3)
    return net
