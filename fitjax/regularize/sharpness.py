"""Sharpness-aware minimisation (Foret et al., 2021)."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from fitjax.paths import PyTree


def sam(
    gradients: PyTree, params: PyTree, gradient_at: Callable[[PyTree], PyTree], radius: ArrayLike
) -> PyTree:
    """The gradient at `w + radius * g / ||g||`, given the `gradients` g at the `params` w.

    A radius of 0, or a gradient of 0, gives g again.

    >>> float(sam(jnp.float32(6), jnp.float32(3), lambda w: 2 * w, radius=0.5))
    7.0
    """
    norm = optax.tree.norm(gradients)
    climb = optax.sgd(radius / jnp.where(norm > 0, norm, 1))
    both = optax.contrib.sam(optax.identity(), climb, opaque_mode=True)
    return both.update(gradients, both.init(params), params, grad_fn=lambda w, _: gradient_at(w))[0]
