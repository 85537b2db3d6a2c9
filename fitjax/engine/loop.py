"""The host loop: calls the compiled program, drops stopped members, and gathers the results."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from fitjax.engine.placed import Placed
from fitjax.engine.plan import Hardware, Plan, make_plan
from fitjax.engine.population import Population, take
from fitjax.engine.state import Member, State, Status
from fitjax.models.model import Weights

REPACK_SHARE = 0.75  # stopped members are dropped once the rest fit this share of the passes


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How one member ended.

    Attributes:
        status: `completed`, `stopped`, `diverged`, `interrupted` or `pruned`.
        best_epoch: The epoch of `weights`.
        history: A value for each epoch that it ran, by column.
        outputs: Of `weights`, on the scored rows.
        weights: The best ones, or the last without early stopping. Studies let go of them.
    """

    status: str
    best_epoch: int
    history: dict[str, np.ndarray]
    outputs: np.ndarray
    weights: Weights = None  # type: ignore[assignment]

    @property
    def epochs(self) -> int:
        return len(self.history.get("train_loss", ()))


class Snapshot(NamedTuple):
    """A wave of members between two epochs, on the host."""

    state: State
    history: np.ndarray  # (epochs, members, columns)


class Hooks(NamedTuple):
    """How a caller follows training.

    Attributes:
        progress: Told how many of the members' epochs were just finished or skipped.
        resume: Given the shapes of a wave's state, returns a snapshot to go on from, if any.
        after_round: Given the epoch, whether it is the last, and a way to take a snapshot.
        every: Rounds end at each multiple of this many epochs.
        prune: Given a wave's jobs, and their history as (members, epochs), says which to give up.
    """

    progress: Callable[[int], None] = lambda epochs: None
    resume: Callable[[State], Snapshot | None] = lambda shapes: None
    after_round: Callable[[int, bool, Callable[[], Snapshot]], None] = lambda *_: None
    every: int | None = None
    prune: Callable[[np.ndarray, dict[str, np.ndarray]], np.ndarray] | None = None


def plan_for(population: Population, hardware: Hardware, members: int | None = None) -> Plan:
    """Populations that are planned for one number of `members` can share a program."""
    thins_out = bool({"patience", "stop_rule"} & population.hyper.keys()) or members is not None
    return make_plan(population, members or len(population.jobs), hardware, thins_out)


def train(population: Population, plan: Plan, hooks: Hooks) -> Iterator[Outcome]:
    """Train every member, a wave at a time, and yield their outcomes in order."""
    placed = Placed(population, plan)
    with ThreadPoolExecutor(plan.threads, "fitjax-pass") as pool:
        for first in range(0, len(population.jobs), plan.members_per_wave):
            members = population.members(slice(first, first + plan.members_per_wave))
            jobs = np.array(population.jobs[first : first + plan.members_per_wave])
            ended = _train_wave(placed, members, jobs, pool, hooks)
            outputs = placed.score(members, ended.state)
            for i, count in enumerate(members.share.counts.scored):
                scored = next(outputs)[:count]
                yield outcome_of(ended, i, placed.columns, members.hyper["epochs"][i], scored)


def outcome_of(
    snapshot: Snapshot, member: int, columns: list[str], epochs: int, outputs: np.ndarray
) -> Outcome:
    state = snapshot.state
    ran, status = int(state.epoch[member]), Status(state.status[member])
    if_running = "completed" if ran >= epochs else "interrupted"
    return Outcome(
        status=if_running if status == Status.RUNNING else status.name.lower(),
        best_epoch=int(state.best_epoch[member]),
        history=dict(zip(columns, snapshot.history[:ran, member].T, strict=True)),
        outputs=outputs,
        weights=take(state.best, member),
    )


def _train_wave(
    placed: Placed, members: Member, jobs: np.ndarray, pool: ThreadPoolExecutor, hooks: Hooks
) -> Snapshot:
    plan, size, limit = placed.plan, len(members.seed), members.hyper["epochs"]

    def no_history(epochs: int) -> np.ndarray:
        return np.full((epochs, size, len(placed.columns)), np.nan, np.float32)

    blank = jax.tree.map(lambda a: np.zeros((size, *a.shape[1:]), a.dtype), placed.program.state)
    resumed = hooks.resume(blank)
    state, past = resumed or Snapshot(blank, no_history(0))
    history, epoch, live = [past], len(past), state.is_training(members.hyper)
    passes = list(placed.pack(members, state if resumed else None, np.flatnonzero(live)))

    ended = np.full(size, Status.RUNNING, np.int8)  # by the host, so they must leave the devices
    placed.wait_until_compiled()
    budget, started = members.hyper.get("time_budget", np.inf), time.monotonic()

    def epochs_left() -> int:
        return int(((limit - epoch) * live).sum())

    def snapshot() -> Snapshot:
        for this in passes:
            newer = jax.tree.leaves(jax.device_get(this.state))
            for leaf, new in zip(jax.tree.leaves(state), newer, strict=True):
                leaf[this.places] = new
        np.copyto(state.status, ended, where=ended != Status.RUNNING)
        return Snapshot(state, np.concatenate(history))

    def end(these: np.ndarray, status: Status) -> None:
        ended[live & these], live[these] = status, False

    hooks.progress(int(limit.sum()) - epochs_left())
    while left := epochs_left():
        epochs = min(plan.epochs_per_round, int(limit[live].max()) - epoch)
        if hooks.every:
            epochs = min(epochs, hooks.every - epoch % hooks.every)
        history.append(no_history(epochs))
        epoch += epochs
        results = pool.map(functools.partial(placed.run, epochs=epochs), passes)
        for i, (this, rows, status) in enumerate(results):
            passes[i], history[-1][:, this.places] = this, rows
            live[this.places] = (status == Status.RUNNING) & (epoch < limit[this.places])
        end(np.broadcast_to(time.monotonic() - started > budget, size), Status.STOPPED)
        if hooks.prune:
            columns = zip(placed.columns, np.concatenate(history).T, strict=True)
            end(hooks.prune(jobs, dict(columns)), Status.PRUNED)
        hooks.progress(left - epochs_left())
        hooks.after_round(epoch, not live.any(), snapshot)
        # Passes keep their width, so dropping members compiles nothing.
        fits = math.ceil(live.sum() / plan.members_per_pass) <= REPACK_SHARE * len(passes)
        if live.any() and (fits or any(ended[this.places].any() for this in passes)):
            passes = list(placed.pack(members, snapshot().state, np.flatnonzero(live)))
    return snapshot()
