"""`Model`: the two pure functions that the engine needs from a network."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
from jax.typing import ArrayLike

from fitjax.paths import PyTree

# Asked for each live dropout layer, given its path and its own rate. None skips the layer.
DropoutRates = Callable[[str, float], ArrayLike | None]


class Weights(NamedTuple):
    params: PyTree  # what the optimiser moves
    state: PyTree  # what the forward pass moves, such as batch statistics


class Apply(Protocol):
    def __call__(
        self, weights: Weights, inputs: PyTree, key: jax.Array, dropout: DropoutRates | None
    ) -> tuple[jax.Array, PyTree, PyTree]:
        """Return outputs, the new state and intermediates. `dropout=None` is inference mode."""


class Model(NamedTuple):
    init: Callable[[jax.Array, PyTree], Weights]
    apply: Apply


def mode_flags(train: bool) -> dict[str, bool]:
    """The names under which modules take their mode, each with its value."""
    training = ("train", "training", "is_train", "is_training", "train_mode")
    inference = ("deterministic", "use_running_average", "inference", "eval_mode", "is_eval")
    return dict.fromkeys(training, train) | dict.fromkeys(inference, not train)


def accepted(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of `keywords` that `function` names as parameters."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in keywords.items() if name in parameters}
