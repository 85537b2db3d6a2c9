"""The adapter for Flax Linen modules."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax

from fitjax import regularize
from fitjax.models.model import DropoutRates, Model, Weights, accepted, mode_flags
from fitjax.paths import PyTree

_trace_token = jax.make_user_context()
_fresh_tokens = itertools.count()


def from_linen(module: nn.Module) -> Model:
    def in_mode(train: bool) -> tuple[nn.Module, dict[str, Any]]:
        """The module and its call's keywords, since it may take its mode in either place."""
        keywords = accepted(type(module).__call__, mode_flags(train))
        fields = {field.name for field in dataclasses.fields(module)} - keywords.keys()
        changes: Any = {name: on for name, on in mode_flags(train).items() if name in fields}
        return module.clone(**changes), keywords

    def init(key: jax.Array, inputs: PyTree) -> Weights:
        # Training mode makes every variable, those of training-only branches too.
        training, keywords = in_mode(True)
        with _intercepted(lambda path, rate: None):
            variables = dict(training.init(key, inputs, **keywords))
        return Weights(variables.pop("params", {}), variables)

    def apply(
        weights: Weights, inputs: PyTree, key: jax.Array, dropout: DropoutRates | None
    ) -> tuple[jax.Array, PyTree, PyTree]:
        bound, keywords = in_mode(dropout is not None)
        with _intercepted(dropout):
            outputs, changed = bound.apply(
                {"params": weights.params, **weights.state},
                inputs,
                # Flax serves any stream that is not given from "params".
                rngs={"params": key, "dropout": jax.random.fold_in(key, 1)},
                mutable=[*weights.state, "intermediates"],
                **keywords,
            )
        state = {collection: changed[collection] for collection in weights.state}
        return outputs, state, changed.get("intermediates", {})

    return Model(init, apply)


@contextlib.contextmanager
def _intercepted(rates: DropoutRates | None) -> Iterator[None]:
    """Give stock dropout layers a traced rate, and stock batch norm a mode if it has none."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name == "__call__":
            if isinstance(layer, nn.Dropout):
                return _dropout(layer, rates, *args, **kwargs)
            if (
                isinstance(layer, nn.BatchNorm)
                and layer.use_running_average is None
                and not args[1:]
            ):
                kwargs = {"use_running_average": rates is None, **kwargs}
        return call(*args, **kwargs)

    # The token keeps an inner `nn.jit` from reusing a trace that holds another member's rate.
    with _trace_token(next(_fresh_tokens)), nn.intercept_methods(intercept):
        yield


def _dropout(
    layer: nn.Dropout,
    rates: DropoutRates | None,
    inputs: jax.Array,
    deterministic: bool | None = None,
    rng: jax.Array | None = None,
) -> jax.Array:
    if rates is None or deterministic or layer.deterministic:
        return inputs
    rate = rates("/".join(layer.path), layer.rate)
    if rate is None:
        return inputs
    key = layer.make_rng(layer.rng_collection) if rng is None else rng
    return regularize.dropout(key, inputs, rate, layer.broadcast_dims)
