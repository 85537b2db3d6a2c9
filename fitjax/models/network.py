"""`Network`: a user's model, fitted to a task and an input shape, and checked without compiling."""

import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Hashable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fitjax import keys
from fitjax.errors import InputError, listing, unknown
from fitjax.extension import explained
from fitjax.fingerprint import equations, fingerprint
from fitjax.models.built_in import BUILT_IN, completed
from fitjax.models.dense import MLP, Linear
from fitjax.models.linen import from_linen
from fitjax.models.model import RECORDED, Layer, Mode, Model, Weights
from fitjax.paths import PyTree, by_path
from fitjax.sparse import as_array
from fitjax.tasks import Task

TRIAL_ROWS = 7  # unlike the usual widths, so that a transposed output is noticed


@dataclasses.dataclass(frozen=True)
class Network:
    """Equal networks compute the same, and share compiled programs.

    Attributes:
        identity: The source where it is hashable, else an object that equals only itself.
        fingerprint: A digest of the traced functions and of the constants in them.
        inputs: The shape of one row of input.
        dtype: Its type.
        precision: That in which the model computes.
        source: The module or NNX factory, a built-in with its `outputs` set.
        model: Its pure functions, with outputs in the task's shape.
        shapes: Its weights, as shapes and types.
        dropout: Each live dropout layer's own rate, by path.
        maps: The dropout layers, and the `Maps`, whose input has axes between rows and channels.
        keywords: The parameters of the model's call.
        activations: The values that one row's forward pass computes.
        products: The multiplications in that pass's matrix products and convolutions.
        convolves: Whether it holds one of XLA's convolutions.
    """

    identity: Hashable
    fingerprint: str
    inputs: tuple[int, ...]
    dtype: str
    precision: str
    source: Any = dataclasses.field(compare=False)
    model: Model = dataclasses.field(compare=False)
    shapes: Weights = dataclasses.field(compare=False)
    dropout: Mapping[str, float] = dataclasses.field(compare=False)
    maps: tuple[str, ...] = dataclasses.field(compare=False)
    keywords: frozenset[str] = dataclasses.field(compare=False)
    activations: int = dataclasses.field(compare=False)
    products: int = dataclasses.field(compare=False)
    convolves: bool = dataclasses.field(compare=False)

    @property
    def size(self) -> int:
        """The number of trainable weights."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes.params))

    @property
    def has_state(self) -> bool:
        """Whether it keeps batch statistics, or other variables that the forward pass moves."""
        return bool(jax.tree.leaves(self.shapes.state))

    @property
    def shuns_loops(self) -> bool:
        """On a CPU, a stock convolution's gradient is some forty times slower inside a loop."""
        is_stock = self.convolves and type(self.source) not in BUILT_IN.values()
        return is_stock and jax.default_backend() == "cpu"

    @property
    def matmul_precision(self) -> Any:
        """A context. GPUs otherwise multiply float32 with ten bits, and members would drift."""
        return jax.default_matmul_precision("highest" if self.precision == "float32" else "default")

    @functools.cached_property
    def recorded(self) -> dict[str, bool]:
        """The activations that a penalty can read, and whether each has a row for each row."""
        found = self._abstractly(Mode(True, lambda layer, x, draw: x, records=True))
        return {path: a.shape[:1] == (TRIAL_ROWS,) for path, a in activations_in(found).items()}

    @functools.cached_property
    def sampled(self) -> set[str]:
        """The dropout layers that it also calls in inference mode, and so can turn on there."""
        paths = set[str]()
        self._abstractly(Mode(False, lambda layer, x, draw: paths.add(layer.path) or x))  # type: ignore[func-returns-value]
        return paths

    def _abstractly(self, mode: Mode) -> PyTree:
        rows = jax.ShapeDtypeStruct((TRIAL_ROWS, *self.inputs), self.dtype)
        apply = functools.partial(self.model.apply, mode=mode)
        return jax.eval_shape(apply, self.shapes, rows, keys.abstract_key())[2]

    def input_kernels(self) -> list[str]:
        """The kernels with a row for each input, one of which is the input layer's."""
        shapes = by_path(self.shapes.params)
        return [p for p in shapes if p.endswith("kernel") and shapes[p].shape[:-1] == self.inputs]

    def input_kernel(self) -> str | None:
        """The input layer's kernel, if shapes or Linen's numbering of its layers tell which."""
        found = self.input_kernels()
        found = ["Dense_0/kernel"] if "Dense_0/kernel" in found else found
        return found[0] if len(found) == 1 else None

    def starting_weights(self, given: PyTree) -> Weights:
        """Check a user's weights, which may be only some, and return them by path."""
        # An NNX state also holds its random streams, which fitjax derives itself.
        leaves = {p: np.asarray(v) for p, v in by_path(given).items() if "rngs" not in p.split("/")}
        params, state = by_path(self.shapes.params), by_path(self.shapes.state)
        start = Weights({}, {})
        for path, leaf in leaves.items():
            name = path if path in params else path.removeprefix("params/")
            shapes, part = (params, start.params) if name in params else (state, start.state)
            if name not in shapes:
                raise unknown("weight", path, [*params, *state])
            if leaf.shape != shapes[name].shape:
                raise InputError(
                    f"The weight {name} was given with shape {leaf.shape}, but on this data the "
                    f"model needs {shapes[name].shape}. A kernel is (inputs, units)."
                )
            part[name] = leaf.astype(shapes[name].dtype)
        return start


def build(
    source: Any,
    task: Task,
    inputs: tuple[int, ...],
    dtype: str = "float32",
    precision: str = "float32",
) -> Network:
    """Adapt a Linen module, an NNX module or an NNX factory, and trace it on a few rows."""
    source = completed(source, task.outputs, inputs)
    # A user's code may read globals that have changed since, so it is always traced again.
    return (_remembered if is_built_in(source) else _traced)(
        source,
        dataclasses.replace(task, origin=0.0),
        inputs,
        dtype,
        precision,
        jax.default_backend(),
    )


def _traced(
    source: Any, task: Task, inputs: tuple[int, ...], dtype: str, precision: str, backend: str
) -> Network:
    # A GPU multiplies a dense batch faster than it gathers and scatters a sparse one.
    takes_sparse = type(source) in (Linear, MLP) and backend == "cpu"
    init, apply_raw = _adapt(source)
    dropout, maps, keywords = dict[str, float](), dict[str, None](), set[str]()

    def apply(weights: Weights, inputs: PyTree, key: jax.Array, mode: Mode) -> Any:
        inputs = inputs if takes_sparse and precision == "float32" else as_array(inputs)
        if precision != "float32":  # Flax's layers compute in the type of what they are given
            params, inputs = _rounded((weights.params, inputs), precision)
            weights = weights._replace(params=params)
        outputs, state, intermediates = apply_raw(weights, inputs, key, mode)
        rows = len(jax.tree.leaves(inputs)[0])
        return task.shape_outputs(outputs, rows).astype(np.float32), state, intermediates

    def note_layer(layer: Layer, x: jax.Array, draw: Any) -> jax.Array:
        if layer.rate is not None:
            dropout[layer.path] = layer.rate
        if x.ndim > 2:
            maps[layer.path] = None
        return x

    def note_keywords(call: Any) -> dict[str, Any]:
        keywords.update(inspect.signature(call).parameters)
        return {}

    def trial(key: jax.Array, x: jax.Array) -> tuple[Weights, Any]:
        weights = init(key, x)
        modes = Mode(True, note_layer, note_keywords), Mode()
        return weights, [apply(weights, x, key, mode)[:2] for mode in modes]

    def gradient(weights: Weights, key: jax.Array, x: jax.Array) -> PyTree:
        """It may have been written by hand, and then changes by itself."""
        return jax.grad(lambda p: apply(Weights(p, weights.state), x, key, Mode(True))[0].sum())(
            weights.params
        )

    with explained(
        f"The model fails on {dtype} rows of shape {inputs}. Check that its first layer takes "
        "those: a category takes one input per level, and an embedding needs the `encoding` "
        "sequence."
    ):
        given = keys.abstract_key(), jax.ShapeDtypeStruct((TRIAL_ROWS, *inputs), dtype)
        traced, (shapes, _) = jax.make_jaxpr(trial, return_shape=True)(*given)
        backward = (
            "" if is_built_in(source) else fingerprint(jax.make_jaxpr(gradient)(shapes, *given))
        )
    if not jax.tree.leaves(shapes.params):
        raise InputError("The model has no trainable weights. Give it at least one layer.")

    operations = list(equations(traced.jaxpr))
    per_row = [
        math.prod(shape) // TRIAL_ROWS
        for equation in operations
        for value in equation.outvars
        if (shape := getattr(value.aval, "shape", ()))[:1] == (TRIAL_ROWS,)
    ]
    return Network(
        identity=_identity(source),
        fingerprint=fingerprint(traced, list(by_path(shapes)), dropout, backward),
        inputs=inputs,
        dtype=dtype,
        precision=precision,
        source=source,
        model=Model(init, apply),
        shapes=shapes,
        dropout=dropout,
        maps=tuple(maps),
        keywords=frozenset(keywords),
        activations=sum(per_row) // 3,  # the trial runs the model three times
        products=sum(map(_multiplications, operations)) // (3 * TRIAL_ROWS),
        convolves=any(eq.primitive.name == "conv_general_dilated" for eq in operations),
    )


_remembered = functools.lru_cache(maxsize=64)(_traced)


def is_built_in(source: Any) -> bool:
    """Whether its name and its fields say all that it computes."""
    return type(source) in BUILT_IN.values() and not any(map(callable, fields(source).values()))


def activations_in(intermediates: PyTree) -> dict[str, Any]:
    """By path. What reaches a dropout layer has that layer's. A repeated call adds its number."""
    return {
        re.sub(f"/{RECORDED}(?=(/\\d+)?$)", "", path.removesuffix("/0")): value
        for path, value in by_path(intermediates).items()
    }


def with_fields(source: Any, changes: Mapping[str, Any]) -> Any:
    """A Linen module with some fields changed, as `model.hidden` and its like ask."""
    if not changes:
        return source
    if not isinstance(source, nn.Module):
        raise InputError(
            f"Cannot set {listing(f'model.{name}' for name in changes)}: only Linen modules have "
            "fields. Build an NNX model with the value that you want."
        )
    known = fields(source)
    for name in changes:
        if name not in known:
            raise unknown("setting", f"model.{name}", [f"model.{field}" for field in known])
    hashable: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in changes.items()}
    return source.clone(**hashable)


def fields(source: Any) -> dict[str, Any]:
    """A Linen module's own fields; nothing for other models."""
    if not isinstance(source, nn.Module):
        return {}
    names = [field.name for field in dataclasses.fields(source)]
    return {name: getattr(source, name) for name in names if name not in ("parent", "name")}


def _rounded(tree: PyTree, precision: str) -> PyTree:
    return jax.tree.map(lambda a: a.astype(precision) if a.dtype == jnp.float32 else a, tree)


def _multiplications(equation: Any) -> int:
    if equation.primitive.name not in ("dot_general", "conv_general_dilated"):
        return 0
    kernel, axes = equation.invars[1].aval.shape, equation.params["dimension_numbers"]
    summed = axes[0][1] if equation.primitive.name == "dot_general" else axes.rhs_spec[1:]
    return equation.outvars[0].aval.size * math.prod(kernel[axis] for axis in summed)


def _adapt(source: Any) -> Model:
    if isinstance(source, nn.Module):
        return from_linen(source)
    if not callable(source) or (isinstance(source, type) and issubclass(source, nn.Module)):
        raise InputError(
            f"The model must be a Flax module, such as `fitjax.MLP()`, or a function "
            f"`lambda rngs: MyNNX(rngs)`, not {source!r:.80}."
        )
    from fitjax.models.nnx import from_nnx

    return from_nnx(source)


def _identity(source: Any) -> Hashable:
    try:
        hash(source)
    except TypeError:  # a Linen module with a list among its fields
        return object()
    return source
