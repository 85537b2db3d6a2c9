"""`Run`: one trained model, with all that it needs to predict from raw rows."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from fitjax.analysis.calibration import fit_temperature
from fitjax.analysis.diagnosis import Diagnosis
from fitjax.api import storage
from fitjax.api.effects import check_sampling
from fitjax.api.problem import network_for
from fitjax.config import COUNT, Recipe
from fitjax.data.dataset import Dataset
from fitjax.data.inputs import Inputs
from fitjax.data.labels import encode_labels
from fitjax.data.layout import Layout
from fitjax.data.loading import read_like
from fitjax.data.readers import read_source
from fitjax.data.scaler import Scaler
from fitjax.data.source import Source, read_format
from fitjax.engine import program
from fitjax.engine.evaluate import PART
from fitjax.engine.hyper import dropout_rates
from fitjax.engine.loop import Outcome
from fitjax.engine.population import stacked
from fitjax.engine.predict import Predictor, Trained
from fitjax.errors import InputError
from fitjax.metrics import Metric
from fitjax.models.model import Weights
from fitjax.models.network import Network
from fitjax.paths import PyTree
from fitjax.report.findings import Reported
from fitjax.sparse import SparseBatch
from fitjax.tasks import Task


class Examiner(NamedTuple):
    """What only a report needs, as functions that are called once it is asked for."""

    diagnosis: Callable[[], Diagnosis]
    exhibits: Callable[[Diagnosis], Mapping[str, Any]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run(Reported):
    """What `fit` and `load` return.

    Attributes:
        recipe: With every size filled in.
        scalers: One for each network. A study may ship the average of several.
        outcomes: Likewise.
        temperature: Each network's logits are divided by this.
        results: The data, the scores, and how training ended: `results.json`, but for `diagnosis`.
        path: Where it is saved, if it is.
    """

    network: Network
    recipe: Recipe
    task: Task
    layout: Layout
    scalers: tuple[Scaler, ...]
    outcomes: tuple[Outcome, ...]
    results: dict[str, Any]
    identity: Callable[[], dict[str, str]]  # a function, as only saving needs these digests
    examiner: Examiner
    metrics: tuple[Metric, ...] = ()
    path: Path | None = None
    temperature: float = 1.0

    @property
    def model(self) -> Any:
        """The module, or the NNX factory, that `params` belong to."""
        return self.network.source

    @property
    def params(self) -> PyTree:
        """The best epoch's weights as nested dictionaries. They act on `transform`ed rows.

        For an average, `params`, `state` and `transform` have a first axis over its networks.
        """
        return self._weights.params

    @property
    def state(self) -> PyTree:
        """The batch statistics, and any other variables, of the same epoch."""
        return self._weights.state

    @property
    def status(self) -> str:
        """`completed`, `stopped`, `diverged` or `interrupted`."""
        statuses = [outcome.status for outcome in self.outcomes]
        return "diverged" if "diverged" in statuses else max(statuses, key=statuses.count)

    @property
    def best_epoch(self) -> int:
        """The epoch of `params`, from 1: the best one, or the last without early stopping."""
        return round(np.median([outcome.best_epoch for outcome in self.outcomes]))

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of `predict_proba`. None for regression."""
        return np.asarray(self.task.classes) if self.task.classes else None

    @property
    def vocabulary(self) -> list[Any]:
        """The word behind each word input, or behind each id from 2 on. Of the first network."""
        return self.layout.vocabulary(self.scalers[0].word)

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        """A row for each epoch: `train_loss`, `val_loss`, `penalty`, `objective` and metrics."""
        if len(self.outcomes) == 1:
            return history_frame(self.outcomes[0])
        return histories_frame(dict(enumerate(self.outcomes)))

    @property
    def removed_features(self) -> list[str]:
        """The features that `group_l1` or proximal `l1` cut off from the model."""
        return self.results.get("removed_features", [])

    def predict(self, X: Any, **format: Any) -> np.ndarray:
        """The user's own labels, or values in the target's units: `(n,)`, or `(n, targets)`.

        `format` is any of `header`, `separator`, `decimal`, `day_first`, `charset` and `sheet`.
        """
        return self.task.predictions(self.outputs(X, **format))

    def predict_proba(self, X: Any, **format: Any) -> np.ndarray:
        """Probabilities with shape `(n, classes)`, or `(n, labels)` for a multilabel task."""
        return self.task.probabilities(self.outputs(X, **format))

    def sample(self, X: Any, samples: int = 30) -> np.ndarray:
        """Monte Carlo dropout: `predict_proba`, or for regression `predict`, with dropout on.

        The first axis is over the `samples`, of each network. Their spread shows the model's doubt.
        """
        COUNT.check("samples", samples)
        check_sampling([(self.network, self.recipe)])
        outputs = self._raw_outputs(self._read(X), samples) / self.temperature
        return (self.task.probabilities if self.task.has_logits else self.task.predictions)(outputs)

    def evaluate(self, X: Any, y: Any = None, **format: Any) -> dict[str, float]:
        """The loss and every metric. Without `y`, the labels are the target column of `X`."""
        inputs, labels = read_like(self.layout.schema, X, y, read_format(**format))
        return self.task.score(
            self._outputs(inputs), encode_labels(labels, self.task), self.metrics
        )

    def outputs(self, X: Any, **format: Any) -> np.ndarray:
        """The logits, or the predictions less `task.origin`."""
        return self._outputs(self._read(X, **format))

    def transform(self, X: Any) -> Any:
        """Rows as the model itself gets them: imputed, scaled and one-hot.

        Bags of words come as a SciPy matrix, and for an average as a list of those.
        """
        rows = self.layout.encode(self._read(X)).take(slice(None))
        each = [scaler.inputs(rows) for scaler in self.scalers]
        if not isinstance(each[0], SparseBatch):
            return stacked(each)
        return each[0].tocsr() if len(each) == 1 else [batch.tocsr() for batch in each]

    def calibrated(self, X: Any, y: Any = None) -> "Run":
        """A copy whose temperature is fitted to these rows, which training must not have seen."""
        if not self.task.classes:
            raise InputError(f"A {self.task.kind} model has no class probabilities to calibrate.")
        inputs, labels = read_like(self.layout.schema, X, y)
        targets = encode_labels(labels, self.task)
        each = np.concatenate(self._raw_outputs(inputs))
        temperature = fit_temperature(each, np.tile(targets, len(self.outcomes)))
        # The scores and the calibration curve were those of the old temperature.
        results = {k: v for k, v in self.results.items() if k != "test"}
        results |= {"validation": {}, "duplicates": {}, "temperature": temperature}
        identity, exhibits = self.identity, self.examiner.exhibits
        return dataclasses.replace(
            self,
            temperature=temperature,
            results=results,
            identity=lambda: identity() | {"calibration": repr(temperature)},
            examiner=self.examiner._replace(
                exhibits=lambda found: {**exhibits(found), "predictions": None}
            ),
            path=None,
        )

    @functools.cached_property
    def diagnosis(self) -> Diagnosis:
        return self.examiner.diagnosis()

    def save(self, out: storage.Out) -> Path:
        """Save a run that was trained without `out`, so that `load` can open it."""
        from fitjax.api.saved import save_run

        return save_run(self, out)

    def export(self, out: storage.Out) -> Path:
        """Write a folder with a `jax.export` artefact, which predicts without fitjax or Flax."""
        from fitjax.api.export import export_run

        return export_run(self, out)

    def __repr__(self) -> str:
        scores = ", ".join(
            f"{k} {v:.4g}" for k, v in self.results.get("validation", {}).items() if v is not None
        )
        return f"Run({self.status}, best_epoch={self.best_epoch}, validation: {scores or 'none'})"

    def _contents(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        return self.results, self.examiner.exhibits(self.diagnosis)

    @property
    def _weights(self) -> Weights:
        return stacked([outcome.weights for outcome in self.outcomes])

    def _read(self, X: Any, **format: Any) -> Inputs:
        schema = self.layout.schema
        if isinstance(X, Dataset):
            return schema.conform(X.inputs)
        found = X if isinstance(X, Source) else read_source(X, read_format(**format), schema)
        return schema.conform(found.inputs, found.format)

    def _outputs(self, inputs: Inputs) -> np.ndarray:
        return self.task.average(self._raw_outputs(inputs) / self.temperature)

    def _raw_outputs(self, inputs: Inputs, samples: int | None = None) -> np.ndarray:
        if not inputs.shape[0]:
            raise InputError("There are no rows to predict. Give at least one.")
        predictor = Predictor(self._present_network, self.task, samples or self.recipe.mc_dropout)
        return program.predict(predictor, self._trained, self.layout.encode(inputs), bool(samples))

    @functools.cached_property
    def _present_network(self) -> Network:
        """A user's model may read globals that have changed since it was trained."""
        net = network_for(self.model, self.task, self.layout, self.recipe)
        if net.fingerprint != self.network.fingerprint:
            warnings.warn("This model's code has changed since it was trained.", stacklevel=2)
            return net
        return self.network

    @functools.cached_property
    def _trained(self) -> Trained:
        """On the device, where predicting leaves it."""
        each = [
            (one.weights, scaler) for one, scaler in zip(self.outcomes, self.scalers, strict=True)
        ]
        weights, scalers = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
        return jax.device_put(Trained(weights, scalers, dropout_rates(self.recipe, self.network)))

    def __reduce__(self) -> tuple[Any, ...]:
        """For joblib and `copy`. What only a report needs holds the data, and is left behind."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        own = [metric for metric in self.metrics if metric not in self.task.metrics]
        return _rebuilt, (
            fields
            | {"network": self.model, "identity": None, "examiner": None, "metrics": tuple(own)},
        )


def _rebuilt(fields: dict[str, Any]) -> Run:
    def lost(*_: Any) -> Any:
        raise InputError(
            "A pickled or copied run can only predict. Use `save` and `load` to keep it whole."
        )

    net = network_for(fields["network"], fields["task"], fields["layout"], fields["recipe"])
    fields |= {"network": net, "identity": lost, "examiner": Examiner(lost, lost)}
    return Run(**fields)


def history_frame(outcome: Outcome) -> pd.DataFrame:
    columns = {name: v for name, v in outcome.history.items() if not name.startswith(PART)}
    frame = pd.DataFrame(columns, dtype=np.float64)
    frame.insert(0, "epoch", frame.index + 1)
    return frame


def histories_frame(outcomes: Mapping[int, Outcome]) -> pd.DataFrame:
    frames = {member: history_frame(outcome) for member, outcome in outcomes.items()}
    return pd.concat(frames, names=["member"]).reset_index(0).reset_index(drop=True)
