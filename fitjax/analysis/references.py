"""A linear model and boosted trees, to show what a network has to beat."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fitjax.tasks import Task

REFERENCES = ("linear", "boosted trees")
CONSTANT = "constant"
MOST_ROWS, MOST_VALUES = 20_000, 20_000_000
MANY_ROWS = 5_000
QUICK_TREES = {False: 160, True: 60}  # by whether there are more rows than that
MOST_PAIRED, MOST_PAIRED_CLASSES, MOST_PRODUCTS = 128, 10, 16
FLOOR = 1e-7  # for the probability of a class that a reference never saw


def fit_reference(
    name: str,
    task: Task,
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    quick: bool = False,
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit scikit-learn's model at its defaults. The function returned predicts as a network does.

    `quick` trees are fewer and smaller, always stop early, and also get the products of inputs
    that a line misses, which they would be slow to find. A verdict must come at once, and
    needs a reference that does not overfit small data itself.
    """
    if task.columns:
        each = [
            fit_reference(name, task.of_one_column, inputs, own, weights, quick)
            for own in targets.T
        ]
        return lambda rows: np.column_stack([predict(rows) for predict in each])
    counts = np.unique(targets, return_counts=True)[1]
    if len(counts) == 1:
        return lambda rows: constant_outputs(task, targets, rows.shape[0])

    from sklearn import ensemble, exceptions, linear_model
    from threadpoolctl import threadpool_limits

    options: dict[str, Any] = {"random_state": 0}
    if quick:
        rounds = max(QUICK_TREES[len(targets) > MANY_ROWS] // task.outputs, 15)
        options |= {"max_iter": rounds, "learning_rate": 0.15 if rounds > 60 else 0.3}
        options |= {
            "max_leaf_nodes": int(np.clip(len(targets) / 150, 4, 24)),
            "l2_regularization": 1.0,
        }
        # The rows that it holds out must have room for every class.
        has_room = len(targets) > 20 * max(len(task.classes), 2)
        options |= {"early_stopping": has_room, "validation_fraction": 0.15, "n_iter_no_change": 5}
    if not task.classes:
        trees = ensemble.HistGradientBoostingRegressor(**options)
        model = linear_model.Ridge() if name == "linear" else trees
    elif name == "linear":
        model = linear_model.LogisticRegression(max_iter=100 if quick else 500)
    else:  # its own early stopping needs two rows of every class
        options |= {} if counts.min() > 1 else {"early_stopping": False}
        model = ensemble.HistGradientBoostingClassifier(**options)

    # OpenMP gains little at this size, and is many times slower when a core is busy.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        pairs = _telling_pairs(task, inputs, targets) if quick and name != "linear" else None
        model.fit(_with_products(inputs, pairs), targets, sample_weight=weights)

    def predict(rows: np.ndarray) -> np.ndarray:
        with threadpool_limits(1):
            found = (model.predict_proba if task.classes else model.predict)(
                _with_products(rows, pairs)
            )
        if not task.classes:
            return found
        probabilities = np.zeros((len(found), len(task.classes)))
        probabilities[:, model.classes_] = found
        return task.shape_outputs(np.log(probabilities.clip(FLOOR)), len(found))

    return predict


def _with_products(rows: np.ndarray, pairs: Any) -> np.ndarray:
    if pairs is None:
        return rows
    return np.hstack([rows, rows[:, pairs[0]].clip(-3, 3) * rows[:, pairs[1]].clip(-3, 3)])


def _telling_pairs(task: Task, inputs: np.ndarray, targets: np.ndarray) -> Any:
    """The pairs of inputs whose products best follow the residuals of a linear fit."""
    x, y = inputs[:MANY_ROWS, :MOST_PAIRED].clip(-3, 3).astype(np.float64), targets[:MANY_ROWS]
    y = y[:, None] == np.unique(y)[None, :MOST_PAIRED_CLASSES] if task.classes else y[:, None]
    line = np.column_stack([x, np.ones(len(x))])
    residuals = y - line @ np.linalg.lstsq(line.T @ line, line.T @ y)[0]
    deviations = [abs(x.T * r @ x) / np.sqrt(x.T**2 * r**2 @ x**2 + 1e-30) for r in residuals.T]
    strength = np.triu(np.max(deviations, axis=0))
    best = np.argsort(-strength, axis=None)[: min(MOST_PRODUCTS, np.sum(strength > 3))]
    return np.unravel_index(best, strength.shape)


def constant_outputs(task: Task, targets: np.ndarray, rows: int) -> np.ndarray:
    if task.columns:
        return np.column_stack(
            [constant_outputs(task.of_one_column, own, rows) for own in targets.T]
        )
    if not task.classes:
        return np.full(rows, targets.mean(dtype=np.float64))
    shares = np.bincount(targets, minlength=len(task.classes)).clip(0.5) / len(targets)
    return task.shape_outputs(np.tile(np.log(shares), (rows, 1)), rows)
