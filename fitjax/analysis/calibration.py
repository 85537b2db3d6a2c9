"""Temperature scaling (Guo et al., 2017)."""

import numpy as np

from fitjax.metrics import cross_entropy

LIMITS = (0.2, 20.0)  # on rows that are all predicted right, ever sharper would be ever better


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """The number to divide held-out logits by for the lowest log loss. No prediction changes.

    >>> round(fit_temperature(np.full(4, np.log(9)), np.array([1, 1, 1, 0])), 3)
    2.0
    """
    from scipy import optimize

    if not np.isfinite(logits).all():
        return 1.0
    logits = logits.astype(np.float64)

    def loss(log_temperature: float) -> float:
        return cross_entropy(logits / np.exp(log_temperature), targets).mean()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(LIMITS)).x))
