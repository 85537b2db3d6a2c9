"""What is being predicted: the loss, the metrics, and the way from outputs back to labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np

from fitjax import metrics
from fitjax.errors import InputError, unknown
from fitjax.metrics import Array, Metric


@dataclasses.dataclass(frozen=True)
class Task:
    """Binary or multi-class classification, or regression.

    Attributes:
        classes: The user's labels, sorted; none for regression.
        origin: Subtracted from a regression target that float32 could not otherwise resolve.
    """

    classes: tuple[Any, ...] = ()
    origin: float = 0.0

    @property
    def kind(self) -> Literal["binary", "multiclass", "regression"]:
        if not self.classes:
            return "regression"
        return "binary" if len(self.classes) == 2 else "multiclass"

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.kind == "multiclass" else 1

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """Every built-in score for this task, the loss first."""
        return metrics.CLASSIFICATION if self.classes else metrics.REGRESSION

    def shape_outputs(self, outputs: Any, rows: int) -> Array:
        """Bring a model's outputs to `(rows,)` or `(rows, classes)`, never by broadcasting."""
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
        """Each row's cross-entropy or squared error."""
        if self.kind == "regression":
            return (outputs - targets) ** 2
        return metrics.cross_entropy(outputs, targets, smoothing)

    def score(
        self, outputs: np.ndarray, targets: np.ndarray, extra: Sequence[Metric] = ()
    ) -> dict[str, float]:
        """Every metric, on the host. All are NaN if there are no rows or no finite outputs."""
        wanted = {metric.name: metric for metric in (*self.metrics, *extra)}
        if not len(targets) or not np.isfinite(outputs).all():
            return dict.fromkeys(wanted, np.nan)
        targets = targets if self.classes else targets.astype(np.float64)
        arguments = outputs.astype(np.float64), targets, np.ones(len(targets))
        with np.errstate(divide="ignore", invalid="ignore"):
            return {name: float(metric.function(*arguments)) for name, metric in wanted.items()}

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        if not self.classes:
            return outputs.astype(np.float64) + self.origin
        return np.asarray(self.classes)[metrics.predicted_class(outputs)]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        if not self.classes:
            raise InputError("A regression model has no class probabilities. Use `predict`.")
        return np.exp(self._log_probabilities(logits))

    def average(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Several models' mean prediction, or the logits of their mean probabilities."""
        if len(outputs) == 1 or not self.classes or not len(outputs[0]):
            return np.mean(outputs, axis=0)
        logs = np.logaddexp.reduce([self._log_probabilities(each) for each in outputs])
        return self.shape_outputs(logs - np.log(len(outputs)), len(logs))

    def _log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        if self.kind == "binary":
            logits = np.stack([np.zeros_like(logits), logits], axis=-1)
        return metrics.log_softmax(logits.astype(np.float64))

    def trace(self, metric: Metric) -> Any:
        """What a user's metric computes, on a few rows of this task."""
        outputs = np.zeros((3, self.outputs) if self.outputs > 1 else 3, np.float32)
        targets = np.zeros(3, np.int32 if self.classes else np.float32)
        try:
            traced = jax.make_jaxpr(metric.function)(outputs, targets, np.ones(3, np.float32))
            if [value.shape for value in traced.out_avals] != [()]:
                raise TypeError(f"It returns {traced.out_avals}.")
        except TypeError as error:
            raise InputError(
                f"The metric {metric.name!r} must turn (outputs, targets, mask) into one number, "
                f"using `jax.numpy`. This happened: {str(error).splitlines()[0]}"
            ) from error
        return traced

    def find_metrics(self, asked: Sequence[str | Metric]) -> tuple[Metric, ...]:
        """The metrics to record each epoch: the cheap built-in ones, and those asked for."""
        known = {metric.name: metric for metric in self.metrics}
        usual = ("loss", "accuracy") if self.classes else ("loss", "rmse", "mae", "r2")
        found = {name: known[name] for name in usual}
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
