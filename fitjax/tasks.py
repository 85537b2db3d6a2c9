"""What is being predicted: the loss, the metrics, and the way from outputs back to labels."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from fitjax import metrics
from fitjax.config import FUNCTION, WHOLE
from fitjax.errors import InputError, unknown
from fitjax.extension import explained
from fitjax.metrics import Array, Metric

CHEAP_METRICS = ("loss", "accuracy", "rmse", "mae", "r2")
Kind = Literal["binary", "multiclass", "multilabel", "regression", "custom"]


@dataclasses.dataclass(frozen=True)
class Task:
    """What the targets mean. `Task(loss=..., outputs=...)` is one of your own.

    Attributes:
        classes: The user's labels, sorted, where each row has one.
        origin: Subtracted from a regression target that float32 could not otherwise resolve.
        columns: The targets' names, where a row has several.
        are_labels: Whether each of those is a yes or a no.
        loss: Your own `(outputs, targets) -> each row's loss`, traceable by JAX. It is trained on,
            watched and ranked by. Its targets are floats in your units, never standardised.
        outputs: The units of the model's last layer: by default as the targets need, or with your
            own loss 1. One output has the shape `(rows,)`.
    """

    classes: tuple[Any, ...] = ()
    origin: float | tuple[float, ...] = 0.0
    columns: tuple[str, ...] = ()
    are_labels: bool = False
    loss: Callable[[Array, Array], Array] | None = None
    outputs: int = 0

    def __post_init__(self) -> None:
        WHOLE.check("outputs", self.outputs)
        FUNCTION.or_none().check("loss", self.loss)
        usual = len(self.classes) if self.kind == "multiclass" else len(self.columns) or 1
        object.__setattr__(self, "outputs", self.outputs or usual)

    @property
    def kind(self) -> Kind:
        if self.classes:
            return "binary" if len(self.classes) == 2 else "multiclass"
        return "custom" if self.loss else "multilabel" if self.are_labels else "regression"

    @property
    def has_logits(self) -> bool:
        return bool(self.classes) or self.are_labels

    @property
    def of_one_column(self) -> "Task":
        """The task that each of several targets sets by itself."""
        return Task((0, 1)) if self.are_labels else Task()

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """Every built-in score for this task, the loss first."""
        if self.loss:
            return (Metric("loss", metrics.MeanOf(self.loss), "min"),)
        each = metrics.CLASSIFICATION if self.has_logits else metrics.REGRESSION
        return tuple(map(metrics.over_columns, each)) if self.columns else each

    def shape_outputs(self, outputs: Any, rows: int) -> Array:
        """Bring a model's outputs to `(rows,)` or `(rows, outputs)`, never by broadcasting."""
        shape = getattr(outputs, "shape", None)
        if shape == (rows, 2) and self.kind == "binary":
            return outputs[:, 1] - outputs[:, 0]
        if shape in ((rows,), (rows, 1)) and self.outputs == 1:
            return outputs.reshape(rows)
        if shape == (rows, self.outputs):
            return outputs
        found = f"a {type(outputs).__name__}" if shape is None else f"shape {shape}"
        raise InputError(
            f"The model returns {found} for {rows} rows, but this {self.kind} task needs an array "
            f"of shape {(rows, self.outputs)}. End it with a layer of {self.outputs} "
            "unit(s) and no activation."
        )

    def losses(self, outputs: Array, targets: Array, smoothing: Array = 0.0) -> Array:
        """Each row's cross-entropy or squared error. Of several targets, the mean."""
        if self.loss:
            return self.loss(outputs, targets)
        if self.columns:
            each = self.of_one_column.losses(outputs.ravel(), targets.ravel(), smoothing)
            return each.reshape(targets.shape).mean(axis=1)
        if self.classes:
            return metrics.cross_entropy(outputs, targets, smoothing)
        return (outputs - targets) ** 2

    def score(
        self, outputs: np.ndarray, targets: np.ndarray, extra: Sequence[Metric] = ()
    ) -> dict[str, float]:
        """Every metric, on the host. All are NaN if there are no rows or no finite outputs."""
        wanted = {metric.name: metric for metric in (*self.metrics, *extra)}
        if not len(targets) or not np.isfinite(outputs).all():
            return dict.fromkeys(wanted, np.nan)
        targets = targets if self.has_logits else targets.astype(np.float64)
        arguments = outputs.astype(np.float64), targets, np.ones(len(targets))
        with np.errstate(divide="ignore", invalid="ignore"):
            return {
                name: float(self.measure(metric, *arguments)) for name, metric in wanted.items()
            }

    def measure(self, metric: Metric, outputs: Array, targets: Array, mask: Array) -> Array:
        """A user's metric sees the true values. To the built-in ones the origin is nothing."""
        if np.any(self.origin) and metric not in self.metrics:
            outputs, targets = (part + np.array(self.origin)[None] for part in (outputs, targets))
        return metric.function(outputs, targets, mask)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        if self.classes:
            return np.asarray(self.classes)[metrics.predicted_class(outputs)]
        return (outputs > 0).astype(int) if self.are_labels else outputs + np.array(self.origin)

    def probabilities(self, logits: Array) -> Array:
        """`(rows, classes)`, or each label's own."""
        if not self.has_logits:
            raise InputError(f"A {self.kind} model has no class probabilities. Use `predict`.")
        found = logits.__array_namespace__().exp(self._log_probabilities(logits))
        return found[..., 1] if self.are_labels else found

    def average(self, outputs: Array) -> Array:
        """Over the first axis: the mean prediction, or the logits of the mean probabilities."""
        xp = outputs.__array_namespace__()
        if len(outputs) == 1 or not self.has_logits or outputs.shape[1] == 0:
            return outputs.mean(axis=0)
        logs = xp.logaddexp.reduce(self._log_probabilities(outputs), axis=0) - math.log(
            len(outputs)
        )
        return logs if self.kind == "multiclass" else logs[..., 1] - logs[..., 0]

    def _log_probabilities(self, logits: Array) -> Array:
        xp = logits.__array_namespace__()
        if self.kind != "multiclass":
            logits = xp.stack([xp.zeros_like(logits), logits], axis=-1)
        return metrics.log_softmax(logits.astype(np.float64) if xp is np else logits)

    def examples(self, rows: int) -> tuple[jax.Array, jax.Array]:
        """Outputs and targets of the right shapes and types, for tracing."""
        outputs = jnp.zeros((rows, self.outputs) if self.outputs > 1 else rows, np.float32)
        shape = (rows, len(self.columns)) if self.columns else rows
        return outputs, jnp.zeros(shape, np.int32 if self.has_logits else np.float32)

    def trace(self, metric: Metric) -> Any:
        """What a user's metric computes, on a few rows of this task."""
        rule = f"The metric {metric.name!r} must turn (outputs, targets, mask) into one number"
        if metric.name == "loss":
            rule = "A task's `loss` must turn (outputs, targets) into a number for each row"
        with explained(f"{rule}, using `jax.numpy`."):
            function = (
                jax.value_and_grad(metric.function) if metric.name == "loss" else metric.function
            )
            traced = jax.make_jaxpr(lambda: function(*self.examples(7), jnp.ones(7)))()
            if metric.name != "loss" and [value.shape for value in traced.out_avals] != [()]:
                raise TypeError(f"It returns {traced.out_avals}.")
        return traced

    def find_metrics(self, asked: Sequence[str | Metric]) -> tuple[Metric, ...]:
        """The metrics to record each epoch: the cheap built-in ones, and those asked for."""
        known = {metric.name: metric for metric in self.metrics}
        found = {name: metric for name, metric in known.items() if name in CHEAP_METRICS}
        for metric in asked:
            if isinstance(metric, str):
                if metric not in known:
                    raise unknown(f"{self.kind} metric", metric, known)
                found[metric] = known[metric]
            elif not isinstance(metric, Metric):
                raise InputError(
                    "A metric of your own must state its direction: pass "
                    "`fitjax.Metric(name, function, mode='min' or 'max')`."
                )
            elif metric.name in known and metric != known[metric.name]:
                raise InputError(f"{metric.name!r} is a built-in metric. Give yours another name.")
            else:
                found[metric.name] = metric
        return tuple(found.values())

    def find_monitor(self, monitor: str, recorded: Sequence[Metric]) -> tuple[str, Metric]:
        """The history column and the metric that `monitor` names. A bare name means `val_`."""
        known = {
            f"{part}_{metric.name}": metric
            for part in ("val", "train")
            for metric in (*self.metrics, *recorded)
        }
        for column in (monitor, f"val_{monitor}"):
            if column in known:
                return column, known[column]
        raise unknown("`monitor`", monitor, known)
