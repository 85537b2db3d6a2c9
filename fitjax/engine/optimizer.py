"""One member's optax chain, built inside the step from its traced settings."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import ClosedJaxpr

from fitjax import regularize
from fitjax.engine.method import Method, Moment, with_plain_keys
from fitjax.engine.state import Hyper
from fitjax.extension import explained
from fitjax.paths import PyTree


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The static choices about how weights move.

    Attributes:
        groups: The feature that each input belongs to, for group L1.
    """

    kind: str | Callable[..., Any]
    schedule: str | Callable[..., Any]
    nesterov: bool = False
    proximal: bool = False
    groups: tuple[int, ...] = ()

    def rate(self, hyper: Hyper, step: jax.Array, steps_per_epoch: jax.Array) -> jax.Array:
        """The learning rate at `step`, counted from 0."""
        if callable(self.schedule):
            return hyper["learning_rate"] * self.schedule(step)
        # Schedules have unit height and length: optax's cannot take a traced peak or end.
        rate, warmup = hyper["learning_rate"], hyper.get("warmup_epochs", 0) * steps_per_epoch
        if "warmup" in self.schedule:
            rate *= jnp.minimum((step + 1) / warmup, 1)
        if "cosine" in self.schedule:
            decay_steps = jnp.maximum(jnp.float32(hyper["epochs"]) * steps_per_epoch - warmup, 1)
            rate *= optax.cosine_decay_schedule(1.0, 1)(jnp.maximum(step - warmup, 0) / decay_steps)
        return rate

    def chain(self, method: Method, now: Moment) -> optax.GradientTransformation:
        """Clip, penalty gradients, optimiser, decay, proximal maps, max-norm, with a user's own."""
        hyper, rate = now.hyper, now.learning_rate
        l1, group_l1 = hyper.get("l1", {}), hyper.get("group_l1", {})
        base, step_size = self._base(rate, hyper.get("momentum"))
        chain = optax.chain(
            optax.clip_by_global_norm(hyper["clip_norm"])
            if "clip_norm" in hyper
            else optax.identity(),
            regularize.l1_l2({} if self.proximal else l1, hyper.get("l2", {})),
            *map(regularize.from_penalty, method.at("penalty", now)),
            method.transform("gradient_transform", now),
            base,
            regularize.weight_decay(hyper.get("weight_decay", {}), rate),
        )
        if self.proximal:
            chain = regularize.proximal_l1(chain, l1, step_size=step_size)
        if group_l1:
            groups = np.array(self.groups, int)
            chain = regularize.group_l1(chain, group_l1, step_size=step_size, groups=groups)
        return optax.chain(
            chain,
            regularize.max_norm(hyper.get("max_norm", {})),
            method.transform("update_transform", now),
            regularize.freeze(method.frozen),
        )

    def penalty(self, method: Method, now: Moment, params: PyTree) -> jax.Array:
        hyper, own = now.hyper, sum(penalty(params) for penalty in method.at("penalty", now))
        plain = regularize.penalty(params, l1=hyper.get("l1", {}), l2=hyper.get("l2", {}))
        groups = np.array(self.groups, int)
        return own + plain + regularize.group_penalty(params, hyper.get("group_l1", {}), groups)

    def trace(self, params: PyTree) -> ClosedJaxpr:
        """What a user's factory or schedule computes, which also shows that it can be used."""

        def first_update(rate: jax.Array, step: jax.Array, params: PyTree) -> PyTree:
            base, _ = self._base(
                rate * self.schedule(step) if callable(self.schedule) else rate, None
            )
            return base.update(params, base.init(params), params)

        with explained(
            "An `optimizer` function must take the learning rate and return an optax "
            "transformation, and a `schedule` function must turn a traced step into a factor."
        ):
            return jax.make_jaxpr(first_update)(0.0, 0, params)

    def _base(self, rate: Any, momentum: Any) -> tuple[optax.GradientTransformation, Any]:
        """The optimiser itself, and the step that it takes along a steady gradient."""
        if callable(self.kind):
            return with_plain_keys(self.kind(rate)), None
        steady = rate if momentum is None else rate / (1 - momentum)
        if self.kind == "sgd":
            return optax.sgd(rate, momentum, self.nesterov), steady
        if self.kind == "rmsprop":
            rmsprop = optax.rmsprop(rate, momentum=momentum, nesterov=self.nesterov)
            return rmsprop, regularize.rmsprop_step_size(steady)
        return optax.adam(rate), regularize.adam_step_size(rate)  # adamw adds the chain's decay
