"""Transforms that act on the weights themselves. Chain them after the optimiser."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from fitjax.regularize.penalties import Strength, per_weight


def weight_decay(strength: Strength, learning_rate: ArrayLike) -> optax.GradientTransformation:
    """Decoupled decay (Loshchilov and Hutter, 2019): `w -= learning_rate * strength * w`.

    After `optax.adam(learning_rate)` this is AdamW. Pass this step's rate if it has a schedule.
    """
    return per_weight(lambda s, step, w: step - learning_rate * s * w, strength)


def max_norm(radius: Strength) -> optax.GradientTransformation:
    """Hold each unit's incoming weights within `radius` (Srivastava et al., 2014).

    A unit is one index of the last axis. Where the stepped weights `w + update` have a larger
    norm they are scaled back onto the sphere. `inf` changes nothing. Chain it last.
    """

    def project(limit: ArrayLike, step: jax.Array, weights: jax.Array) -> jax.Array:
        stepped = weights + step
        incoming = tuple(range(stepped.ndim - 1))
        norm = jnp.sqrt(jnp.square(stepped).sum(incoming, keepdims=True))
        excess = jnp.where(norm > limit, 1 - limit / norm, 0)
        return step - excess * stepped

    return per_weight(project, radius)


def freeze(globs: Iterable[str]) -> optax.GradientTransformation:
    """Keep the weights whose paths match as they are. Chain it last, so that nothing moves them."""
    return per_weight(lambda _, step, w: jnp.zeros_like(step), dict.fromkeys(globs, 0.0))
