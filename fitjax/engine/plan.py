"""How a population is spread over devices, threads and calls.

A plan follows from the model, the sizes and the hardware, never from the clock. It decides how
fast members train, and has no say in what they learn.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

from fitjax import machine
from fitjax.config import COUNT
from fitjax.engine.population import Population
from fitjax.engine.state import Rows, bucket
from fitjax.errors import InputError

COPIES_OF_WEIGHTS = 5  # the weights, the best ones, the gradient and two moments
CPU_PASS_BYTES = 8e6  # a pass that stays in the cache runs faster than a wider one
CPU_WAVE_BYTES = 2.5e8
CPU_BLOCK_BYTES = 4e6
MOST_STEPS_PER_CALL, MOST_LONG_STEPS = 1024, 16
CALL_COST = 0.3  # in long steps: a call gets fresh memory for its work, page by page
MOST_EPOCHS_PER_ROUND = 10
# Rough speeds. They only have to tell a microsecond from a millisecond.
FLOPS = {"cpu": 2e10, "accelerator": 1e13}
ROUND_SECONDS, THREAD_SECONDS, DATA_AXIS_SECONDS = 0.25, 2e-4, 1e-3
SHORT_PASS_SECONDS = LONG_STEP_SECONDS = 5e-3
ALWAYS_RESIDENT = 2**26  # bytes
PREFETCHED = 2  # calls' worth of streamed rows
CALLS_IN_MEMORY = 16  # those, and the copies that reading, converting and placing them make
MOST_CALL_BYTES = 2**25


class Hardware(NamedTuple):
    """What the user says of it. None leaves the choice to the plan."""

    mesh: tuple[int, int] | None = None
    memory: float | None = None  # bytes that the data may take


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
        measures_apart: Whether each such block is a call of its own.
        streams: Whether the rows' numbers stay on the host or its disk, and are fed to each call.
    """

    mesh: Mesh
    members_per_pass: int
    members_per_wave: int
    threads: int
    steps_per_call: int
    calls_per_epoch: int
    epochs_per_round: int
    block: int
    measures_apart: bool
    streams: bool


def make_plan(population: Population, members: int, hardware: Hardware, thins_out: bool) -> Plan:
    """Plan for this many `members`.

    A population `thins_out` if some of its members are likely to end long before others.
    """
    spec, numbers = population.spec, population.shared.inputs.numbers
    network, size, device = spec.network, spec.batches.size, jax.devices()[0]
    rows = Rows(*(indices.shape[1] for indices in population.shared.rows))
    on_cpu = device.platform == "cpu"
    steps = -(-rows.train // size)
    flops = 6 * size * (max(network.size, network.products) + network.activations)
    step_seconds = flops / FLOPS["cpu" if on_cpu else "accelerator"]
    mesh = make_mesh(hardware.mesh or _mesh_shape(members, step_seconds))
    shards = mesh.shape["member"]

    state_bytes = 4 * COPIES_OF_WEIGHTS * network.size
    row_bytes = 4 * (network.activations + math.prod(network.inputs))
    sorts = any(metric.name == "roc_auc" for metric in spec.metrics)
    measured_values = (rows.sample + rows.validation) * (spec.task.outputs + 3)
    measure_bytes = 4 * measured_values * (25 if sorts else 2)
    piece = size // spec.batches.pieces
    member_bytes = state_bytes + piece * row_bytes
    if on_cpu:
        pass_bytes, wave_bytes, block_bytes = CPU_PASS_BYTES, CPU_WAVE_BYTES, CPU_BLOCK_BYTES
    else:
        pass_bytes = wave_bytes = block_bytes = _device_memory() / 4
    fed_row = math.prod(numbers.shape[1:]) * numbers.dtype.itemsize
    memory = hardware.memory or _memory_for(len(numbers) * fed_row)
    streams = len(numbers) * fed_row > memory

    # XLA runs a small network on one core, so each core gets passes of its own. Programs on
    # several devices must be launched in one order, and so from one thread.
    threads = 1
    if on_cpu and mesh.size == 1:
        worthwhile = int(members * steps * (step_seconds + 1e-6) / THREAD_SECONDS)
        threads = max(1, min(machine.cores(), members, worthwhile))
    # Batching convolutions over members gains nothing, and on a CPU loses much.
    widest = shards * (
        1
        if network.convolves
        else max(1, int(min(pass_bytes / member_bytes, wave_bytes / measure_bytes)))
    )
    if thins_out and on_cpu:  # only whole passes can be dropped, so they are kept short
        widest = min(widest, shards * math.ceil(SHORT_PASS_SECONDS / (steps * step_seconds)))
    fed_rows = math.inf  # in one call
    if streams:
        fed_rows = min(memory / CALLS_IN_MEMORY / threads, MOST_CALL_BYTES) / fed_row
        widest = min(widest, shards * max(1, int(fed_rows / size / shards)))
    passes = _round_up(-(-members // widest), threads)
    width = _round_up(-(-members // passes), shards)
    wave_passes = _round_up(max(1, int(shards * wave_bytes / (width * state_bytes))), threads)

    is_long = step_seconds > LONG_STEP_SECONDS
    most_steps = max(int(min(fed_rows / width / size, MOST_STEPS_PER_CALL)), 1)
    if network.shuns_loops or is_long:
        steps = -(-int(population.shares.counts.train.max()) // size)
        most_steps = 1 if network.shuns_loops else _long_steps_per_call(steps, most_steps)
    calls = -(-steps // most_steps)
    epoch_seconds = steps * step_seconds * min(members, width * wave_passes) / threads / mesh.size

    measures_apart = streams or network.convolves or is_long
    block = max(int(min(block_bytes * shards / row_bytes, fed_rows) / width), piece)
    if measures_apart:  # tuning a convolution for a new shape takes seconds
        block = piece if network.convolves else min(block, rows.sample + rows.validation)
    return Plan(
        mesh=mesh,
        members_per_pass=width,
        members_per_wave=width * wave_passes,
        threads=threads,
        steps_per_call=bucket(-(-steps // calls)),
        calls_per_epoch=calls,
        epochs_per_round=int(np.clip(ROUND_SECONDS / epoch_seconds, 1, MOST_EPOCHS_PER_ROUND)),
        block=block,
        measures_apart=measures_apart,
        streams=streams,
    )


def _long_steps_per_call(steps: int, most: int) -> int:
    """The cheapest, given that a call's steps past the epoch's end cost as much as any."""
    lengths = range(1, min(most, MOST_LONG_STEPS) + 1)
    return min(lengths, key=lambda length: -(-steps // length) * (length + CALL_COST))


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


def _memory_for(data_bytes: int) -> float:
    """A quarter of the host's memory or of the device's, since placing the data copies it."""
    if data_bytes <= ALWAYS_RESIDENT:
        return math.inf
    return (
        min(machine.memory(), math.inf if jax.default_backend() == "cpu" else _device_memory()) / 4
    )


def _device_memory() -> float:
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 8e9)
