"""What only looks like a problem of fit, or makes a good score mean little."""

from collections.abc import Sequence

import numpy as np

from fitjax.analysis.references import fit_reference
from fitjax.metrics import roc_auc
from fitjax.tasks import Task

MOST_ROWS = 4_000
FEWEST_ROWS = 40
# How much of the target's variation a column may leave. One measurement can explain most of
# another by right, but seldom all of a class.
LEFT_UNEXPLAINED = {"classes": 0.12, "regression": 0.02}
SHIFTED_AUC = 0.6


def telltales(columns: np.ndarray, targets: np.ndarray, task: Task) -> dict[int, float]:
    """The columns that nearly give the target away, each with the share of it that it explains.

    Rows are sorted by a column, missing values last. If neighbours then agree far more than
    random pairs do, the column tells the target, however it is coded (Chatterjee, 2021).

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> list(telltales(x, (abs(x[:, 1]) > 1).astype(int), Task((0, 1))))
    [1]
    """
    rows = np.random.default_rng(0).permutation(len(targets))[:MOST_ROWS]  # ties fall at random
    targets = targets[rows].astype(np.float64)
    neighbours = np.diff(targets[np.argsort(columns[rows], axis=0, kind="stable")], axis=0)
    if task.classes:
        shares = np.unique(targets, return_counts=True)[1] / len(rows)
        differing, by_chance = (neighbours != 0).sum(axis=0), len(rows) * (1 - shares @ shares)
        differing = differing - (len(shares) - 1)  # even a copy must pass from class to class
    else:
        differing, by_chance = (neighbours**2).sum(axis=0), 2 * len(rows) * targets.var()
    if len(rows) < FEWEST_ROWS or by_chance < (FEWEST_ROWS / 3 if task.classes else 1e-300):
        return {}
    left = differing / by_chance
    doubt = 2 * np.sqrt(differing) / by_chance if task.classes else 0  # a count of few is unsure
    limit = LEFT_UNEXPLAINED["classes" if task.classes else "regression"]
    return {int(column): float(1 - left[column]) for column in np.flatnonzero(left + doubt < limit)}


def shift(train: np.ndarray, held_out: np.ndarray) -> tuple[float, Sequence[int]] | None:
    """If trees can tell two sets of rows apart: their AUC, and the inputs that differ most."""
    from scipy import stats

    if min(len(train), len(held_out)) < FEWEST_ROWS:
        return None
    rng = np.random.default_rng(0)
    ours, theirs = (rng.permutation(rows)[: MOST_ROWS // 2] for rows in (train, held_out))
    inputs, is_held = np.concatenate([ours, theirs]), np.repeat([0, 1], [len(ours), len(theirs)])
    predict = fit_reference("boosted trees", Task((0, 1)), inputs[::2], is_held[::2], None, True)
    scores = predict(inputs[1::2])
    auc = float(roc_auc(scores, is_held[1::2], np.ones(len(scores))))
    by_chance = np.sqrt((2 / len(ours) + 2 / len(theirs)) / 12)  # the deviation of a null AUC
    # Trees need many rows. Of few, a test for each input notices more.
    tests = stats.ks_2samp(ours, theirs, method="asymp")
    differing = (tests.pvalue * len(tests.pvalue) < 1e-3) & (
        tests.statistic > 2 * (SHIFTED_AUC - 0.5)
    )
    if auc < max(SHIFTED_AUC, 0.5 + 3.1 * by_chance) and not differing.any():
        return None
    return auc, [int(i) for i in np.argsort(-tests.statistic) if differing[i]]
