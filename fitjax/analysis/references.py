"""A linear model and boosted trees, to show what a network has to beat."""

import warnings

import numpy as np

from fitjax.tasks import Task

REFERENCES = ("linear", "boosted trees")
MOST_ROWS = 20_000
FLOOR = 1e-7  # for the probability of a class that a reference never saw


def reference_outputs(
    name: str,
    task: Task,
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    scored: np.ndarray,
) -> np.ndarray:
    """Fit scikit-learn's model at its defaults, and predict `scored` as a network would."""
    from sklearn import dummy, ensemble, exceptions, linear_model
    from threadpoolctl import threadpool_limits

    counts = np.unique(targets, return_counts=True)[1]
    if not task.classes:
        trees = ensemble.HistGradientBoostingRegressor(random_state=0)
        model = linear_model.Ridge() if name == "linear" else trees
    elif len(counts) == 1:
        model = dummy.DummyClassifier()
    elif name == "linear":
        model = linear_model.LogisticRegression(max_iter=500)
    else:  # its own early stopping needs two rows of every class
        stops = "auto" if counts.min() > 1 else False
        model = ensemble.HistGradientBoostingClassifier(early_stopping=stops, random_state=0)

    # OpenMP gains little at this size, and is many times slower when a core is busy.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        model.fit(inputs, targets, sample_weight=weights)
        if not task.classes:
            return model.predict(scored)
        probabilities = np.zeros((len(scored), len(task.classes)))
        probabilities[:, model.classes_] = model.predict_proba(scored)
    return task.shape_outputs(np.log(probabilities.clip(FLOOR)), len(scored))
