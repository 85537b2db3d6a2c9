"""Early stopping as a pure controller, which runs under `jit`, `scan` and `vmap`."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fitjax.errors import InputError


class StopState(NamedTuple):
    epoch: jax.Array  # values seen so far
    best: jax.Array  # the best of them, in the metric's own sign
    best_epoch: jax.Array  # counted from 1; 0 until a finite value has been watched
    to_beat: jax.Array  # the last value that gained more than `min_delta`
    wait: jax.Array  # epochs since the last progress
    stopped: jax.Array  # final: later values change nothing


@dataclasses.dataclass(frozen=True)
class EarlyStopping:
    """Stop after `patience` epochs without progress, and say which epoch was best.

    The best epoch is the first with the best finite value, whatever `min_delta` is.

    Attributes:
        patience: Epochs without progress that end training; `inf` never does.
        min_delta: Progress is a gain of more than this over the last such gain.
        baseline: If given, progress must also beat this by `min_delta`.
        watch_from: Earlier epochs are ignored. Epochs count from 1.
        mode: Whether lower or higher values are better. The only field that cannot be traced.

    >>> stopper = EarlyStopping(patience=2)
    >>> state = stopper.init()
    >>> for loss in [0.5, 0.3, 0.4, 0.45]:
    ...     state, is_best = stopper.update(state, loss)
    >>> bool(state.stopped), int(state.best_epoch)
    (True, 2)
    """

    patience: ArrayLike
    min_delta: ArrayLike = 0.0
    baseline: ArrayLike | None = None
    watch_from: ArrayLike = 1
    mode: Literal["min", "max"] = "min"

    def __post_init__(self) -> None:
        if self.mode not in ("min", "max"):
            raise InputError(f"`mode` must be 'min' or 'max', not {self.mode!r}.")
        for name in ("patience", "min_delta"):
            value = getattr(self, name)
            if isinstance(value, int | float) and not value >= 0:
                raise InputError(f"`{name}` must be 0 or more, not {value}.")

    @property
    def _sign(self) -> int:
        return 1 if self.mode == "min" else -1

    def init(self) -> StopState:
        worst, zero = jnp.float32(self._sign * jnp.inf), jnp.int32(0)
        return StopState(zero, worst, zero, worst, zero, jnp.bool_(False))

    def update(self, state: StopState, value: ArrayLike) -> tuple[StopState, jax.Array]:
        """Record one epoch's value. Also return whether this epoch's weights are the new best."""
        value = jnp.float32(value)
        epoch = state.epoch + ~state.stopped
        watched = ~state.stopped & (epoch >= self.watch_from)

        def beats(other: ArrayLike, margin: ArrayLike) -> jax.Array:
            is_better = self._sign * value + margin < self._sign * other
            return watched & jnp.isfinite(value) & is_better

        is_best = beats(state.best, 0.0)
        gained = beats(state.to_beat, self.min_delta)
        progress = (
            gained if self.baseline is None else gained & beats(self.baseline, self.min_delta)
        )
        wait = jnp.where(progress, 0, state.wait + watched)
        # A run that still gains, short of the baseline, is given one more epoch.
        out_of_patience = watched & ~progress & (wait - gained >= self.patience)
        return StopState(
            epoch=epoch,
            best=jnp.where(is_best, value, state.best),
            best_epoch=jnp.where(is_best, epoch, state.best_epoch),
            to_beat=jnp.where(gained, value, state.to_beat),
            wait=wait,
            stopped=state.stopped | out_of_patience,
        ), is_best
