"""How a population is spread over devices, threads and calls.

A plan follows from the model, the sizes and the hardware, never from the clock. It decides how
fast members train, and has no say in what they learn.
"""

import dataclasses
import math
import os

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

from fitjax.config import COUNT
from fitjax.engine.state import Rows, bucket
from fitjax.engine.step import Spec
from fitjax.errors import InputError

COPIES_OF_WEIGHTS = 5  # the weights, the best ones, the gradient and two moments
CPU_PASS_BYTES = 8e6  # a pass that stays in the cache runs faster than a wider one
CPU_WAVE_BYTES = 2.5e8
CPU_BLOCK_BYTES = 4e6
MOST_STEPS_PER_CALL = 1024
MOST_EPOCHS_PER_ROUND = 10
# Rough speeds. They only have to tell a microsecond from a millisecond.
FLOPS = {"cpu": 2e10, "accelerator": 1e13}
ROUND_SECONDS, THREAD_SECONDS, DATA_AXIS_SECONDS = 0.25, 2e-4, 1e-3
SHORT_PASS_SECONDS = 5e-3


@dataclasses.dataclass(frozen=True)
class Plan:
    """The sizes into which a population's work is cut.

    Attributes:
        mesh: The devices, on the axes `member` and `data`.
        members_per_pass: How many members one call of the program trains.
        members_per_wave: How many are in memory at once.
        threads: How many passes run side by side.
        steps_per_call: The length of the scan.
        calls_per_epoch: How many of those cover the longest epoch.
        epochs_per_round: Epochs between two looks by the host.
        block: Rows per forward pass when measuring.
    """

    mesh: Mesh
    members_per_pass: int
    members_per_wave: int
    threads: int
    steps_per_call: int
    calls_per_epoch: int
    epochs_per_round: int
    block: int


def make_plan(
    spec: Spec, members: int, rows: Rows, mesh_shape: tuple[int, int] | None, thins_out: bool
) -> Plan:
    """Plan for `members`, given the most rows that any has in each set.

    A population `thins_out` if some of its members are likely to end long before others.
    """
    network, device = spec.network, jax.devices()[0]
    on_cpu = device.platform == "cpu"
    steps = -(-rows.train // spec.batch_size)
    flops = (
        6 * spec.batch_size * (network.size + network.activations * (50 * network.convolves + 1))
    )
    step_seconds = flops / FLOPS["cpu" if on_cpu else "accelerator"]
    mesh = make_mesh(mesh_shape or _mesh_shape(members, step_seconds))
    shards = mesh.shape["member"]

    state_bytes = 4 * COPIES_OF_WEIGHTS * network.size
    row_bytes = 4 * (network.activations + math.prod(network.inputs))
    sorts = any(metric.name == "roc_auc" for metric in spec.metrics)
    measured_values = (rows.sample + rows.validation) * (spec.task.outputs + 3)
    measure_bytes = 4 * measured_values * (25 if sorts else 2)
    member_bytes = state_bytes + spec.batch_size * row_bytes
    if on_cpu:
        pass_bytes, wave_bytes, block_bytes = CPU_PASS_BYTES, CPU_WAVE_BYTES, CPU_BLOCK_BYTES
    else:
        pass_bytes = wave_bytes = block_bytes = (device.memory_stats() or {}).get(
            "bytes_limit", 8e9
        ) / 4

    # XLA runs a small network on one core, so each core gets passes of its own. Programs on
    # several devices must be launched in one order, and so from one thread.
    threads = 1
    if on_cpu and mesh.size == 1:
        worthwhile = int(members * steps * (step_seconds + 1e-6) / THREAD_SECONDS)
        threads = max(1, min(_cores(), members, worthwhile))
    # Batching convolutions over members gains nothing, and on a CPU loses much.
    widest = shards * (
        1
        if network.convolves
        else max(1, int(min(pass_bytes / member_bytes, wave_bytes / measure_bytes)))
    )
    if thins_out and on_cpu:  # only whole passes can be dropped, so they are kept short
        widest = min(widest, shards * math.ceil(SHORT_PASS_SECONDS / (steps * step_seconds)))
    passes = _round_up(-(-members // widest), threads)
    width = _round_up(-(-members // passes), shards)
    wave_passes = _round_up(max(1, int(shards * wave_bytes / (width * state_bytes))), threads)

    # On a CPU, the gradient of a convolution is some forty times slower inside a loop.
    calls = steps if on_cpu and network.convolves else -(-steps // MOST_STEPS_PER_CALL)
    epoch_seconds = steps * step_seconds * min(members, width * wave_passes) / threads / mesh.size
    block = int(block_bytes * shards / (width * row_bytes))
    return Plan(
        mesh=mesh,
        members_per_pass=width,
        members_per_wave=width * wave_passes,
        threads=threads,
        steps_per_call=bucket(-(-steps // calls)),
        calls_per_epoch=calls,
        epochs_per_round=int(np.clip(ROUND_SECONDS / epoch_seconds, 1, MOST_EPOCHS_PER_ROUND)),
        block=max(block, spec.batch_size),
    )


def make_mesh(shape: tuple[int, int]) -> Mesh:
    devices = jax.devices()
    if (
        np.shape(shape) != (2,)
        or not all(map(COUNT.test, shape))
        or math.prod(shape) > len(devices)
    ):
        raise InputError(
            f"`mesh` must be two counts, for members and for data, whose product is at most the "
            f"{len(devices)} device(s) here, not {shape!r}."
        )
    grid = np.array(devices[: math.prod(shape)]).reshape(shape)
    return Mesh(grid, ("member", "data"), axis_types=(AxisType.Auto, AxisType.Auto))


def _mesh_shape(members: int, step_seconds: float) -> tuple[int, int]:
    """Members first, as they need no communication. Then batches, if a step outlasts its sums."""
    devices = jax.device_count()
    for_members = min(members, devices)
    return for_members, devices // for_members if step_seconds > DATA_AXIS_SECONDS else 1


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
