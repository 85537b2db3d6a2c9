"""From recipes and splits on the host to the arrays of a population."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from fitjax.config import PRECHELT_RULE, Recipe
from fitjax.data.labels import encode_labels
from fitjax.data.layout import Encoded, Layout, Scaler, fit_scaler
from fitjax.data.splits import Split
from fitjax.engine.optimizer import Optimizer
from fitjax.engine.state import Hyper, Member, Rows, Share, Shared, bucket
from fitjax.engine.step import Spec
from fitjax.errors import InputError, listing
from fitjax.fingerprint import fingerprint
from fitjax.metrics import Metric
from fitjax.models.model import Weights
from fitjax.models.network import Network
from fitjax.paths import PyTree, match, strengths_by_path
from fitjax.tasks import Task

TRAIN_SAMPLE = 4096  # most rows on which `train_loss` is measured
ADAMW_DECAY = 1e-4  # optax's default
WARMUP_SHARE = 0.05
# The value at which a traced setting is off, where that is not 0.
NEUTRAL = {"class_weight": 1.0} | dict.fromkeys(
    ("max_norm", "clip_norm", "patience", "stop_rule", "plateau", "time_budget"), math.inf
)


class Job(NamedTuple):
    """One member, as the user would describe it."""

    network: Network
    recipe: Recipe  # with its sizes filled in, and the member's own seed
    split: Split
    parts: int = 0  # see `Spec`


@dataclasses.dataclass(frozen=True)
class Examples:
    """The data in the form that training reads."""

    layout: Layout
    task: Task
    inputs: Encoded
    targets: np.ndarray
    sample_weight: np.ndarray | None

    def scaler(self, rows: np.ndarray, standardize: bool = True, bins: int | None = None) -> Scaler:
        train = self.inputs.take(rows)
        return fit_scaler(self.layout, self.task, train, self.targets[rows], standardize, bins)


@dataclasses.dataclass(frozen=True)
class Population:
    """Members that share one compiled program. Building it checks all their settings."""

    spec: Spec
    jobs: tuple[int, ...]  # each member's place among the jobs that were asked for
    seeds: np.ndarray
    hyper: Hyper
    share_of: np.ndarray  # each member's place in `shares`
    shares: Share
    shared: Shared
    given: Weights

    def members(self, these: slice | np.ndarray) -> Member:
        share = take(self.shares, self.share_of[these])
        return Member(self.seeds[these], share, take(self.hyper, these))


def take(tree: PyTree, index: np.ndarray | slice | int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stacked(trees: Sequence[PyTree]) -> PyTree:
    """One tree as it is, or several along a new first axis."""
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def populations(
    jobs: Sequence[Job], examples: Examples, metrics: Sequence[Metric], params: PyTree
) -> list[Population]:
    """Group jobs by what is static about them."""
    groups: dict[Spec, list[int]] = {}
    features = functools.cache(lambda bins: tuple(examples.layout.feature_of_input(bins).tolist()))
    for place, job in enumerate(jobs):
        spec = _spec(job, examples.task, tuple(metrics), features(job.recipe.bins))
        groups.setdefault(spec, []).append(place)

    def padded(array: np.ndarray) -> np.ndarray:
        return _pad(array, bucket(len(array)))

    data = (examples.inputs, examples.targets, examples.sample_weight)
    inputs, targets, sample_weight = jax.tree.map(padded, data)
    scalers: dict[tuple[int, bool, int | None], Scaler] = {}
    result = []
    for spec, places in groups.items():
        spec = dataclasses.replace(
            spec, own_code=own_code(spec.optimizer, spec.network, spec.task, metrics)
        )
        # Members on one split share its rows and its scaler.
        split_of = [
            (id(jobs[i].split), jobs[i].recipe.standardize, jobs[i].recipe.bins) for i in places
        ]
        splits = {key: jobs[i].split for key, i in zip(split_of, places, strict=True)}
        for key in splits.keys() - scalers.keys():
            scalers[key] = examples.scaler(splits[key].train, *key[1:])
        place_of = {key: place for place, key in enumerate(splits)}
        rows, shares = _stack_splits([*splits.values()], [scalers[key] for key in splits])
        population = Population(
            spec=spec,
            jobs=tuple(places),
            seeds=np.array([jobs[i].recipe.seed for i in places], np.uint32),
            hyper=_stack_hyper([_hyper(jobs[i], spec, examples) for i in places]),
            share_of=np.array([place_of[key] for key in split_of]),
            shares=shares,
            shared=Shared(inputs, targets, sample_weight, rows),
            given=spec.network.starting_weights(params),
        )
        result.append(population)
    return result


def own_code(optimizer: Optimizer, network: Network, task: Task, metrics: Sequence[Metric]) -> str:
    """Fingerprints of a user's optimiser, schedule and metrics. Tracing them also checks them."""
    traces = [(task.trace(m), m.name, m.mode) for m in metrics if m not in task.metrics]
    prints = [fingerprint(*trace) for trace in traces]
    if callable(optimizer.kind) or callable(optimizer.schedule):
        prints.append(fingerprint(optimizer.trace(network.shapes.params)))
    return " ".join(prints)


def _spec(job: Job, task: Task, metrics: tuple[Metric, ...], features: tuple[int, ...]) -> Spec:
    recipe = job.recipe
    assert recipe.batch_size is not None
    monitor, watched = task.find_monitor(recipe.monitor, metrics)
    kind = "adam" if recipe.optimizer == "adamw" else recipe.optimizer
    return Spec(
        network=job.network,
        task=task,
        optimizer=Optimizer(kind, recipe.schedule, recipe.nesterov, recipe.proximal, features),
        batch_size=recipe.batch_size,
        shuffle=recipe.shuffle,
        metrics=metrics if watched in metrics else (*metrics, watched),
        monitor=monitor,
        parts=job.parts,
    )


def _hyper(job: Job, spec: Spec, examples: Examples) -> Hyper:
    """A member's traced settings, less those that are off."""
    recipe, network, task = job.recipe, job.network, examples.task
    assert recipe.epochs is not None
    if not task.classes and (recipe.label_smoothing or recipe.class_weight is not None):
        raise InputError(
            "`label_smoothing` and `class_weight` need classes, but this task is regression. "
            "Leave them out, or set `task` to classification."
        )
    decay = recipe.weight_decay
    if decay is None and recipe.optimizer == "adamw":
        decay = ADAMW_DECAY
    hyper: Hyper = {"learning_rate": recipe.learning_rate, "epochs": recipe.epochs}
    numbers = ("momentum", "clip_norm", "input_dropout", "input_noise", "label_smoothing")
    for name in (*numbers, "time_budget"):
        if getattr(recipe, name):
            hyper[name] = getattr(recipe, name)
    if recipe.schedule in ("warmup", "warmup_cosine"):
        hyper["warmup_epochs"] = recipe.warmup_epochs or WARMUP_SHARE * recipe.epochs
    if recipe.patience is not None:
        no_baseline = math.inf if spec.stopper({}).mode == "min" else -math.inf
        hyper |= {name: getattr(recipe, name) for name in ("patience", "min_delta", "watch_from")}
        hyper["baseline"] = no_baseline if recipe.baseline is None else recipe.baseline
        if rule := PRECHELT_RULE.fullmatch(recipe.stop_rule or ""):
            name, threshold = filter(None, rule.groups())
            hyper |= {"patience": math.inf, "stop_rule": {name.lower(): float(threshold)}}
    if recipe.plateau_patience:
        hyper["plateau"] = {"patience": recipe.plateau_patience, "factor": recipe.plateau_factor}
    if recipe.class_weight is not None:
        hyper["class_weight"] = class_weights(
            recipe.class_weight, task, examples.targets[job.split.train]
        )

    per_layer = {
        "l1": recipe.l1,
        "l2": recipe.l2,
        "weight_decay": decay,
        "max_norm": recipe.max_norm,
    }
    for name, strength in per_layer.items():
        if strength:
            hyper[name] = strengths_by_path(strength, network.shapes.params)
            if not hyper[name]:
                raise InputError(
                    f"`{name}` acts on weights named kernel or embedding, and this model has none. "
                    f"Name them with a mapping, such as {name}={{'*': {strength}}}."
                )
    if recipe.group_l1:
        hyper["group_l1"] = group_l1_by_path(recipe.group_l1, network)
    hyper["dropout"] = _dropout(recipe.dropout, network)
    return hyper


def _dropout(rates: Any, network: Network) -> dict[str, float]:
    if rates and not network.dropout:
        raise InputError(
            "`dropout` sets the rate of a model's Dropout layers, and this model runs none. Add "
            "some after its hidden layers, or use `input_dropout`."
        )
    if rates is not None and not isinstance(rates, Mapping):
        rates = dict.fromkeys(network.dropout, rates)
    resolved = {**network.dropout, **match(rates or {}, network.dropout)}
    return {path: rate for path, rate in resolved.items() if rate}


def group_l1_by_path(strength: Any, network: Network) -> dict[str, float]:
    kernels = network.input_kernels()
    if isinstance(strength, Mapping):
        return match(strength, kernels)
    if (kernel := network.input_kernel()) is None:
        raise InputError(
            "`group_l1` acts on the kernel whose rows are the inputs, and this model has "
            f"{len(kernels)} of that shape. Name it in a mapping, from: {listing(kernels)}."
        )
    return {kernel: strength}


def class_weights(asked: Any, task: Task, train_targets: np.ndarray) -> np.ndarray:
    classes = len(task.classes)
    if isinstance(asked, str):  # scikit-learn's "balanced", from this member's rows
        counts = np.bincount(train_targets, minlength=classes)
        return len(train_targets) / (np.count_nonzero(counts) * counts.clip(1))
    if isinstance(asked, Mapping):
        weights = np.ones(classes)
        weights[encode_labels(pd.Series(list(asked)), task)] = list(asked.values())
        return weights
    if len(asked) != classes:
        raise InputError(
            f"`class_weight` has {len(asked)} weights. Give one each for {listing(task.classes)}."
        )
    return np.asarray(asked)


def _stack_hyper(hypers: Sequence[Hyper], neutral: Any = None) -> Hyper:
    """Stack over members. Those that lack a setting get the value at which it is off."""
    stacked: Hyper = {}
    for name in dict.fromkeys(name for hyper in hypers for name in hyper):
        example = next(hyper[name] for hyper in hypers if name in hyper)
        off = NEUTRAL.get(name, 0) if neutral is None else neutral
        if isinstance(example, dict):
            stacked[name] = _stack_hyper([hyper.get(name, {}) for hyper in hypers], off)
        else:
            off = np.full(np.shape(example), off)
            dtype = np.int32 if name == "epochs" else np.float32
            stacked[name] = np.array([hyper.get(name, off) for hyper in hypers], dtype)
    return stacked


def _stack_splits(splits: Sequence[Split], scalers: Sequence[Scaler]) -> tuple[Rows, Share]:
    def sample(train: np.ndarray) -> np.ndarray:
        if len(train) <= TRAIN_SAMPLE:
            return train
        return np.sort(np.random.default_rng(0).choice(train, TRAIN_SAMPLE, replace=False))

    def stack(lists: Sequence[np.ndarray]) -> np.ndarray:
        length = bucket(max(1, *map(len, lists)))
        return np.stack([_pad(rows.astype(np.uint32), length) for rows in lists])

    sets = list(
        zip(*((s.train, sample(s.train), s.validation, s.scored) for s in splits), strict=True)
    )
    return Rows(*map(stack, sets)), Share(
        place=np.arange(len(splits), dtype=np.uint32),
        number=np.array([split.number for split in splits], np.uint32),
        counts=Rows(*(np.array([len(rows) for rows in lists], np.int32) for lists in sets)),
        scaler=jax.tree.map(lambda *leaves: np.stack(leaves), *scalers),
    )


def _pad(array: np.ndarray, length: int) -> np.ndarray:
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))
