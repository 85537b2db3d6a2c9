"""A population on the devices: its data, resident or streamed, and the calls on a pass."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fitjax.engine.evaluate import history_columns
from fitjax.engine.plan import PREFETCHED, Plan
from fitjax.engine.population import Population, take
from fitjax.engine.program import by_member, compile_program, everywhere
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
        first_steps = [np.int32(i * plan.steps_per_call) for i in range(plan.calls_per_epoch)]
        self.shared, self.given, self.first_steps = jax.device_put(
            (self.on_host.with_numbers(numbers), population.given, first_steps),
            everywhere(plan.mesh),
        )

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

    def run(self, this: Pass, epochs: int) -> tuple[Pass, np.ndarray, np.ndarray]:
        """Train a pass for some epochs. Also returns their history, and each member's status."""
        advance, end_epoch = self.program.advance.result(), self.program.end_epoch.result()
        state, members, rows = this.state, this.members, []
        for _ in range(epochs):
            for first, fed in zip(self.first_steps, self._steps(state, members), strict=False):
                if self.plan.streams:  # else the host would run ahead, with every batch in memory
                    state.epoch.block_until_ready()
                state = advance(state, members, self.shared, first, fed)
            outputs = None
            if self.plan.measures_apart:
                weights = self.program.measured_weights.result()(state, members)
                outputs = self._outputs(weights, members, ("sample", "validation"))
            state, row = end_epoch(state, members, self.shared, outputs)
            rows.append(row)
        rows, status = jax.device_get((rows, state.status))
        return this._replace(state=state), np.stack(rows), status

    def score(self, members: Member, state: State) -> Iterator[np.ndarray]:
        """Each member's outputs on its scored rows, with their padding."""
        if not members.share.counts.scored.any():
            yield from np.empty((len(members.seed), 0))
            return
        for _, placed, ended in self.pack(members, state, np.arange(len(members.seed))):
            if self.plan.measures_apart:
                yield from np.asarray(self._outputs(ended.best, placed, ("scored",)))
            else:
                yield from np.asarray(self.program.score.result()(ended, placed, self.shared))

    def _steps(self, state: State, members: Member) -> Iterator[Any]:
        """What each call of an epoch is fed."""
        if not self.plan.streams:
            return itertools.repeat(None)
        rows = np.asarray(self.program.order.result()(state, members, self.shared))
        return self._fed(np.split(rows, self.plan.calls_per_epoch, axis=1))

    def _outputs(self, weights: PyTree, members: Member, sets: Sequence[str]) -> jax.Array:
        """On these sets of rows laid end to end, with a call for each block."""
        share, forward = members.share, self.program.forward.result()
        place, counts = jax.device_get((share.place, share.counts))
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
            found.append(forward(weights, members, self.shared, self._place(block), fed))
        outputs = np.zeros((*rows.shape, *found[0].shape[2:]), np.float32)
        outputs[:, at] = np.concatenate(jax.device_get(found), axis=1)[:, : len(at)]
        return self._place(outputs)

    def _fed(self, requests: Sequence[np.ndarray]) -> Iterator[Any]:
        """The numbers of each array of rows, read ahead of their turn, if they are not resident."""
        if not self.plan.streams:
            yield from itertools.repeat(None)
        import grain

        numbers = self.on_host.inputs.numbers
        reads = grain.MapDataset.source(requests).map(lambda rows: self._place(numbers[rows]))
        options = grain.ReadOptions(num_threads=PREFETCHED, prefetch_buffer_size=PREFETCHED)
        with contextlib.closing(iter(reads.to_iter_dataset(options))) as batches:
            yield from batches

    def _place(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, by_member(self.plan.mesh))
