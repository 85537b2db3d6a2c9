"""`Run`: one trained model, with all that it needs to predict from raw rows."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fitjax.api import storage
from fitjax.config import Recipe
from fitjax.data.dataset import Dataset, read_like
from fitjax.data.labels import encode_labels
from fitjax.data.layout import Layout, Scaler
from fitjax.data.schema import Inputs
from fitjax.data.sources import read_source
from fitjax.engine import program
from fitjax.engine.loop import Outcome
from fitjax.errors import InputError
from fitjax.metrics import Metric
from fitjax.models.model import Weights
from fitjax.models.network import Network
from fitjax.paths import PyTree
from fitjax.tasks import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `fit` and `load` return.

    Attributes:
        recipe: With every size filled in.
        results: What `results.json` holds: the data, the scores, and how training ended.
        path: Where it is saved, if it is.
    """

    network: Network
    recipe: Recipe
    task: Task
    layout: Layout
    scaler: Scaler
    outcome: Outcome
    results: dict[str, Any]
    identity: Callable[[], dict[str, str]]  # a function, as only saving needs these digests
    metrics: tuple[Metric, ...] = ()
    path: Path | None = None

    @property
    def model(self) -> Any:
        """The module, or the NNX factory, that `params` belong to."""
        return self.network.source

    @property
    def params(self) -> PyTree:
        """The best epoch's weights as nested dictionaries. They act on `transform`ed rows."""
        return self._weights.params

    @property
    def state(self) -> PyTree:
        """The batch statistics, and any other variables, of the same epoch."""
        return self._weights.state

    @property
    def status(self) -> str:
        """`completed`, `stopped`, `diverged` or `interrupted`."""
        return self.outcome.status

    @property
    def best_epoch(self) -> int:
        """The epoch of `params`, from 1: the best one, or the last without early stopping."""
        return self.outcome.best_epoch

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of `predict_proba`. None for regression."""
        return np.asarray(self.task.classes) if self.task.classes else None

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        """A row for each epoch: `train_loss`, `val_loss`, `penalty`, `objective` and metrics."""
        return history_frame(self.outcome)

    @property
    def removed_features(self) -> list[str]:
        """The features that `group_l1` or proximal `l1` cut off from the model."""
        return self.results.get("removed_features", [])

    def predict(self, X: Any) -> np.ndarray:
        """The user's own labels, or values in the target's units, with shape `(n,)`."""
        return self.task.predictions(self.outputs(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities with shape `(n, classes)`."""
        return self.task.probabilities(self.outputs(X))

    def evaluate(self, X: Any, y: Any = None) -> dict[str, float]:
        """The loss and every metric. Without `y`, the labels are the target column of `X`."""
        inputs, labels = read_like(self.layout.schema, X, y)
        return self.task.score(
            self._outputs(inputs), encode_labels(labels, self.task), self.metrics
        )

    def outputs(self, X: Any) -> np.ndarray:
        """The logits, or the predictions less `task.origin`."""
        return self._outputs(self._read(X))

    def transform(self, X: Any) -> np.ndarray:
        """Rows as the model itself gets them: imputed, scaled and one-hot."""
        return self.scaler.inputs(self.layout.encode(self._read(X)))

    def plot(self) -> "Figure":
        """The loss curves."""
        from fitjax.report import curves

        return curves.plot(self.results.get("data", ""), {"": [self.outcome]}, self.task)

    def save(self, out: storage.Out) -> Path:
        """Save a run that was trained without `out`, so that `load` can open it."""
        from fitjax.api.saved import save_run

        return save_run(self, out)

    def __repr__(self) -> str:
        scores = ", ".join(
            f"{k} {v:.4g}" for k, v in self.results.get("validation", {}).items() if v is not None
        )
        return f"Run({self.status}, best_epoch={self.best_epoch}, validation: {scores or 'none'})"

    @property
    def _weights(self) -> Weights:
        assert self.outcome.weights is not None
        return self.outcome.weights

    def _read(self, X: Any) -> Inputs:
        return self.layout.schema.conform(
            X.inputs if isinstance(X, Dataset) else read_source(X, like=self.layout.schema).inputs
        )

    def _outputs(self, inputs: Inputs) -> np.ndarray:
        if not len(inputs):
            raise InputError("There are no rows to predict. Give at least one.")
        return program.predict(self.network, self._weights, self.scaler, self.layout.encode(inputs))


def history_frame(outcome: Outcome) -> pd.DataFrame:
    frame = pd.DataFrame(outcome.history, dtype=np.float64)
    frame.insert(0, "epoch", frame.index + 1)
    return frame
