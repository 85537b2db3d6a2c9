"""scikit-learn estimators. Their parameters: `model`, `validation` and the fields of `Recipe`."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from fitjax.api.fit import fit
from fitjax.api.problem import USUAL_SHARE
from fitjax.config import DEFAULTS, Recipe
from fitjax.engine.hyper import class_weights
from fitjax.metrics import Array, Metric, cross_entropy, mean, several
from fitjax.models.dense import MLP
from fitjax.models.network import with_fields
from fitjax.tasks import Task

# scikit-learn reads an estimator's parameters off its constructor.
_Parameters: Any = dataclasses.make_dataclass(
    "_Parameters",
    [
        (name, Any, dataclasses.field(default=default, kw_only=name != "model"))
        for name, default in {"model": None, "validation": USUAL_SHARE, **DEFAULTS}.items()
    ],
    eq=False,
    repr=False,
)
_ARRAYS: dict[str, Any] = {
    "accept_sparse": "csr",
    "ensure_all_finite": "allow-nan",
    "allow_nd": True,
}


@dataclasses.dataclass(frozen=True)
class _WeightedLoss:
    weights: tuple[float, ...]  # rounded, so that fits on like rows share a program

    def __call__(self, logits: Array, targets: Array, mask: Array) -> Array:
        weights = logits.__array_namespace__().asarray(self.weights)[targets]
        return mean(weights * cross_entropy(logits, targets), mask)


class _Estimator(_Parameters, BaseEstimator):
    def set_params(self, **params: Any) -> Self:
        """As usual. `model__hidden` and its like set the fields of a Linen model."""
        fields = {
            k.removeprefix("model__"): params.pop(k) for k in [*params] if k.startswith("model__")
        }
        super().set_params(**params)
        if fields:
            self.model: Any = with_fields(MLP() if self.model is None else self.model, fields)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def _fit(self, X: Any, y: np.ndarray, task: str, keywords: dict[str, Any]) -> Self:
        settings = {
            name: v for name in DEFAULTS if (v := getattr(self, name)) is not DEFAULTS[name]
        }
        if self.validation is None and settings.get("patience") == DEFAULTS["patience"]:
            del settings["patience"]
        options = {"validation": self.validation, "task": task, **settings, **keywords}
        self.run_ = fit(self.model, self._rows(X, reset=True), y, **options)
        self.n_iter_ = self.run_.outcomes[0].epochs
        if self.run_.status == "diverged":
            raise ValueError("Training diverged. Lower `learning_rate`, or set `clip_norm`.")
        return self

    def _rows(self, X: Any, reset: bool = False) -> Any:
        """A DataFrame, or texts, keep their columns' types for fitjax to read."""
        if not reset:
            check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if (isinstance(X, list) or getattr(X, "ndim", 0) == 1) and pd.api.types.infer_dtype(
            X
        ) == "string":
            return list(X)
        return validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, **_ARRAYS)

    def _targets(self, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = check_array(y, ensure_2d=False, dtype=None, accept_sparse=False, input_name="y")
        return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


class Classifier(ClassifierMixin, _Estimator):
    """`fitjax.fit` for classes, or for a matrix of 0 and 1 with a column for each label.

    Attributes:
        run_: The `Run`, with its history, weights and diagnosis.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> Classifier(l2=1e-3, learning_rate=0.01).fit(X, y).score(X, y) > 0.9
    True
    """

    def fit(self, X: Any, y: Any, **keywords: Any) -> Self:
        """`keywords` go to `fitjax.fit`: `sample_weight`, `groups`, `callbacks` and so on."""
        check_classification_targets(y := self._targets(y))
        self.classes_ = np.unique(y) if y.ndim == 1 else np.arange(y.shape[1])
        if self.class_weight is not None and self.monitor == DEFAULTS["monitor"] and y.ndim == 1:
            # Weights raise the plain loss by design, so stopping on that would undo them.
            codes, task = np.searchsorted(self.classes_, y), Task(tuple(self.classes_.tolist()))
            weights = class_weights(
                Recipe(class_weight=self.class_weight).class_weight, task, codes
            )
            loss = _WeightedLoss(tuple(float(f"{weight:.2g}") for weight in weights))
            watched = Metric("weighted_loss", loss, "min")
            keywords = {
                "monitor": watched.name,
                **keywords,
                "metrics": [watched, *several(keywords.get("metrics"))],
            }
        return self._fit(X, y, "classification" if y.ndim == 1 else "multilabel", keywords)

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return self.run_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        found = self.run_.predict(X)
        return found if found.ndim == 2 else found.astype(self.classes_.dtype)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.target_tags.multi_output = True, False
        return tags


class Regressor(RegressorMixin, _Estimator):
    """`fitjax.fit` for one target or several. See `Classifier`."""

    def fit(self, X: Any, y: Any, **keywords: Any) -> Self:
        """`keywords` go to `fitjax.fit`: `sample_weight`, `groups`, `callbacks` and so on."""
        return self._fit(X, self._targets(y).astype(np.float64), "regression", keywords)

    def predict(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return self.run_.predict(X)
