"""Intervals and choices that respect how cross-validation folds overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

ALPHA = 0.05


class Estimate(NamedTuple):
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray  # two-sided, against a mean of 0


def corrected_mean(values: np.ndarray, test_ratio: float, comparisons: ArrayLike = 1) -> Estimate:
    """The mean over the last axis, of folds, with Nadeau and Bengio's (2003) interval.

    Folds share training rows, so the variance of their mean is `(1/J + n_test/n_train) * var`,
    not `var / J`. Folds where a value is NaN are passed over. One fold gives no interval.

    Args:
        values: Scores, or paired differences of scores.
        test_ratio: Scored rows over training rows.
        comparisons: The intervals and p-values hold jointly for this many (Bonferroni).

    >>> round(float(corrected_mean(np.array([0.02, 0.01, 0.03, 0, 0.04]), 1 / 4).p_value), 4)
    0.1324
    """
    known = ~np.isnan(values)
    folds = known.sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = values.sum(axis=-1, where=known) / folds
        variance = ((values - mean[..., None]) ** 2).sum(axis=-1, where=known) / (folds - 1)
        error = np.sqrt((1 / folds + test_ratio) * variance)
        t = np.where(mean == 0, 0, mean / error)
    half = special.stdtrit(folds - 1, 1 - ALPHA / np.asarray(comparisons) / 2) * error
    p_value = np.minimum(2 * special.stdtr(folds - 1, -np.abs(t)) * comparisons, 1)
    return Estimate(mean, mean - half, mean + half, p_value)


def holm(differences: np.ndarray, test_ratio: float) -> Estimate:
    """`corrected_mean` for each row of `(comparisons, folds)`, with Holm's (1979) correction.

    Each interval is at the level that the procedure last tests it at, so it excludes zero exactly
    when the adjusted p-value is below `ALPHA`.
    """
    raw = corrected_mean(differences, test_ratio).p_value
    order = np.argsort(raw)  # NaN goes last, and spoils no other
    remaining, adjusted = np.empty(len(raw)), np.empty(len(raw))
    remaining[order] = np.arange(len(raw), 0, -1)
    adjusted[order] = np.maximum.accumulate((raw * remaining)[order]).clip(max=1)
    levels = np.maximum(remaining, np.count_nonzero(~(adjusted < ALPHA)))
    return corrected_mean(differences, test_ratio, levels)._replace(p_value=adjusted)


def advisers(scored: Sequence[np.ndarray]) -> np.ndarray:
    """For each fold, which folds may choose its settings: those that score none of its rows.

    Where every other fold shares rows with it, as random splits do, all the others.
    """
    from scipy import sparse

    folds = np.repeat(np.arange(len(scored)), [len(rows) for rows in scored])
    scores = sparse.csr_array((np.ones(len(folds)), (folds, np.concatenate(scored))))
    apart = (scores @ scores.T).toarray() == 0
    return np.where(apart.any(axis=1, keepdims=True), apart, ~np.eye(len(scored), dtype=bool))


def mean_cost(costs: np.ndarray, folds: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Each candidate's mean over some folds of `(candidates, folds)`; infinite if any failed.

    A fold that is NaN for all, such as one with a single class for AUC, is passed over.
    """
    costs = costs[:, folds]
    usable = ~np.isnan(costs).all(axis=0)
    if not usable.any():
        return np.full(len(costs), np.inf)
    return np.nan_to_num(costs[:, usable].mean(axis=1), nan=np.inf, posinf=np.inf)
