"""A new regulariser with its own strength, swept against L2 in one compilation.

DeCov (Cogswell et al., 2016) penalises the covariance between different hidden units.
"""

import jax.numpy as jnp

import fitjax as fj


def decov(activations, decorrelation):
    hidden = activations["Dropout_1"]  # what reaches that layer
    centred = hidden - hidden.mean(axis=0, keepdims=True)
    covariance = centred.T @ centred / len(hidden)
    return decorrelation * (jnp.sum(covariance**2) - jnp.sum(jnp.diag(covariance) ** 2)) / 2


study = fj.sweep(
    fj.MLP((32, 32)),
    "sklearn:diabetes",
    activity_penalty=decov,
    extra={"decorrelation": 0},
    grid=[{"l2": [0, 1e-2, 3e-2]}, {"decorrelation": [0.1, 1, 10]}],
    epochs=100,
    patience=None,
    repeats=2,
)
print(study.table())
