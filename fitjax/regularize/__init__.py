"""Regularisers for any JAX training loop. Every strength may be traced.

A strength is a number, for every leaf named `kernel` or `embedding`, or a mapping from globs
over parameter paths to numbers. Chain the transforms in this order:

>>> import optax
>>> from fitjax import regularize
>>> optimizer = optax.chain(
...     regularize.l1_l2(l1=1e-5, l2=1e-4),
...     optax.adam(1e-3),
...     regularize.weight_decay(0.1, learning_rate=1e-3),
...     regularize.max_norm(3.0),
... )
"""

from fitjax.regularize import augment
from fitjax.regularize.averaging import MeanState, swa
from fitjax.regularize.constraints import freeze, max_norm, weight_decay
from fitjax.regularize.noise import dropout, gaussian_dropout, gaussian_noise, spatial_dropout
from fitjax.regularize.penalties import activity, from_penalty, l1, l1_l2, l2, penalty
from fitjax.regularize.progress import Plateau, PlateauState, Prechelt, PrecheltState
from fitjax.regularize.proximal import (
    adam_step_size,
    group_l1,
    group_penalty,
    proximal_l1,
    rmsprop_step_size,
)
from fitjax.regularize.sharpness import sam
from fitjax.regularize.stopping import EarlyStopping, StopState

__all__ = [
    "EarlyStopping",
    "MeanState",
    "Plateau",
    "PlateauState",
    "Prechelt",
    "PrecheltState",
    "StopState",
    "activity",
    "adam_step_size",
    "augment",
    "dropout",
    "freeze",
    "from_penalty",
    "gaussian_dropout",
    "gaussian_noise",
    "group_l1",
    "group_penalty",
    "l1",
    "l1_l2",
    "l2",
    "max_norm",
    "penalty",
    "proximal_l1",
    "rmsprop_step_size",
    "sam",
    "spatial_dropout",
    "swa",
    "weight_decay",
]
