"""Averages of the weights. Feed the transform the weights, and it returns their average.

For an exponential moving average, that transform is `optax.ema`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from fitjax.paths import PyTree


class MeanState(NamedTuple):
    seen: jax.Array
    mean: PyTree


def swa(has_begun: ArrayLike = True) -> optax.GradientTransformation:
    """Stochastic weight averaging (Izmailov et al., 2018): the mean of the weights so far.

    Until it `has_begun`, which may be traced, it returns the weights themselves.

    >>> average = swa()
    >>> state = average.init(jnp.zeros(()))
    >>> for weight in (1.0, 2.0, 6.0):
    ...     mean, state = average.update(weight, state)
    >>> float(mean)
    3.0
    """

    def init(params: PyTree) -> MeanState:
        return MeanState(jnp.int32(0), optax.tree.zeros_like(params))

    def update(
        weights: PyTree, state: MeanState, params: PyTree = None
    ) -> tuple[PyTree, MeanState]:
        count = jnp.where(has_begun, state.seen + 1, 0)
        mean = optax.incremental_update(weights, state.mean, 1 / jnp.maximum(count, 1))
        return mean, MeanState(count, optax.tree.cast_like(mean, state.mean))

    return optax.GradientTransformation(init, update)
