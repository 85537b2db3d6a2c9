"""`Model`: the two pure functions that the engine needs from a network."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

import jax

from fitjax.paths import PyTree

RECORDED = "input"  # the name under which a dropout layer sows what reaches it


class Weights(NamedTuple):
    params: PyTree  # what the optimiser moves
    state: PyTree  # what the forward pass moves, such as batch statistics


class Layer(NamedTuple):
    """A dropout layer."""

    path: str
    rate: float | None  # its own; None where it only marks a place for other noise
    broadcast_dims: tuple[int, ...]


class Mode(NamedTuple):
    """How to run a model. The default is inference.

    Attributes:
        noise: Stands in for each dropout layer, given its input and a way to get its key.
        keywords: Given the model's call, returns more keywords for it.
        frozen: Batch norm with these parameters keeps to its running statistics.
        records: Whether the dropout layers' inputs are among the intermediates.
    """

    train: bool = False
    noise: Callable[[Layer, jax.Array, Callable[[], jax.Array]], jax.Array] | None = None
    keywords: Callable[[Callable[..., Any]], dict[str, Any]] = lambda call: {}
    frozen: Collection[str] = ()
    records: bool = False

    @property
    def flags(self) -> dict[str, bool]:
        """The names under which modules take their mode, each with its value."""
        training = ("train", "training", "is_train", "is_training", "train_mode")
        inference = ("deterministic", "use_running_average", "inference", "eval_mode", "is_eval")
        return dict.fromkeys(training, self.train) | dict.fromkeys(inference, not self.train)

    def freezes(self, layer: str) -> bool:
        return f"{layer}/scale" in self.frozen


class Apply(Protocol):
    def __call__(
        self, weights: Weights, inputs: PyTree, key: jax.Array, mode: Mode
    ) -> tuple[jax.Array, PyTree, PyTree]:
        """Return outputs, the new state and intermediates."""


class Model(NamedTuple):
    init: Callable[[jax.Array, PyTree], Weights]
    apply: Apply


def accepted(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of `keywords` that `function` names as parameters."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in keywords.items() if name in parameters}
