"""Metrics, written once for NumPy on the host and for JAX inside the compiled program.

Each takes `(outputs, targets, mask)`. Outputs are logits, `(n,)` for two classes and
`(n, classes)` for more, or `(n,)` predictions. `mask` is 1 for real rows and 0 for filling.
The values are scikit-learn's; with more than two classes, F1 and AUC are macro averages.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from fitjax.errors import InputError

Array = Any  # of NumPy or of JAX; `__array_namespace__` gives the matching functions


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score to record each epoch, which can also be monitored.

    Attributes:
        name: Its history columns are `train_<name>` and `val_<name>`.
        function: `(outputs, targets, mask) -> scalar`, traceable by JAX.
        mode: Whether lower (`"min"`) or higher (`"max"`) is better. It is never guessed.
    """

    name: str
    function: Callable[[Array, Array, Array], Array]
    mode: Literal["min", "max"]

    def __post_init__(self) -> None:
        if self.mode not in ("min", "max"):
            raise InputError(f"A metric's `mode` must be 'min' or 'max', not {self.mode!r}.")

    @property
    def sign(self) -> int:
        """Times this, lower is better."""
        return 1 if self.mode == "min" else -1


@dataclasses.dataclass(frozen=True)
class MeanOf:
    """A loss for each row, as a metric's function."""

    loss: Callable[[Array, Array], Array]

    def __call__(self, outputs: Array, targets: Array, mask: Array) -> Array:
        losses = self.loss(outputs, targets)
        if np.shape(losses) != mask.shape:
            raise TypeError(f"It returned shape {np.shape(losses)} for {len(mask)} rows.")
        return mean(losses, mask)


@functools.cache
def over_columns(metric: Metric) -> Metric:
    """For several targets: the mean over those for which it is defined."""

    def function(outputs: Array, targets: Array, mask: Array) -> Array:
        if isinstance(outputs, jax.Array):
            each = jax.vmap(metric.function, (1, 1, None))(outputs, targets, mask)
        else:
            each = np.array(
                [metric.function(*pair, mask) for pair in zip(outputs.T, targets.T, strict=True)]
            )
        return each.mean() if metric.name == "loss" else mean(each, each == each)

    return dataclasses.replace(metric, function=function)


def mean(values: Array, mask: Array) -> Array:
    xp = values.__array_namespace__()
    return xp.sum(xp.where(mask > 0, values, 0)) / xp.sum(mask)


def predicted_class(logits: Array) -> Array:
    return (logits > 0).astype("int32") if logits.ndim == 1 else logits.argmax(axis=-1)


def log_softmax(logits: Array) -> Array:
    xp = logits.__array_namespace__()
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def one_hot(codes: Array, classes: int) -> Array:
    return codes[:, None] == codes.__array_namespace__().arange(classes)[None, :]


def cross_entropy(logits: Array, targets: Array, smoothing: Array = 0.0) -> Array:
    """For each row, against the labels `y * (1 - smoothing) + smoothing / classes`."""
    if logits.ndim == 1:
        labels = targets.astype(logits.dtype) * (1 - smoothing) + smoothing / 2
        return logits.__array_namespace__().logaddexp(0.0, logits) - labels * logits
    classes = logits.shape[1]
    labels = one_hot(targets, classes).astype(logits.dtype) * (1 - smoothing) + smoothing / classes
    return -(labels * log_softmax(logits)).sum(axis=-1)


def log_loss(logits: Array, targets: Array, mask: Array) -> Array:
    return mean(cross_entropy(logits, targets), mask)


def accuracy(logits: Array, targets: Array, mask: Array) -> Array:
    return mean((predicted_class(logits) == targets) * mask, mask)


def balanced_accuracy(logits: Array, targets: Array, mask: Array) -> Array:
    hits, actual, _ = _class_counts(logits, targets, mask)
    return mean(hits / actual.clip(1), actual > 0)


def f1(logits: Array, targets: Array, mask: Array) -> Array:
    hits, actual, predicted = _class_counts(logits, targets, mask)
    scores = 2 * hits / (actual + predicted).clip(1)
    return scores[1] if logits.ndim == 1 else mean(scores, actual + predicted > 0)


def roc_auc(logits: Array, targets: Array, mask: Array) -> Array:
    """One class against the rest, over the classes present. NaN if only one is."""
    xp = logits.__array_namespace__()
    if logits.ndim == 1:
        scores, is_positive = logits[:, None], one_hot(targets, 2)[:, 1:]
    else:
        scores, is_positive = log_softmax(logits), one_hot(targets, logits.shape[1])
    order = xp.argsort(scores, axis=0)
    ranked = xp.take_along_axis(scores, order, axis=0)
    positive = xp.take_along_axis(is_positive * mask[:, None], order, axis=0)
    negative = xp.take_along_axis(~is_positive * mask[:, None], order, axis=0)

    # A positive beats the negatives below its run of tied scores, and half of those within it.
    seen = xp.cumsum(negative, axis=0)
    edge = xp.ones_like(ranked[:1], dtype=bool)
    rises = ranked[1:] > ranked[:-1]
    starts, ends = xp.concatenate([edge, rises]), xp.concatenate([rises, edge])
    below = xp.maximum.accumulate(xp.where(starts, seen - negative, 0), axis=0)
    through = xp.minimum.accumulate(xp.where(ends, seen, xp.inf)[::-1], axis=0)[::-1]
    wins = (positive * (below + through) / 2).sum(axis=0)
    pairs = positive.sum(axis=0) * negative.sum(axis=0)
    return mean(wins / pairs.clip(1), pairs > 0)


def mse(predictions: Array, targets: Array, mask: Array) -> Array:
    return mean((predictions - targets) ** 2, mask)


def rmse(predictions: Array, targets: Array, mask: Array) -> Array:
    return mse(predictions, targets, mask) ** 0.5


def mae(predictions: Array, targets: Array, mask: Array) -> Array:
    return mean(abs(predictions - targets), mask)


def r2(predictions: Array, targets: Array, mask: Array) -> Array:
    """NaN where the targets do not vary."""
    xp = predictions.__array_namespace__()
    varies = xp.where(mask > 0, targets, -xp.inf).max() > xp.where(mask > 0, targets, xp.inf).min()
    variance = mean((targets - mean(targets, mask)) ** 2, mask)
    return xp.where(varies, 1 - mse(predictions, targets, mask) / variance, xp.nan)


def _class_counts(logits: Array, targets: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Per class: rows rightly predicted, rows that belong to it, and rows predicted as it."""
    classes = 2 if logits.ndim == 1 else logits.shape[1]
    actual = one_hot(targets, classes) * mask[:, None]
    predicted = one_hot(predicted_class(logits), classes) * mask[:, None]
    return (actual * predicted).sum(axis=0), actual.sum(axis=0), predicted.sum(axis=0)


CLASSIFICATION = (
    Metric("loss", log_loss, "min"),
    Metric("accuracy", accuracy, "max"),
    Metric("balanced_accuracy", balanced_accuracy, "max"),
    Metric("roc_auc", roc_auc, "max"),
    Metric("f1", f1, "max"),
)
REGRESSION = (
    Metric("loss", mse, "min"),
    Metric("rmse", rmse, "min"),
    Metric("mae", mae, "min"),
    Metric("r2", r2, "max"),
)


def several(metrics: Any) -> list[str | Metric]:
    """From none, one or a list."""
    return [metrics] if isinstance(metrics, str | Metric) else [*(metrics or ())]
