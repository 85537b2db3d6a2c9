"""Successive halving: at a few early epochs, trials that are behind and slow are dropped."""

import numpy as np

FIRST_SHARE, GROWTH, RUNGS = 0.05, 3, 3
FEWEST = 4  # trials that must have reached a rung before any is judged there


def rungs(epochs: int) -> list[int]:
    """The epochs at which trials are judged.

    >>> rungs(200)
    [10, 30, 90]
    """
    return [max(round(FIRST_SHARE * epochs), 2) * GROWTH**i for i in range(RUNGS)]


def losers(
    costs: np.ndarray, trial: np.ndarray, rungs: list[int], earlier: np.ndarray
) -> np.ndarray:
    """For each member, whether its trial is behind the best half, quarter or eighth so far.

    While losses still fall steeply, their order says little about the end. So a trial is spared
    if it gained more over the last third of its epochs than it is behind.

    Args:
        costs: `(members, epochs so far)`, NaN after a member left. Its lowest counts.
        trial: The trial of each member.
        rungs: At any other epoch, none loses.
        earlier: `(trials, rungs)`: the costs that other trials had reached.
    """
    epoch = costs.shape[1]
    if epoch not in rungs:
        return np.zeros(len(costs), bool)
    rung, (_, place) = rungs.index(epoch), np.unique(trial, return_inverse=True)
    earlier_epoch = epoch - max(epoch // 3, 1)
    before, means = (
        np.bincount(place, np.fmin.reduce(costs[:, :last], axis=1)) / np.bincount(place)
        for last in (earlier_epoch, epoch)
    )
    rivals = np.concatenate([means, earlier[:, rung]])
    rivals = rivals[np.isfinite(rivals)]
    bar = np.quantile(rivals, 0.5 ** (rung + 1)) if len(rivals) >= FEWEST else np.inf
    with np.errstate(invalid="ignore"):
        return (means - (before - means) > bar)[place]
