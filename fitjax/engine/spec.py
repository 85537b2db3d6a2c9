"""`Spec`: what is static about a member, and the controllers that follow from it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fitjax import regularize
from fitjax.engine.batches import Batches
from fitjax.engine.method import Method, Moment
from fitjax.engine.optimizer import Optimizer
from fitjax.engine.predict import Predictor
from fitjax.engine.state import Hyper, State
from fitjax.metrics import Metric
from fitjax.models.network import Network
from fitjax.paths import PyTree
from fitjax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Spec:
    """Everything static about a member. Members with equal specs train as one population."""

    network: Network
    task: Task
    optimizer: Optimizer
    batches: Batches
    metrics: tuple[Metric, ...]
    monitor: str
    method: Method
    samples: int = 0  # see `Predictor`
    parts: int = 0  # of the validation rows, each with a loss of its own in the history
    own_code: str = ""  # so that a user's function whose globals changed is compiled anew

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.network, self.task, self.samples)

    def stopper(self, hyper: Hyper) -> regularize.EarlyStopping:
        _, metric = self.task.find_monitor(self.monitor, self.metrics)
        names = ("patience", "min_delta", "baseline", "watch_from")
        traced = {name: hyper[name] for name in names if name in hyper}
        return regularize.EarlyStopping(**{"patience": jnp.inf, **traced}, mode=metric.mode)

    def rule(self, now: Moment) -> Any:
        """The controller that stops training in place of patience, if any does."""
        if "stop_rule" in now.hyper:
            return _OnRecord(regularize.Prechelt(**now.hyper["stop_rule"]))
        return self.method.stop_rule(now)

    def plateau(self, hyper: Hyper) -> regularize.Plateau:
        return regularize.Plateau(**hyper["plateau"], mode=self.stopper(hyper).mode)

    def rate(self, state: State, hyper: Hyper, step: jax.Array, steps: jax.Array) -> jax.Array:
        """The learning rate at `step`, where an epoch has `steps` of them."""
        rate = self.optimizer.rate(hyper, step, steps)
        return rate if state.plateau is None else rate * state.plateau.scale

    def losses(self, outputs: jax.Array, targets: jax.Array, now: Moment) -> jax.Array:
        """Each row's, as training sees them."""
        for own in self.method.at("loss", now):
            return own(outputs, targets)
        return self.task.losses(outputs, targets, now.hyper.get("label_smoothing", 0.0))


class _OnRecord(NamedTuple):
    rule: regularize.Prechelt

    def init(self) -> PyTree:
        return self.rule.init()

    def update(self, state: PyTree, record: dict[str, jax.Array]) -> tuple[PyTree, jax.Array]:
        return self.rule.update(state, record["train_loss"], record["val_loss"])
