"""The adapter for Flax NNX modules, given as `lambda rngs: MyModule(rngs)`."""

import inspect
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from fitjax.errors import InputError
from fitjax.models.model import RECORDED, Layer, Mode, Model, Weights, accepted
from fitjax.paths import PyTree


def from_nnx(source: Callable[..., nnx.Module] | nnx.Module) -> Model:
    """Given a module in place of a factory, every member starts from a copy of its weights."""
    if isinstance(source, nnx.Module):
        graph, state = nnx.split(nnx.clone(source))
        return from_nnx(lambda rngs: nnx.merge(graph, state, copy=True))

    def build(key: jax.Array) -> nnx.Module:
        rngs = nnx.Rngs(key)
        # NNX's metaclass hides a class's own parameters.
        takes = inspect.signature(source.__init__ if inspect.isclass(source) else source).parameters
        if not takes:
            raise InputError("The model function must take `rngs`: `lambda rngs: MyNNX(rngs)`.")
        module = source(rngs=rngs) if "rngs" in takes else source(rngs)
        if not isinstance(module, nnx.Module):
            raise InputError(
                f"The model function returned a {type(module).__name__}. It must take `rngs` and "
                "return an NNX module; pass a Linen module itself, with no function around it."
            )
        return module

    def init(key: jax.Array, inputs: PyTree) -> Weights:
        return _split(build(key))[0]

    def apply(
        weights: Weights, inputs: PyTree, key: jax.Array, mode: Mode
    ) -> tuple[jax.Array, PyTree, PyTree]:
        # The module is built anew for its structure; the compiler drops its unused weights.
        build_key, stream_key, call_key, spare_key = jax.random.split(key, 4)
        module = build(build_key)
        nnx.update(module, weights.params)
        nnx.update(module, weights.state)
        _reseed(module, stream_key)
        module.train() if mode.train else module.eval()

        def swap(path: tuple[Any, ...], node: Any) -> Any:
            name = "/".join(map(str, path))
            if type(node).__call__ is nnx.Dropout.__call__:  # a subclass may do something else
                return _Dropout(name, node, mode, spare_key)
            if isinstance(node, nnx.BatchNorm) and mode.freezes(name):
                node.use_running_average, node.momentum = (
                    True,
                    1.0,
                )  # its caller may overrule the first
            return node

        module = nnx.recursive_map(swap, module)
        keywords = accepted(module.__call__, {**mode.flags, "rngs": nnx.Rngs(call_key)})
        outputs = module(inputs, **keywords, **mode.keywords(module.__call__))
        new_weights, intermediates = _split(module)
        return outputs, new_weights.state, intermediates

    return Model(init, apply)


def _split(module: nnx.Module) -> tuple[Weights, PyTree]:
    """The weights and the intermediates as plain dictionaries. Keys are derived, never kept."""
    params, _, sown, state = nnx.state(module, nnx.Param, nnx.RngState, nnx.Intermediate, ...)
    return Weights(nnx.to_pure_dict(params), nnx.to_pure_dict(state)), nnx.to_pure_dict(sown)


def _reseed(module: nnx.Module, key: jax.Array) -> None:
    """Reseed every stream, so that one built as `nnx.Rngs(0)` too differs by member and step."""
    streams = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream)]
    for number, stream in enumerate(streams):
        stream.key.set_value(jax.random.split(jax.random.fold_in(key, number), stream.key.shape))
        stream.count.set_value(jnp.zeros_like(stream.count.get_value()))


class _Dropout(nnx.Module):
    """Stands in for `nnx.Dropout`, which branches on its rate in Python."""

    def __init__(self, path: str, layer: nnx.Dropout, mode: Mode, spare_key: jax.Array) -> None:
        self.layer = nnx.static(Layer(path, layer.rate, tuple(layer.broadcast_dims)))
        self.mode = nnx.static(mode)
        self.rate, self.deterministic = layer.rate, layer.deterministic  # a model may read them
        self.rng_collection = layer.rng_collection
        own = nnx.Rngs(jax.random.fold_in(spare_key, np.uint32(zlib.crc32(path.encode()))))
        self.rngs = nnx.data(own if layer.rngs is None else layer.rngs)

    def __call__(
        self, inputs: jax.Array, *, deterministic: bool | None = None, rngs: Any = None
    ) -> jax.Array:
        if self.mode.noise is None or (self.mode.train and deterministic):
            return inputs
        if self.mode.records:
            self.sow(nnx.Intermediate, RECORDED, inputs)
        source = self.rngs if rngs is None else rngs
        if isinstance(source, nnx.Rngs):
            source = source[self.rng_collection]
        # Drawn even if this layer is off, so that the keys of later layers do not depend on that.
        key = source if isinstance(source, jax.Array) else source()
        return self.mode.noise(self.layer, inputs, lambda: key)
