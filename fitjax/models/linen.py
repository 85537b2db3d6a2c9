"""The adapter for Flax Linen modules."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax

from fitjax.models.layers import Maps
from fitjax.models.model import RECORDED, Layer, Mode, Model, Weights, accepted
from fitjax.paths import PyTree

_trace_token = jax.make_user_context()
_fresh_tokens = itertools.count()


def from_linen(module: nn.Module) -> Model:
    def in_mode(mode: Mode) -> tuple[nn.Module, dict[str, Any]]:
        """The module and its call's keywords, since it may take its mode in either place."""
        keywords = accepted(type(module).__call__, mode.flags)
        fields = {field.name for field in dataclasses.fields(module)} - keywords.keys()
        changes: Any = {name: on for name, on in mode.flags.items() if name in fields}
        return module.clone(**changes), keywords | mode.keywords(type(module).__call__)

    def init(key: jax.Array, inputs: PyTree) -> Weights:
        # Training mode makes every variable, those of training-only branches too.
        training, keywords = in_mode(Mode(train=True))
        with _intercepted(Mode(train=True)):
            variables = dict(training.init(key, inputs, **keywords))
        params = variables.pop("params", {})
        return Weights(params, {name: own for name, own in variables.items() if not _is_sown(own)})

    def apply(
        weights: Weights, inputs: PyTree, key: jax.Array, mode: Mode
    ) -> tuple[jax.Array, PyTree, PyTree]:
        bound, keywords = in_mode(mode)
        with _intercepted(mode):
            outputs, changed = bound.apply(
                {"params": weights.params, **weights.state},
                inputs,
                # Flax serves any stream that is not given from "params".
                rngs={"params": key, "dropout": jax.random.fold_in(key, 1)},
                mutable=nn.DenyList("params"),
                **keywords,
            )
        sown = dict(changed)
        state = {collection: sown.pop(collection) for collection in weights.state}
        return outputs, state, {**sown.pop("intermediates", {}), **sown}

    return Model(init, apply)


def _is_sown(collection: PyTree) -> bool:
    """Such values gather in tuples, and are no state."""
    nodes = jax.tree.leaves(collection, is_leaf=lambda node: type(node) is tuple)
    return all(type(node) is tuple for node in nodes)


@contextlib.contextmanager
def _intercepted(mode: Mode) -> Iterator[None]:
    """Replace stock dropout layers, and give stock batch norm a mode if it needs one."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        if type(layer).__call__ is nn.Dropout.__call__:  # a subclass may do something else
            return _dropout(layer, mode, *args, **kwargs)
        if isinstance(layer, nn.BatchNorm):
            if mode.freezes("/".join(layer.path)):
                # Flax refuses a mode that is given twice. This layer is a copy, made for the call.
                object.__setattr__(layer, "use_running_average", None)
                args, kwargs = args[:1], kwargs | {"use_running_average": True}
            elif layer.use_running_average is None and not args[1:]:
                kwargs = {"use_running_average": not mode.train, **kwargs}
        return call(*args, **kwargs)

    # The token keeps an inner `nn.jit` from reusing a trace that holds another member's rate.
    with _trace_token(next(_fresh_tokens)), nn.intercept_methods(intercept):
        yield


def _dropout(
    layer: nn.Dropout,
    mode: Mode,
    inputs: jax.Array,
    deterministic: bool | None = None,
    rng: jax.Array | None = None,
) -> jax.Array:
    if mode.noise is None or (mode.train and (deterministic or layer.deterministic)):
        return inputs
    rate = None if isinstance(layer, Maps) else layer.rate
    if mode.records and rate is not None:
        layer.sow("intermediates", RECORDED, inputs)
    return mode.noise(
        Layer("/".join(layer.path), rate, tuple(layer.broadcast_dims)),
        inputs,
        lambda: layer.make_rng(layer.rng_collection) if rng is None else rng,
    )
