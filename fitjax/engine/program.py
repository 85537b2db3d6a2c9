"""The one place where functions of a member meet `vmap`, `jit` and the mesh."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fitjax.collector import collector_paused
from fitjax.data.layout import Encoded, Scaler
from fitjax.engine import evaluate, step
from fitjax.engine.plan import Plan
from fitjax.engine.population import Population
from fitjax.engine.state import Batch, State
from fitjax.engine.step import Spec
from fitjax.models.model import Weights
from fitjax.models.network import Network
from fitjax.paths import PyTree

SMALL_NETWORK = 100_000  # weights
PREDICTION_BYTES = 6e7
_guards = itertools.count()


class Program(NamedTuple):
    """The compiled functions of one pass of members, and the shapes of their state."""

    state: State
    start: Future[Any]  # (members, given weights) -> state
    advance: Future[Any]  # (state, members, shared, first step) -> state
    end_epoch: Future[Any]  # (state, members, shared) -> state, history rows
    score: Future[Any] | None  # (state, members, shared) -> outputs


def by_member(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("member"))


def everywhere(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def compile_program(population: Population, plan: Plan) -> Program:
    """Trace a population's program and start compiling it, unless that was done before."""
    one_pass = population.members(np.zeros(plan.members_per_pass, int))
    arguments = (
        _abstract(one_pass, by_member(plan.mesh)),
        *_abstract((population.shared, population.given), everywhere(plan.mesh)),
    )
    shapes, structure = jax.tree.flatten(arguments)
    spec, scores = population.spec, bool(population.shares.counts.scored.any())
    return _compile(
        spec, plan.mesh, plan.steps_per_call, plan.block, scores, structure, tuple(shapes)
    )


@functools.lru_cache(maxsize=32)
@collector_paused()
def _compile(
    spec: Spec, mesh: Mesh, steps: int, block: int, scores: bool, structure: Any, shapes: Any
) -> Program:
    members, shared, given = jax.tree.unflatten(structure, shapes)
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    # Each function compiles in the background while the next is traced.
    compiler = ThreadPoolExecutor(thread_name_prefix="fitjax-compile")

    def lower(name: str, function: Any, axes: tuple[Any, ...], *args: Any, donate: Any = ()) -> Any:
        def population(*args: Any) -> Any:
            axis = "member" if mesh.shape["data"] > 1 else None
            return jax.vmap(function, axes, spmd_axis_name=axis)(*args)

        population.__name__ = name
        jitted = jax.jit(population, out_shardings=by_member(mesh), donate_argnums=donate)
        # GPUs otherwise multiply float32 with ten bits, and members would drift by device.
        with jax.default_matmul_precision("highest"):
            return jitted.lower(*args)

    def compiled(lowered: Any, **cpu_options: Any) -> Future[Any]:
        return compiler.submit(
            lowered.compile, _options(spec.network) | (cpu_options if on_cpu else {})
        )

    def place(batch: Batch) -> Batch:
        if mesh.shape["data"] == 1:
            return batch
        return jax.lax.with_sharding_constraint(batch, NamedSharding(mesh, PartitionSpec("data")))

    lowered = lower("start", functools.partial(step.start, spec), (0, None), members, given)
    start = compiled(lowered, xla_backend_optimization_level=0)  # it runs only once
    state = _abstract(lowered.out_info, by_member(mesh))
    args, axes = (state, members, shared), (0, 0, None)

    advance = functools.partial(step.advance, _traced_once(spec), steps, place)
    first = jax.ShapeDtypeStruct((), np.int32, sharding=everywhere(mesh))
    end_epoch = functools.partial(evaluate.end_epoch, spec, block)
    score = functools.partial(evaluate.score, spec, block)
    program = Program(
        state=state,
        start=start,
        advance=compiled(lower("advance", advance, (*axes, None), *args, first, donate=0)),
        end_epoch=compiled(lower("end_epoch", end_epoch, axes, *args, donate=0)),
        score=compiled(lower("score", score, axes, *args)) if scores else None,
    )
    compiler.shutdown(wait=False)
    return program


def _options(network: Network) -> dict[str, Any]:
    if jax.default_backend() == "cpu":
        # By default sums and elementwise work go to a library too. For small arrays XLA's own
        # fused loops are several times faster.
        return {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    if jax.default_backend() == "gpu" and network.size < SMALL_NETWORK:
        # Tuning Triton's products takes longer than such a network trains.
        return {"xla_gpu_enable_triton_gemm": False}
    return {}


def _traced_once(spec: Spec) -> Spec:
    """Fail if the step is traced twice, as `scan` silently does when a carried type changes."""

    def gradient(*args: Any) -> Any:
        return spec.method.gradient(*args)

    gradient.__name__ = f"step_{next(_guards)}"  # chex counts by name, and each program has its own
    guarded: Callable[..., Any] = chex.assert_max_traces(gradient, n=1)
    return dataclasses.replace(spec, method=spec.method._replace(gradient=guarded))


def _abstract(tree: PyTree, sharding: NamedSharding) -> PyTree:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), tree)


def predict(network: Network, weights: Weights, scaler: Scaler, rows: Encoded) -> np.ndarray:
    """One model's outputs for any number of rows, in blocks whose lengths are powers of two."""
    count = len(rows.numbers)
    most = max(1, int(PREDICTION_BYTES / (4 * network.activations + 4)))
    block = min(1 << max(count - 1, 63).bit_length(), 1 << most.bit_length() - 1)
    outputs = []
    with jax.default_matmul_precision("highest"):
        for first in range(0, count, block):
            these = rows.take(np.arange(first, first + block).clip(max=count - 1))
            outputs.append(_predictor(network)(weights, scaler, these))
    return np.concatenate(jax.device_get(outputs))[:count]


@functools.lru_cache(maxsize=32)
def _predictor(network: Network) -> Any:
    return jax.jit(functools.partial(evaluate.predict, network), compiler_options=_options(network))
