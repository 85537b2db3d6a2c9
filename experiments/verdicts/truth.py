"""What is really the case for a run, from 50,000 fresh rows and the best possible loss.

These definitions were committed before the rule was tuned. Every threshold is a share of the loss
of a constant prediction.
"""

import numpy as np

FRESH_ROWS = 50_000


def true_verdict(fresh, train, kept, best, best_on_train, constant, untrained):
    """The first of these that holds.

    Args:
        fresh: The loss on the fresh rows after each epoch that the run trained.
        train: The loss on its training rows, likewise.
        kept: The epoch of the weights that it kept, from 1.
        best: The loss of the function that made the data, on the fresh rows.
        best_on_train: The same on the training rows.
        constant: The loss of the best constant, on the fresh rows.
        untrained: That of predicting every class alike, or `constant` for regression.
    """
    if not fresh[-1] <= 2 * max(constant, untrained) and not train[-1] <= 2 * max(
        constant, untrained
    ):
        return "diverged"
    if constant - best < 0.02 * constant:
        return "no_signal"
    fifth = max(len(fresh) // 5, 1)
    if len(fresh) > fifth and fresh[-1 - fifth] - fresh[-1] > 0.01 * constant:
        return "still_improving"
    if fresh[-1] - np.min(fresh) > 0.05 * constant:
        return "overfit"
    if fresh[kept - 1] - best > 0.10 * constant:
        return "overfit" if train[kept - 1] < best_on_train else "underfit"
    return "good_fit"


def naive_verdict(history):
    """Overfit if the validation loss ends above 1.1 times the training loss that a log shows."""
    last = history.iloc[-1]
    if not np.isfinite(last.val_loss):
        return "diverged"
    return "overfit" if last.val_loss > 1.1 * last.shown_loss else "good_fit"
