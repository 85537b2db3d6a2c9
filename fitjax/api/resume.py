"""Saving a fit or a study while it trains, so that it can go on after an interruption."""

import collections
import contextlib
import dataclasses
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fitjax import hosts
from fitjax.api import storage, waves
from fitjax.data.splits import NO_ROWS
from fitjax.engine import loop
from fitjax.engine.loop import Hooks, Outcome, Snapshot
from fitjax.engine.plan import Plan
from fitjax.engine.population import Population
from fitjax.engine.state import State, Status
from fitjax.errors import InputError

SECONDS_BETWEEN_SAVES = 30
SHARE_OF_TIME = 0.03  # the most that saving may take, so a large state is saved less often


def is_finished(folder: Path, epochs: int) -> bool:
    from fitjax.engine import checkpoint

    trained = [0, *checkpoint.saved_epochs(folder / "checkpoints")][-1]
    if trained > epochs:
        raise InputError(
            f"{folder} holds this run after {trained} epochs, past the {epochs} asked for. "
            "Raise `epochs`, or change `out`."
        )
    if not trained or not (folder / "results.json").exists():
        return False
    finished = epochs == storage.read_record(folder)["recipe"]["epochs"]
    if not finished:  # refuse now, while the results are still in place
        checkpoint.require(folder / "checkpoints" / str(trained), ["training"])
    return finished


@contextlib.contextmanager
def saving_fit(
    folder: Path, columns: list[str], epochs: int, every: int | None, had_ended: bool
) -> Iterator[Hooks]:
    """Hooks that go on from what a fit saved. An epoch's end is a checkpoint, kept by Orbax."""
    from fitjax.engine import checkpoint

    directory, partway = folder / "checkpoints", folder / "members" / "fit.partway.npz"
    with _deferred_signals() as caught, contextlib.ExitStack() as stack:
        # Opened once any damaged checkpoints are out of its sight.
        saver = functools.cache(
            lambda: stack.enter_context(checkpoint.open_checkpoints(directory, every))
        )

        def resume(shapes: State) -> Snapshot | None:
            whole = checkpoint.load_snapshot(directory, shapes)
            if whole and had_ended:  # more epochs overrule a callback or the clock, but no rule
                by_host = (whole.state.status == Status.STOPPED) & ~whole.state.stopper.stopped
                whole.state.status[by_host] = Status.RUNNING
            begun = waves.read_snapshot(partway, shapes)
            is_later = begun and (len(whole.history) if whole else 0) <= len(begun.history) < epochs
            return begun if is_later else whole

        def save(snapshot: Snapshot) -> None:
            if snapshot.step:
                return waves.write_snapshot(partway, snapshot)
            outcome = loop.outcome_of(snapshot, 0, columns, epochs, NO_ROWS)
            return checkpoint.save(saver(), [outcome], snapshot.state)

        def is_kept(epoch: int | None, is_last: bool) -> bool:
            return is_last or bool(every and epoch and epoch % every == 0)

        yield Hooks(resume=resume, after_round=_at_times(save, caught, is_kept), every=every)
    storage.remove(partway)


def train_in(stem: Path | None, population: Population, plan: Plan, hooks: Hooks) -> list[Outcome]:
    """A study's members, less their weights. Files that begin with `stem` keep what is done."""
    done = list[Outcome]()

    def path(kind: str = "") -> Path:
        assert stem is not None
        return stem.with_name(f"{stem.name}-{len(done)}{kind}.npz")

    def keep(outcomes: list[Outcome]) -> None:
        if stem:
            waves.write_outcomes(path(), outcomes)
            storage.remove(path(".partway"))
        done.extend(dataclasses.replace(outcome, weights=None) for outcome in outcomes)  # type: ignore[arg-type]

    while stem and (more := waves.read_outcomes(path())):
        done += more
    hooks.progress(int(population.hyper["epochs"][: len(done)].sum()))
    with saving_wave(
        (lambda: path(".partway")) if stem else None, hooks._replace(after_wave=keep)
    ) as own:
        collections.deque(loop.train(population, plan, own, len(done)), maxlen=0)
    return done


@contextlib.contextmanager
def saving_wave(path: Callable[[], Path] | None, hooks: Hooks) -> Iterator[Hooks]:
    """The hooks, made to go on from the wave that is in a file, and to keep it there."""
    if path is None:
        yield hooks
        return
    with _deferred_signals() as caught:
        yield hooks._replace(
            resume=lambda shapes: waves.read_snapshot(path(), shapes),
            after_round=_at_times(lambda snapshot: waves.write_snapshot(path(), snapshot), caught),
        )


def _at_times(
    save: Callable[[Snapshot], None],
    caught: list[int],
    is_kept: Callable[[int | None, bool], bool] = lambda epoch, is_last: False,
) -> Callable[..., None]:
    """An `after_round` that saves every so often, and that saves and leaves on a signal."""
    due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def after_round(epoch: int | None, is_last: bool, take: Callable[[], Snapshot]) -> None:
        nonlocal due
        started = time.monotonic()
        is_due, number = hosts.gathered([started > due, max(caught, default=0)]).max(axis=0)
        if is_due or number or is_kept(epoch, is_last):
            save(take())
            took = time.monotonic() - started
            due = time.monotonic() + max(SECONDS_BETWEEN_SAVES, took / SHARE_OF_TIME)
        if number:
            caught.append(int(number))  # it may have been sent to another host
            raise _Interrupted

    return after_round


class _Interrupted(Exception):
    pass


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold back Ctrl-C or SIGTERM until the block has saved and left, then deliver it."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    usual = {n: handler for n, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def hold(number: int, _: Any) -> None:
        if signal.SIGINT in caught:  # asked twice. A scheduler may repeat its SIGTERM by itself.
            raise KeyboardInterrupt
        caught.append(number)

    for number in usual:
        signal.signal(number, hold)
    try:
        with contextlib.suppress(_Interrupted):
            yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
        raise KeyboardInterrupt  # the user's own handler returned, but training cannot go on
