"""`Problem`: what every command is given, read and checked once."""

import dataclasses
import functools
import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from fitjax import config, files, hosts
from fitjax.analysis import references
from fitjax.api.budget import BUDGETS, Budget, budget_for
from fitjax.api.call import Call
from fitjax.config import Recipe
from fitjax.data.dataset import Dataset
from fitjax.data.digests import row_digests
from fitjax.data.flat import flat_inputs
from fitjax.data.inputs import check_scale, joined, white_of
from fitjax.data.labels import encode_labels
from fitjax.data.layout import FIRST_WORD, MOST_LEVELS, Encoded, Layout, fit_layout
from fitjax.data.loading import load_data, read_like
from fitjax.data.splits import NO_ROWS, Split, hold_out, most_folds
from fitjax.engine.plan import Hardware
from fitjax.engine.population import Examples, Job, Population, populations
from fitjax.errors import DataWarning, InputError, listing, unknown
from fitjax.metrics import Metric
from fitjax.models import network
from fitjax.models.built_in import BUILT_IN, default_model
from fitjax.models.network import Network
from fitjax.paths import PyTree, by_path
from fitjax.tasks import Task

DATA_KEYWORDS = tuple(inspect.signature(load_data).parameters)[2:]
USUAL_SHARE = 0.2
LONG_FIT = 1e9  # multiplications in its forward passes
NOTHING_TO_WATCH = "`patience` needs rows to watch. Give `validation`, or leave it out."
WAYS_TO_SHIP = ("refit", "average")
TEST_SEED, VALIDATION_SEED = 1, 2  # keep the random streams of the hold-outs apart


class Setting(NamedTuple):
    """A model and a recipe: all that a member is, but for its rows."""

    network: Network
    recipe: Recipe


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """The data, the model and the recipe, ready to be split and trained.

    Attributes:
        recipe: As given, so its sizes may be unset.
        rows: Those that may be trained on or chosen by: all but the test rows.
        validation: A share of `rows`, the user's own validation rows, or None.
        test: The rows that are locked away.
        ship: How a study makes its model: `refit` or `average`.
        calibrate: Whether that model's logits are divided by a fitted temperature.
        notes: Warnings about the data, for the results.
    """

    data: Dataset
    examples: Examples
    network: Network
    recipe: Recipe
    rows: np.ndarray
    validation: float | np.ndarray | None
    test: np.ndarray
    metrics: tuple[Metric, ...]
    params: PyTree
    hardware: Hardware
    ship: str
    calibrate: bool
    call: Call
    notes: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        config.SWITCH.check("calibrate", self.calibrate)
        if self.calibrate and not self.data.task.classes:
            raise InputError("`calibrate` scales class probabilities, but this task is regression.")

    @property
    def ranking(self) -> Metric:
        """What a study ranks settings by: the monitored metric, on the scored folds."""
        return self.data.task.find_monitor(self.recipe.monitor, self.metrics)[1]

    @property
    def budget(self) -> Budget:
        return budget_for(self.data.schema.kind, len(self.rows))

    @property
    def is_large(self) -> bool:
        return self.budget != BUDGETS["small"]

    @property
    def repays_compiling(self) -> bool:
        """Whether a fit takes so long on a CPU that a program of its own, with less to do, pays."""
        net, recipe = self.setting({})
        work = len(self.rows) * (recipe.epochs or 0) * max(net.size, net.products)
        return self.is_large and work > LONG_FIT and jax.default_backend() == "cpu"

    @property
    def references(self) -> tuple[str, ...]:
        return references.REFERENCES[: None if self.data.schema.kind == "table" else 1]

    def setting(self, changes: Mapping[str, Any]) -> Setting:
        """The given model and recipe with these fields changed, and every size filled in."""
        fields, settings = part_model_fields(changes)
        recipe = config.sized(
            self.recipe.replace(**settings), len(self.rows), self.data.schema.kind == "images"
        )
        if self.validation is None:
            if settings.get("patience") is not None:
                raise InputError(NOTHING_TO_WATCH)
            recipe = recipe.replace(patience=None)
        if not fields and (recipe.bins, recipe.precision) == (
            self.recipe.bins,
            self.recipe.precision,
        ):
            return Setting(self.network, recipe)
        if (key := repr((fields, recipe.bins, recipe.precision))) not in self._variants:
            model = network.with_fields(self.network.source, fields)
            self._variants[key] = network_for(model, self.data.task, self.examples.layout, recipe)
        return Setting(self._variants[key], recipe)

    def check(self, settings: Sequence[Setting]) -> None:
        """Refuse what would have no effect in any of these settings."""
        config.check_effects([setting.recipe for setting in settings])
        if self.validation is None and any(setting.recipe.watches for setting in settings):
            raise InputError("`plateau_patience` needs rows to watch. Give `validation`.")

    def set_aside(self, rows: np.ndarray, fold: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Divide `rows` into those to train on and those for early stopping to watch."""
        if self.validation is None:
            return rows, NO_ROWS
        if isinstance(self.validation, np.ndarray):
            return np.setdiff1d(rows, self.validation), self.validation
        return hold_out(self.data, rows, self.validation, self.recipe.seed, VALIDATION_SEED, fold)

    def folds_up_to(self, wanted: int) -> int:
        """As many folds as the rows allow, each with a time to spare for its inner split."""
        most = most_folds(self.data, self.rows) - ("time" in self.data.roles)
        return max(2, min(wanted, most))

    def populations(self, jobs: Sequence[Job]) -> list[Population]:
        """Check the jobs, and group them for the engine."""
        groups = populations(jobs, self.examples, self.metrics, self.params)
        watched = {(job.recipe.monitor, id(job.split)): job for job in jobs if job.recipe.watches}
        for job in watched.values():
            if not self.can_watch(job.recipe, job.split):
                raise InputError(
                    f"Cannot stop early on {job.recipe.monitor}: the rows that it watches all have "
                    "one label. Monitor val_loss, or hold out more rows."
                )
        return groups

    def can_watch(self, recipe: Recipe, split: Split) -> bool:
        column, metric = self.data.task.find_monitor(recipe.monitor, self.metrics)
        rows = split.train if column.startswith("train_") else split.validation
        needs_variety = recipe.watches and metric.name in ("roc_auc", "r2")
        return not needs_variety or bool(np.ptp(self.examples.targets[rows]))

    def score(self, outputs: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        return self.data.task.score(outputs, self.examples.targets[rows], self.metrics)

    def reference(self, name: str, split: Split, quick: bool = False) -> np.ndarray:
        """What a reference model that learnt a split's training rows gives for its scored rows."""
        examples, rng = self.examples, np.random.default_rng(self.recipe.seed)
        train = rng.permutation(split.train)[: references.MOST_ROWS]
        if name == references.CONSTANT:
            return references.constant_outputs(
                examples.task, examples.targets[train], len(split.scored)
            )
        # The rows may be more than memory holds.
        width = math.prod(examples.inputs.numbers.shape[1:]) * (not examples.layout.white)
        most = max(references.MOST_VALUES // max(width, 1), 100)
        train = train[:most]
        flat = functools.partial(
            flat_inputs, examples.layout, examples.scaler(train), examples.inputs
        )
        weights = None if examples.sample_weight is None else examples.sample_weight[train]
        predict = references.fit_reference(
            name, examples.task, flat(train), examples.targets[train], weights, quick
        )
        blocks = np.array_split(
            split.scored, -(-len(split.scored) // min(most, references.MOST_ROWS))
        )
        return np.concatenate([predict(flat(rows)) for rows in blocks])

    def is_duplicate(self, rows: np.ndarray, train: np.ndarray) -> np.ndarray:
        """For each of `rows`, whether the same inputs and label are among the training rows."""
        return np.isin(self._row_digests[rows], self._row_digests[train])

    def warn(self, message: str) -> None:
        self.notes.append(message)
        warnings.warn(message, DataWarning, stacklevel=4)

    def describe(self) -> dict[str, Any]:
        """The part of the results that is about the data."""
        layout, task = self.examples.layout, self.data.task
        return {
            "data": self.data.name,
            "task": task.kind,
            "target": self.data.labels.name,
            "classes": list(task.classes),
            "rows": len(self.data),
            "test_rows": len(self.test),
            "unlabelled_rows": int((~self.data.labelled).sum()),
            "features": list(layout.schema.features),
            "categories": list(layout.levels),
            "inputs": layout.describe(),
            "left_out": dict(layout.left_out),
            "warnings": self.notes,
            "call": str(self.call),
        }

    @functools.cached_property
    def _variants(self) -> dict[str, Network]:
        return {}

    @functools.cached_property
    def _row_digests(self) -> np.ndarray:
        return row_digests(self.examples.inputs, self.examples.targets)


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
    fields, keywords = part_model_fields(keywords)
    for name in keywords:
        if not config.is_setting(name) and name not in DATA_KEYWORDS:
            shared = ("validation", "test", "params", "metrics", "out")
            raise unknown("setting", name, [*config.DEFAULTS, *DATA_KEYWORDS, *shared])
    if not isinstance(recipe, Recipe | None):
        raise InputError(f"`recipe` must be a `fitjax.Recipe`, not a {type(recipe).__name__}.")
    settings = {name: keywords.pop(name) for name in list(keywords) if config.is_setting(name)}
    recipe = (recipe or Recipe()).replace(**settings)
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
        _, test = hold_out(data, np.setdiff1d(rows, own), test, recipe.seed, TEST_SEED)
    test = NO_ROWS if test is None else test
    rows = np.setdiff1d(rows, test)
    if len(rows) <= (len(validation) if isinstance(validation, np.ndarray) else 0):
        raise InputError("`split` leaves no rows to train on. Mark some as train.")

    metrics = [metrics] if isinstance(metrics, str | Metric) else metrics or ()
    if any(isinstance(metric, Metric) for metric in metrics):  # theirs must see the true values
        data = dataclasses.replace(data, task=dataclasses.replace(data.task, origin=0.0))
    layout, inputs = fit_layout(data, rows)
    weights = data.roles.get("sample_weight")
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
        metrics=data.task.find_metrics(metrics),
        params=params,
        hardware=hardware,
        ship=ship or ("average" if averages and "time" not in data.roles else "refit"),
        calibrate=calibrate,
        call=call,
        notes=list(data.notes),
    )
    if layout.length:
        _check_ids(problem.network, layout, inputs)
    if hardware.memory and layout.encoding:
        raise InputError("Words are never streamed, so `memory` has no effect. Leave it out.")
    if crowded := [name for name, levels in layout.levels.items() if len(levels) == MOST_LEVELS]:
        problem.warn(
            f"Only the {MOST_LEVELS} commonest levels of {listing(crowded)} are told apart."
        )
    return problem


def network_for(model: Any, task: Task, layout: Layout, recipe: Recipe) -> Network:
    if layout.length and type(model) in BUILT_IN.values():
        raise InputError(
            "A sequence of ids needs a model of your own, which starts with an embedding. For the "
            "built-in ones, leave `encoding` out."
        )
    dtype = "int32" if layout.length else "float32"
    return network.build(model, task, layout.shape(recipe.bins), dtype, recipe.precision)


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


def part_model_fields(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `model.<field>` keywords by field, and the others."""
    fields = {k.removeprefix("model."): v for k, v in keywords.items() if k.startswith("model.")}
    return fields, {k: v for k, v in keywords.items() if not k.startswith("model.")}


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
        labels = (
            pd.Series(data.task.classes).iloc[encode_labels(labels, data.task)]
            if data.task.classes
            else labels
        )
        # Added rows are never divided or trained on, so their other roles are mere filling.
        roles = {
            role: np.pad(values, (0, len(labels)))
            for role, values in data.roles.items()
            if role != "split"
        }
        longer = dataclasses.replace(
            data,
            inputs=joined(data.inputs, inputs),
            labels=pd.concat([data.labels, labels]).rename(data.labels.name),
            roles=roles | {"split": np.concatenate([marks, np.full(len(labels), part)])},
        )
        return longer, np.arange(len(data), len(longer))
    config.Allowed(
        "a share between 0 and 1, a pair (X, y), or None", config.SHARE.or_none().test
    ).check(part, asked)
    if len(marked) and (asked is not None or part == "test"):
        return data, marked
    return data, None if asked is None else float(asked)
