"""From a recipe to the settings that are traced, and so may differ within a population."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitjax.config import PRECHELT_RULE, Recipe
from fitjax.data.labels import encode_labels
from fitjax.data.layout import Layout
from fitjax.engine.method import DROPOUTS
from fitjax.engine.spec import Spec
from fitjax.engine.state import Hyper
from fitjax.errors import InputError, listing
from fitjax.models.network import Network
from fitjax.paths import match, strengths_by_path
from fitjax.tasks import Task

ADAMW_DECAY = 1e-4  # optax's default
WARMUP_SHARE = 0.05
# The value at which a traced setting is off, where that is not 0.
NEUTRAL = {"class_weight": 1.0} | dict.fromkeys(
    ("max_norm", "clip_norm", "patience", "stop_rule", "plateau", "time_budget", "swa_from"),
    math.inf,
)


def hyper_of(recipe: Recipe, spec: Spec, layout: Layout, train_targets: np.ndarray) -> Hyper:
    """A member's traced settings, less those that are off."""
    network, task = spec.network, spec.task
    assert recipe.epochs is not None
    if (recipe.label_smoothing and not task.has_logits) or (
        recipe.class_weight is not None and not task.classes
    ):
        raise InputError(
            f"`label_smoothing` and `class_weight` need classes, but this task is {task.kind}. "
            "Leave them out, or set `task` to classification."
        )
    decay = recipe.weight_decay
    if decay is None and recipe.optimizer == "adamw":
        decay = ADAMW_DECAY
    hyper: Hyper = {"learning_rate": recipe.learning_rate, "epochs": recipe.epochs}
    numbers = ("momentum", "clip_norm", "input_dropout", "input_noise", "label_smoothing")
    for name in (*numbers, "sam", "ema", "swa_from", "time_budget"):
        if getattr(recipe, name):
            hyper[name] = getattr(recipe, name)
    if recipe.schedule in ("warmup", "warmup_cosine"):
        hyper["warmup_epochs"] = recipe.warmup_epochs or WARMUP_SHARE * recipe.epochs
    if recipe.patience is not None:
        no_baseline = math.inf if spec.stopper({}).mode == "min" else -math.inf
        hyper |= {name: getattr(recipe, name) for name in ("patience", "min_delta", "watch_from")}
        hyper["baseline"] = no_baseline if recipe.baseline is None else recipe.baseline
        # Before the average begins, there is nothing of it to stop for.
        hyper |= {"keeps_best": 1, "watch_from": max(recipe.watch_from, recipe.swa_from or 1)}
        if callable(recipe.stop_rule):
            hyper["patience"] = math.inf
        elif rule := PRECHELT_RULE.fullmatch(recipe.stop_rule or ""):
            name, threshold = filter(None, rule.groups())
            hyper |= {"patience": math.inf, "stop_rule": {name.lower(): float(threshold)}}
    if recipe.plateau_patience:
        hyper["plateau"] = {"patience": recipe.plateau_patience, "factor": recipe.plateau_factor}
    if recipe.class_weight is not None:
        hyper["class_weight"] = class_weights(recipe.class_weight, task, train_targets)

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
    for name in ("activity_l1", "activity_l2"):
        if strength := getattr(recipe, name):
            hyper[name] = _by_activation(name, strength, network)
    if recipe.activity_penalty:
        _check_records("activity_penalty", network.recorded)
    if recipe.layer_noise and not (network.dropout or network.maps):
        raise InputError(
            "`layer_noise` acts at a model's Dropout layers, and this one runs none. Add some."
        )
    hyper |= dropout_rates(recipe, network)
    hyper["extra"] = dict(recipe.extra or {})
    hyper["augment"] = _augment(recipe, layout)
    return hyper


def _augment(recipe: Recipe, layout: Layout) -> dict[str, float]:
    strengths = {name: v for name, v in (recipe.augment or {}).items() if not callable(v)}
    if layout.length and (strengths or recipe.input_noise or recipe.input_dropout):
        raise InputError(
            "Token ids cannot be mixed, scaled or made noisy. Leave out `input_noise` and "
            "`input_dropout`, and give `augment` only a function of your own."
        )
    if not layout.white and (for_images := strengths.keys() - {"mixup"}):
        raise InputError(
            f"`augment` has {listing(sorted(for_images))}, for images of (height, width) or "
            "(height, width, channels). Other rows take mixup, a function, or `input_noise`."
        )
    return strengths


def dropout_rates(recipe: Recipe, network: Network) -> Hyper:
    """For each kind of dropout that is on, its rate by layer."""
    found = {}
    for name in DROPOUTS:
        rates, layers = (
            getattr(recipe, name),
            network.maps if "spatial" in name else network.dropout,
        )
        if rates and not layers:
            kind = " over images or sequences" * ("spatial" in name)
            raise InputError(
                f"`{name}` sets the rate of a model's Dropout layers{kind}, and this model runs "
                "none. Add some after its hidden layers, or use `input_dropout`."
            )
        if rates is not None and not isinstance(rates, Mapping):
            rates = dict.fromkeys(layers, rates)
        own = network.dropout if name == "dropout" else {}
        found[name] = {
            at: rate for at, rate in {**own, **match(rates or {}, layers)}.items() if rate
        }
    return {name: rates for name, rates in found.items() if rates}


def _by_activation(name: str, strength: Any, network: Network) -> dict[str, float]:
    _check_records(name, paths := [path for path, by_row in network.recorded.items() if by_row])
    return match(strength if isinstance(strength, Mapping) else {"*": strength}, paths)


def _check_records(name: str, paths: Collection[str]) -> None:
    if not paths:
        raise InputError(
            f"`{name}` acts on what reaches a model's Dropout layers, and on what it sows. This "
            "model has neither outside a scan: add one where you want the penalty."
        )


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


def stack_hyper(hypers: Sequence[Hyper], neutral: Any = None) -> Hyper:
    """Stack over members. Those that lack a setting get the value at which it is off."""
    stacked: Hyper = {}
    for name in dict.fromkeys(name for hyper in hypers for name in hyper):
        example = next(hyper[name] for hyper in hypers if name in hyper)
        off = NEUTRAL.get(name, 0) if neutral is None else neutral
        if isinstance(example, dict):
            stacked[name] = stack_hyper([hyper.get(name, {}) for hyper in hypers], off)
        else:
            off = np.full(np.shape(example), off)
            dtype = np.int32 if name == "epochs" else np.float32
            stacked[name] = np.array([hyper.get(name, off) for hyper in hypers], dtype)
    return stacked
