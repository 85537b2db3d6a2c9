"""A population on the devices: its data, resident or streamed, and the calls on a pass."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fitjax.engine.evaluate import history_columns
from fitjax.engine.plan import PREFETCHED, Plan
from fitjax.engine.population import Population, take
from fitjax.engine.program import compile_program
from fitjax.engine.sharding import fetch, put, read
from fitjax.engine.state import Member, State
from fitjax.paths import PyTree


class Pass(NamedTuple):
    """The members of one call, on the devices. The last is repeated to fill the width."""

    places: np.ndarray  # within the wave
    members: Member
    state: State


class Placed:
    def __init__(self, population: Population, plan: Plan) -> None:
        self.plan, self.columns = plan, history_columns(population.spec)
        self.program = compile_program(population, plan)  # it compiles while the data is read
        self.on_host = population.shared
        numbers = None if plan.streams else self.on_host.inputs.numbers[:]
        self.shared, self.given = put(
            (self.on_host.with_numbers(numbers), population.given), plan.devices.along()
        )
        self.steps_per_epoch = plan.calls_per_epoch * plan.steps_per_call
        self._number = functools.cache(lambda step: put(np.int32(step), plan.devices.along()))

    def bytes_needed(self) -> int:
        """By the step, on each device."""
        sizes = self.program.advance.result().memory_analysis()
        return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes if sizes else 0

    def wait_until_compiled(self) -> None:
        self.program.advance.result(), self.program.end_epoch.result()

    def pack(self, members: Member, state: State | None, places: np.ndarray) -> Iterator[Pass]:
        """Put the members at `places` into passes, with this state or else their first."""
        width = self.plan.members_per_pass
        for first in range(0, len(places), width):
            these = places[np.arange(first, first + width).clip(max=len(places) - 1)]
            placed = self._place(take(members, these))
            if state is None:
                yield Pass(these, placed, self.program.start.result()(placed, self.given))
            else:
                yield Pass(these, placed, self._place(take(state, these)))

    def advance(self, this: Pass, first: int, last: int) -> Pass:
        """Take the current epoch's steps from `first`, in whole calls, until `last` is reached."""
        advance, state = self.program.advance.result(), this.state
        starts = range(first, last, self.plan.steps_per_call)
        for start, fed in zip(starts, self._steps(this, starts), strict=False):
            if self.plan.streams:  # else the host would run ahead, with every batch in memory
                state.epoch.block_until_ready()
            state = advance(state, this.members, self.shared, self._number(start), fed)
        return this._replace(state=state)

    def run(self, this: Pass, epochs: int, first: int) -> tuple[Pass, np.ndarray, np.ndarray]:
        """Finish some epochs, the first from step `first`. Also returns history and statuses."""
        end_epoch, members, rows = self.program.end_epoch.result(), this.members, []
        for epoch in range(epochs):
            state = self.advance(this, 0 if epoch else first, self.steps_per_epoch).state
            outputs = None
            if self.plan.measures_apart:
                outputs = self._place_rows(
                    self._outputs(state.measured, members, ("sample", "validation"))
                )
            state, row = end_epoch(state, members, self.shared, outputs)
            this = this._replace(state=state)
            rows.append(row)
        rows, status = fetch((rows, this.state.status))
        return this, np.stack(rows), status

    def score(self, members: Member, state: State) -> Iterator[np.ndarray]:
        """Each member's outputs on its scored rows, with their padding."""
        if not members.share.counts.scored.any():
            yield from np.empty((len(members.seed), 0))
            return
        for _, placed, ended in self.pack(members, state, np.arange(len(members.seed))):
            if self.plan.measures_apart:
                yield from self._outputs(ended.best, placed, ("scored",))
            else:
                yield from fetch(self.program.score.result()(ended, placed, self.shared))

    def _steps(self, this: Pass, starts: range) -> Iterator[Any]:
        """What the calls that start at these steps are fed."""
        if not self.plan.streams:
            return itertools.repeat(None)
        rows = fetch(self.program.order.result()(this.state, this.members, self.shared))
        steps = np.arange(self.plan.steps_per_call)
        return self._fed([rows.take(start + steps, axis=1, mode="clip") for start in starts])

    def _outputs(self, weights: PyTree, members: Member, sets: Sequence[str]) -> np.ndarray:
        """On these sets of rows laid end to end, with a call for each block."""
        share, forward = members.share, self.program.forward.result()
        place, counts = fetch((share.place, share.counts))
        each = [getattr(self.on_host.rows, name)[place] for name in sets]
        used = [
            np.arange(r.shape[1]) < getattr(counts, n).max()
            for r, n in zip(each, sets, strict=True)
        ]
        rows, at = np.hstack(each), np.flatnonzero(np.concatenate(used))
        padded = np.pad(rows[:, at], ((0, 0), (0, -len(at) % self.plan.block)), "edge")
        blocks, found = np.split(padded, padded.shape[1] // self.plan.block, axis=1), list[Any]()
        for block, fed in zip(blocks, self._fed(blocks), strict=False):
            if self.plan.streams:
                jax.block_until_ready(found[-1:])
            found.append(forward(weights, members, self.shared, self._place_rows(block), fed))
        outputs = np.zeros((*rows.shape, *found[0].shape[2:]), np.float32)
        outputs[:, at] = np.concatenate(fetch(found), axis=1)[:, : len(at)]
        return outputs

    def _fed(self, requests: Sequence[np.ndarray]) -> Iterator[Any]:
        """The numbers of each array of rows, read ahead of their turn, if they are not resident."""
        if not self.plan.streams:
            yield from itertools.repeat(None)
        import grain

        numbers = self.on_host.inputs.numbers

        def own_share(rows: np.ndarray) -> jax.Array:
            shape = (*rows.shape, *numbers.shape[1:])
            sharding = self.plan.devices.by_row(rows.shape)
            return read(lambda index: numbers[rows[index[: rows.ndim]]], shape, sharding)

        reads = grain.MapDataset.source(requests).map(own_share)
        options = grain.ReadOptions(num_threads=PREFETCHED, prefetch_buffer_size=PREFETCHED)
        with contextlib.closing(iter(reads.to_iter_dataset(options))) as batches:
            yield from batches

    def _place(self, tree: PyTree) -> PyTree:
        return put(tree, self.plan.devices.by_member(tree))

    def _place_rows(self, array: np.ndarray) -> jax.Array:
        return put(array, self.plan.devices.by_row(array.shape[:2]))
