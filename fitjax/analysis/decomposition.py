"""How much of a loss is bias, and how much is variance."""

import numpy as np

from fitjax.tasks import Task


def bias_variance(task: Task, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Split the mean loss of models that were trained on resamples of the same rows.

    The bias is the loss of their mean output (their mean logit, for classes: Heskes, 1998). It
    holds the labels' own noise too, which no resample can tell from it. The variance is the rest,
    raised by `m / (m - 1)` for `m` models, since their mean still varies.

    Args:
        task: Supplies the loss.
        outputs: Of each model, on the same held-out rows.
        targets: Of those rows.

    >>> bias_variance(Task(), np.array([[1.0], [3.0]]), np.array([0.0]))
    (3.0, 2.0)
    """
    if not np.isfinite(outputs).all():
        return np.nan, np.nan
    outputs, models = outputs.astype(np.float64), len(outputs)
    total = np.mean([task.losses(each, targets).mean() for each in outputs])
    variance = (total - task.losses(outputs.mean(axis=0), targets).mean()) * models / (models - 1)
    return float(total - variance), float(variance)
