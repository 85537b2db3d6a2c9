"""Sparse penalties, applied by their proximal maps so that weights reach exactly zero.

A proximal map must shrink each weight by the step size that the optimiser gave its gradient,
or training settles somewhere other than the penalised optimum. So these wrap the optimiser, and
take `step_size`: the learning rate for SGD (over `1 - momentum`), else a function of the
optimiser's state, such as `adam_step_size(learning_rate)`.

>>> optimizer = proximal_l1(optax.adam(1e-2), 0.01, step_size=adam_step_size(1e-2))
"""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from fitjax.paths import PyTree, by_path, map_selected, strengths_by_path
from fitjax.regularize.penalties import Strength

StepSize = ArrayLike | Callable[[optax.OptState], PyTree]
NEWTON_STEPS = 5


def adam_step_size(learning_rate: ArrayLike, b2: float = 0.999, eps: float = 1e-8) -> StepSize:
    """What `optax.adam` multiplies each weight's averaged gradient by."""

    def step_size(state: optax.OptState) -> PyTree:
        adam = optax.tree.get(state, "ScaleByAdamState")
        second_moment = optax.tree.bias_correction(adam.nu, b2, adam.count)
        return jax.tree.map(lambda nu: learning_rate / (jnp.sqrt(nu) + eps), second_moment)

    return step_size


def rmsprop_step_size(learning_rate: ArrayLike, eps: float = 1e-8) -> StepSize:
    """What `optax.rmsprop` multiplies each weight's gradient by."""
    return lambda state: jax.tree.map(
        lambda nu: learning_rate / jnp.sqrt(nu + eps), optax.tree.get(state, "ScaleByRmsState").nu
    )


def proximal_l1(
    optimizer: optax.GradientTransformation, strength: Strength, *, step_size: StepSize
) -> optax.GradientTransformation:
    """Minimise `loss + strength * sum|w|` by soft thresholding after each of `optimizer`'s steps.

    Each stepped weight moves toward zero by `step_size * strength`, and stops there.
    """
    return _proximal(optimizer, strength, step_size, lambda w, pull: jnp.clip(w, -pull, pull))


def group_l1(
    optimizer: optax.GradientTransformation,
    strength: Mapping[str, ArrayLike],
    *,
    step_size: StepSize,
    groups: np.ndarray | None = None,
) -> optax.GradientTransformation:
    """Minimise `loss + strength * sum_g ||W[g]||`, which zeroes whole rows of a kernel.

    Args:
        optimizer: Takes the step that the penalty then shrinks.
        strength: By path, since only the input layer's rows are features.
        step_size: See the module's description.
        groups: The feature that each row belongs to, so that a category's one-hot rows go
            together. By default each row is a group.
    """

    def shrinkage(weights: jax.Array, pull: jax.Array) -> jax.Array:
        # With a step size per weight the map is w * r / (r + pull), where the group's new norm r
        # solves sum (w / (r + pull))^2 = 1. Newton's method from 0 climbs to r from below, and
        # stays at 0 when there is no positive root: the group is removed.
        safe_pull = jnp.maximum(pull, 1e-12)
        norm = jnp.zeros_like(weights)
        for _ in range(NEWTON_STEPS):
            ratio = jnp.square(weights / (norm + safe_pull))
            total = _group_sums(ratio, groups)
            # Written with shares of the total, to stay within float32.
            slope = _group_sums(ratio / total / (norm + safe_pull), groups)
            norm += jnp.where(total > 1, (jnp.sqrt(total) - 1) / slope, 0)
        # Not left to the division, which a GPU may round so that x / x is not 1.
        share = jnp.where(norm > 0, safe_pull / (norm + safe_pull), 1)
        return jnp.where(pull > 0, weights * share, 0)

    return _proximal(optimizer, strength, step_size, shrinkage)


def group_penalty(
    params: PyTree, strength: Mapping[str, ArrayLike], groups: np.ndarray | None = None
) -> jax.Array:
    """The value of the penalty that `group_l1` minimises."""
    weights = by_path(params)
    sizes = 1 if groups is None else np.bincount(groups)[groups]
    total = jnp.zeros((), jnp.float32)
    for path, value in strengths_by_path(strength, params).items():
        norms = jnp.sqrt(_group_sums(jnp.square(weights[path]), groups)).ravel()
        total += value * (norms / sizes).sum()
    return total


def _group_sums(values: jax.Array, groups: np.ndarray | None) -> jax.Array:
    """For each row, the sum over its group; shaped to broadcast against `values`."""
    sums = values.sum(tuple(range(1, values.ndim)), keepdims=True)
    if groups is None:
        return sums
    return jax.ops.segment_sum(sums, groups, num_segments=int(groups.max()) + 1)[groups]


def _proximal(
    optimizer: optax.GradientTransformation,
    strength: Strength,
    step_size: StepSize,
    shrinkage: Callable[[jax.Array, jax.Array], jax.Array],
) -> optax.GradientTransformation:
    """Subtract `shrinkage(stepped weights, step_size * strength)` from the optimiser's step."""

    def shrink(value: ArrayLike, step: jax.Array, weights: jax.Array, size: jax.Array) -> jax.Array:
        stepped = weights + step
        cut = shrinkage(stepped, size * value)
        # `step - cut` would leave rounding dust where the weight should be zero.
        return jnp.where(cut == stepped, -weights, step - cut)

    def update(
        updates: PyTree, state: optax.OptState, params: PyTree = None
    ) -> tuple[PyTree, optax.OptState]:
        updates, state = optimizer.update(updates, state, params)
        sizes = (
            step_size(state) if callable(step_size) else jax.tree.map(lambda _: step_size, params)
        )
        strengths = strengths_by_path(strength, params)
        return map_selected(shrink, strengths, updates, params, sizes), state

    return optax.GradientTransformation(optimizer.init, update)
