"""From rows to outputs: in an epoch's measurements, and for a trained model."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fitjax import keys
from fitjax.data.scaler import Scaler
from fitjax.engine.method import DROPOUTS, Method, Moment
from fitjax.engine.state import Hyper
from fitjax.keys import Purpose
from fitjax.models.model import Layer, Mode, Weights
from fitjax.models.network import Network
from fitjax.paths import PyTree
from fitjax.tasks import Task

BLOCK_BYTES = 6e7


class Trained(NamedTuple):
    """A model's arrays. The weights and the scalers have a first axis over its networks."""

    weights: Weights
    scalers: Scaler
    hyper: Hyper


@dataclasses.dataclass(frozen=True)
class Predictor:
    """The static choices about predicting.

    Attributes:
        samples: How many thinned networks are averaged (Gal and Ghahramani, 2016); 0 for none.
    """

    network: Network
    task: Task
    samples: int = 0

    def outputs(self, weights: Weights, scaler: Scaler, inputs: PyTree, hyper: Hyper) -> jax.Array:
        """Logits, or predictions in the user's units, for rows that are already scaled."""
        if self.samples:
            return self.task.average(self.sampled(weights, scaler, inputs, hyper))
        key = keys.derive(0, 0, Purpose.EVALUATE)
        return scaler.outputs(self.network.model.apply(weights, inputs, key, Mode())[0])

    def sampled(self, weights: Weights, scaler: Scaler, inputs: PyTree, hyper: Hyper) -> jax.Array:
        """`(samples, rows, ...)`, with dropout on and the running batch statistics."""
        rates = {name: hyper[name] for name in DROPOUTS if name in hyper}

        def thinned(number: jax.Array) -> jax.Array:
            key = keys.derive(0, 0, Purpose.EVALUATE, number)
            mode = Method().mode(Moment(rates, key, 0, 0), train=False)
            mode = mode._replace(noise=functools.partial(_for_all_rows, mode.noise))
            return scaler.outputs(self.network.model.apply(weights, inputs, key, mode)[0])

        return jax.lax.map(thinned, jnp.arange(self.samples))

    def of_each(
        self, trained: Trained, scale: Callable[[Scaler], PyTree], apart: bool = False
    ) -> jax.Array:
        """`(networks, rows, ...)`. If `apart`, each of a network's samples counts as one."""

        def of_one(own: tuple[Weights, Scaler]) -> jax.Array:
            arguments = (*own, scale(own[1]), trained.hyper)
            return self.sampled(*arguments) if apart else self.outputs(*arguments)[None]

        if len(trained.scalers.fill) == 1:  # a loop costs more than a small network does
            return of_one(jax.tree.map(lambda leaf: leaf[0], trained[:2]))
        return jnp.concatenate(jax.lax.map(of_one, trained[:2]))

    def block(self, rows: int, networks: int) -> int:
        """The rows of one call. There are few such lengths, so that few are compiled."""
        values = (
            self.network.activations + math.prod(self.network.inputs) + networks * self.task.outputs
        )
        most = 1 << max(int(BLOCK_BYTES / 4 / values).bit_length() - 1, 4)
        lengths = (16, 512) if most >= 1024 else (1, 16)
        return min(length for length in (*lengths, most) if length >= min(rows, most))


def _for_all_rows(noise: Any, layer: Layer, x: jax.Array, draw: Callable[[], jax.Array]) -> Any:
    """One mask for the batch, so that a row's prediction does not depend on its place."""
    return x * noise(layer, jnp.ones_like(x[:1]), draw)
