"""Prechelt's stopping rules and a plateau's rate, as controllers that `jit` and `vmap` can wrap."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class PrecheltState(NamedTuple):
    epoch: jax.Array
    lowest: jax.Array  # validation loss
    strip_sum: jax.Array  # of the training losses in this strip so far
    strip_lowest: jax.Array
    at_last_strip: jax.Array  # the validation loss at the end of the strip before
    rises: jax.Array  # strips in a row over which it rose


@dataclasses.dataclass(frozen=True)
class Prechelt:
    """The rules of "Early Stopping - But When?" (Prechelt, 1998). A rule left at `inf` is off.

    With validation loss V and training loss T, `GL = 100 * (V / lowest V so far - 1)`, and
    `P = 1000 * (mean T / lowest T - 1)` over a strip of epochs.

    Attributes:
        gl: Stop when GL exceeds this.
        pq: Stop when GL / P exceeds this at a strip's end.
        up: Stop when V rose from one strip's end to the next, this many times running.
        strip: Epochs in a strip.

    >>> rule = Prechelt(gl=5)
    >>> state = rule.init()
    >>> for val_loss in [0.5, 0.4, 0.41, 0.43]:
    ...     state, stop = rule.update(state, 0.3, val_loss)
    ...     print(stop)
    False
    False
    False
    True
    """

    gl: ArrayLike = jnp.inf
    pq: ArrayLike = jnp.inf
    up: ArrayLike = jnp.inf
    strip: ArrayLike = 5

    def init(self) -> PrecheltState:
        never, zero = jnp.float32(jnp.inf), jnp.int32(0)
        return PrecheltState(zero, never, jnp.float32(0), never, never, zero)

    def update(
        self, state: PrecheltState, train_loss: ArrayLike, val_loss: ArrayLike
    ) -> tuple[PrecheltState, jax.Array]:
        """Record one epoch's losses. Also return whether a rule says to stop now."""
        train_loss, val_loss = jnp.float32(train_loss), jnp.float32(val_loss)
        epoch, lowest = state.epoch + 1, jnp.fmin(state.lowest, val_loss)
        strip_sum = state.strip_sum + train_loss
        strip_lowest = jnp.minimum(state.strip_lowest, train_loss)
        ends = epoch % self.strip == 0

        loss = 100 * (val_loss / lowest - 1)
        # Rounding can put the mean of equal values below them.
        progress = 1000 * jnp.maximum(strip_sum / self.strip / strip_lowest - 1, 0)
        rises = jnp.where(ends, (state.rises + 1) * (val_loss > state.at_last_strip), state.rises)
        stop = (loss > self.gl) | (ends & (loss / progress > self.pq)) | (rises >= self.up)
        return PrecheltState(
            epoch=epoch,
            lowest=lowest,
            strip_sum=jnp.where(ends, 0, strip_sum),
            strip_lowest=jnp.where(ends, jnp.inf, strip_lowest),
            at_last_strip=jnp.where(ends, val_loss, state.at_last_strip),
            rises=rises,
        ), stop


class PlateauState(NamedTuple):
    scale: jax.Array  # multiply the learning rate by this
    best: jax.Array
    wait: jax.Array


@dataclasses.dataclass(frozen=True)
class Plateau:
    """Multiply the learning rate by `factor` after each `patience` epochs without a new best.

    This is `optax.contrib.reduce_on_plateau`, but with a `factor` that may be traced.

    >>> plateau = Plateau(patience=2, factor=0.5)
    >>> state = plateau.init()
    >>> for loss in [0.5, 0.3, 0.4, 0.45]:
    ...     state = plateau.update(state, loss)
    >>> float(state.scale)
    0.5
    """

    patience: ArrayLike
    factor: ArrayLike = 0.5
    mode: Literal["min", "max"] = "min"

    def init(self) -> PlateauState:
        return PlateauState(jnp.float32(1), jnp.float32(jnp.inf), jnp.int32(0))

    def update(self, state: PlateauState, value: ArrayLike) -> PlateauState:
        cost = jnp.float32(value) * (1 if self.mode == "min" else -1)
        wait = jnp.where(cost < state.best, 0, state.wait + 1)
        lowers = wait >= self.patience
        return PlateauState(
            scale=state.scale * jnp.where(lowers, self.factor, 1),
            best=jnp.fmin(state.best, cost),
            wait=jnp.where(lowers, 0, wait),
        )
