"""`pose`: from a command's arguments to its `Problem`."""

import dataclasses
import inspect
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitjax import config, files, hosts
from fitjax.api.call import PARTICULAR, Call
from fitjax.api.callbacks import Callback, read_callbacks
from fitjax.api.problem import (
    NOTHING_TO_WATCH,
    USUAL_SHARE,
    Problem,
    network_for,
    part_model_fields,
)
from fitjax.config import Recipe
from fitjax.data.columns import is_missing_level, level_keys
from fitjax.data.dataset import Dataset
from fitjax.data.inputs import check_scale, joined, white_of
from fitjax.data.labels import encode_labels
from fitjax.data.layout import FIRST_WORD, MOST_LEVELS, Encoded, Layout, fit_layout
from fitjax.data.loading import load_data, read_like
from fitjax.data.splits import NO_ROWS, hold_out
from fitjax.engine.plan import Hardware
from fitjax.engine.population import Examples
from fitjax.errors import InputError, listing, unknown
from fitjax.metrics import Metric, several
from fitjax.models import network
from fitjax.models.built_in import default_model
from fitjax.models.network import Network
from fitjax.paths import PyTree, by_path

DATA_KEYWORDS = tuple(inspect.signature(load_data).parameters)[2:]
TAKEN = {*DATA_KEYWORDS, *PARTICULAR, "validation", "test", "cv", "memory", "mesh", "calibrate"}
WAYS_TO_SHIP = ("refit", "average")
TEST_SEED = 1  # keeps its random stream apart from those of the other hold-outs


def pose(
    model: Any,
    data: Any,
    y: Any,
    recipe: Recipe | None,
    *,
    validation: Any,
    test: Any,
    params: PyTree = None,
    metrics: Sequence[str | Metric] = (),
    callbacks: Callback | Sequence[Callback] | None = None,
    mesh: tuple[int, int] | None = None,
    shard_weights: bool | None = None,
    memory: float | str | None = None,
    cv: Any = None,
    ship: str | None = None,
    averages: bool = False,
    calibrate: bool = False,
    call: Call | None = None,
    **keywords: Any,
) -> Problem:
    """Sort the keywords, read the data, lock the test rows away, and trace the model.

    A study passes its `cv`, which has a say in how the rows are divided. One that `averages`
    ships an average by default, unless folds in time order would train on too few rows for that.
    """
    if isinstance(model, os.PathLike | np.ndarray | pd.DataFrame | Dataset) or callable(data):
        raise InputError("The model comes first, and then the data. None is the default model.")
    fields, keywords = part_model_fields(keywords)
    if not isinstance(recipe, Recipe | None):
        raise InputError(f"`recipe` must be a `fitjax.Recipe`, not a {type(recipe).__name__}.")
    settings = {name: keywords.pop(name) for name in list(keywords) if name not in DATA_KEYWORDS}
    recipe = (recipe or Recipe()).replace(**{k: v for k, v in settings.items() if k == "extra"})
    if taken := [name for name in recipe.extra or () if name in TAKEN]:
        raise InputError(f"{taken[0]!r} has a meaning already. Give yours in `extra` another name.")
    for name in settings:
        if not config.is_setting(name) and name not in (recipe.extra or ()):
            shared = ("validation", "test", "params", "metrics", "callbacks", "out")
            raise unknown("setting", name, [*config.DEFAULTS, *DATA_KEYWORDS, *shared])
    recipe = recipe.replace(**settings)
    if validation is None and (recipe.changes() | settings).get("patience") is not None:
        raise InputError(NOTHING_TO_WATCH)
    config.SWITCH.or_none().check("shard_weights", shard_weights)
    hardware = Hardware(mesh, shard_weights, config.read_bytes("memory", memory))
    if ship not in (None, *WAYS_TO_SHIP):
        raise unknown("way to `ship`", ship, WAYS_TO_SHIP)
    call = call or Call("fit", {})

    data = load_data(data, y, **keywords)
    hosts.check_same("data or recipe", lambda: f"{data.digest()}{files.plain(vars(recipe))}")
    model = network.with_fields(default_model(data.schema.kind) if model is None else model, fields)
    if {"groups", "time"} <= data.roles.keys():
        raise InputError("Splits can follow `groups` or `time`, but not both. Leave one out.")
    if cv is not None:
        data = _for_folds(data, cv)
    data, test = _own_rows(data, "test", test)
    data, validation = _own_rows(data, "validation", validation)
    rows = np.arange(len(data))
    if isinstance(test, float):
        own = validation if isinstance(validation, np.ndarray) else NO_ROWS
        _, test = hold_out(data, np.delete(rows, own), test, recipe.seed, TEST_SEED)
    test = NO_ROWS if test is None else test
    rows = np.delete(rows, test)
    if len(rows) <= (len(validation) if isinstance(validation, np.ndarray) else 0):
        raise InputError("`split` leaves no rows to train on. Mark some as train.")

    layout, inputs = fit_layout(data, rows)
    weights = data.roles.get("sample_weight")
    if weights is not None and data.task.classes and data.labels[weights > 0].nunique() < 2:
        raise InputError("`sample_weight` is 0 for all but one class. Give another some weight.")
    problem = Problem(
        data=data,
        examples=Examples(
            layout=layout,
            task=data.task,
            inputs=inputs,
            targets=encode_labels(data.labels, data.task),
            sample_weight=None if weights is None else weights.astype(np.float32),
        ),
        network=network_for(model, data.task, layout, recipe),
        recipe=recipe,
        rows=rows,
        validation=validation,
        test=test,
        metrics=data.task.find_metrics(several(metrics)),
        params=params,
        hardware=hardware,
        ship=ship or ("average" if averages and "time" not in data.roles else "refit"),
        calibrate=calibrate,
        call=call,
        callbacks=read_callbacks(callbacks),
        notes=list(data.notes),
    )
    hosts.check_same("model", lambda: problem.network.fingerprint)
    if layout.length:
        _check_ids(problem.network, layout, inputs)
    if hardware.memory and layout.encoding:
        raise InputError("Words are never streamed, so `memory` has no effect. Leave it out.")
    full = [name for name, levels in layout.levels.items() if len(levels) == MOST_LEVELS]
    if crowded := [name for name in full if _levels(data.inputs[name]) > MOST_LEVELS]:
        problem.warn(
            f"Only the {MOST_LEVELS} commonest levels of {listing(crowded)} are told apart."
        )
    return problem


def _levels(values: pd.Series) -> int:
    return level_keys(values.mask(is_missing_level(values))).nunique()


def _check_ids(net: Network, layout: Layout, inputs: Encoded) -> None:
    """An id past an embedding's end reads as NaN."""
    assert inputs.words is not None
    needed = layout.word_inputs + FIRST_WORD if layout.words else int(inputs.words.words.max())
    tables = [len(leaf) for path, leaf in by_path(net.shapes).items() if path.endswith("embedding")]
    if tables and max(tables) < needed:
        raise InputError(
            f"The ids reach {needed - 1:,}, but the model's embedding has {max(tables):,} rows. "
            "Set `max_words` to that."
        )


def _for_folds(data: Dataset, cv: Any) -> Dataset:
    roles = dict(data.roles)
    if "split" in roles:  # each fold has validation rows of its own
        roles["split"] = np.where(roles["split"] == "test", "test", "train")
    if type(cv).__name__ == "TimeSeriesSplit" and not {"time", "groups"} & roles.keys():
        roles["time"] = np.arange(len(data))  # so that the test and inner splits keep the order too
    return dataclasses.replace(data, roles=roles)


def _own_rows(data: Dataset, part: str, asked: Any) -> tuple[Dataset, float | np.ndarray | None]:
    """The rows that the user gave for a part, added to the data if need be; else their share."""
    marks = data.roles.get("split", np.full(len(data), "train"))
    marked = np.flatnonzero(marks == part)
    if len(marked) and not (asked is None or (isinstance(asked, float) and asked == USUAL_SHARE)):
        raise InputError(f"Both `split` and `{part}` name the {part} rows. Leave `{part}` out.")
    if isinstance(asked, tuple | list | Dataset | pd.DataFrame):
        pair = asked if isinstance(asked, tuple | list) else (asked, None)
        if len(pair) != 2:
            raise InputError(f"Give `{part}` as one pair (X, y), not {len(pair)} things.")
        inputs, labels = read_like(data.schema, *pair)
        if data.schema.kind == "images":
            check_scale(inputs, white_of(data.inputs, np.arange(len(data))))
        codes = encode_labels(labels, data.task)
        if data.task.classes:
            labels = pd.Series(data.task.classes).iloc[codes]
        elif data.task.columns and set(labels.columns) != set(data.task.columns):
            labels = labels.set_axis(list(data.task.columns), axis=1)
        # Added rows are never divided or trained on, so their other roles are mere filling.
        roles = {
            role: np.pad(values, (0, len(labels)))
            for role, values in data.roles.items()
            if role != "split"
        }
        longer = dataclasses.replace(
            data,
            inputs=joined(data.inputs, inputs),
            labels=pd.concat(
                [data.labels, labels if data.task.columns else labels.rename(data.target)]
            ),
            roles=roles | {"split": np.concatenate([marks, np.full(len(labels), part)])},
        )
        return longer, np.arange(len(data), len(longer))
    config.Allowed(
        "a share between 0 and 1, a pair (X, y), or None", config.SHARE.or_none().test
    ).check(part, asked)
    if len(marked) and (asked is not None or part == "test"):
        return data, marked
    return data, None if asked is None else float(asked)
