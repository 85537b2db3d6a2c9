"""Noise on inputs and hidden units, at rates that may be traced."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def dropout(
    key: jax.Array, x: jax.Array, rate: ArrayLike, broadcast_dims: Sequence[int] = ()
) -> jax.Array:
    """Zero each value with probability `rate`, and divide the rest by `1 - rate`.

    A rate of 0 is the identity. One mask is shared along `broadcast_dims`.
    """
    shape = list(x.shape)
    for axis in broadcast_dims:
        shape[axis] = 1
    kept = jax.random.uniform(key, shape, jnp.float32) >= rate
    return x * jnp.where(kept, 1 / (1 - jnp.float32(rate)), 0).astype(x.dtype)


def gaussian_noise(key: jax.Array, x: jax.Array, deviation: ArrayLike) -> jax.Array:
    """Add independent normal noise to each value. A deviation of 0 is the identity."""
    return x + (deviation * jax.random.normal(key, x.shape, jnp.float32)).astype(x.dtype)


def spatial_dropout(key: jax.Array, x: jax.Array, rate: ArrayLike) -> jax.Array:
    """Drop whole channels of `(rows, ..., channels)` (Tompson et al., 2015)."""
    return dropout(key, x, rate, range(1, x.ndim - 1))


def gaussian_dropout(key: jax.Array, x: jax.Array, rate: ArrayLike) -> jax.Array:
    """Multiply each value by normal noise of mean 1 and variance `rate / (1 - rate)`.

    Those are the moments of `dropout` at that rate (Srivastava et al., 2014). 0 is the identity.
    """
    return x * gaussian_noise(key, jnp.ones_like(x), jnp.sqrt(rate / (1 - rate)))
