"""Saving a fit while it trains, so that it can go on after an interruption."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fitjax.api import storage
from fitjax.data.splits import NO_ROWS
from fitjax.engine import checkpoint, loop
from fitjax.engine.loop import Hooks, Snapshot
from fitjax.errors import InputError

SECONDS_BETWEEN_SAVES = 30


def is_finished(folder: Path, epochs: int) -> bool:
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
def saving(directory: Path, columns: list[str], epochs: int, every: int | None) -> Iterator[Hooks]:
    """Hooks that resume from the last checkpoint, and save at times, at the end or on a signal."""
    with _deferred_signals() as caught, checkpoint.open_checkpoints(directory, every) as saver:
        last_save = time.monotonic()

        def after_round(epoch: int, is_last: bool, take: Callable[[], Snapshot]) -> None:
            nonlocal last_save
            is_due = time.monotonic() - last_save > SECONDS_BETWEEN_SAVES
            interrupted = bool(caught)
            if is_last or is_due or interrupted or (every and epoch % every == 0):
                snapshot = take()
                outcome = loop.outcome_of(snapshot, 0, columns, epochs, NO_ROWS)
                checkpoint.save(saver, [outcome], snapshot.state)
                last_save = time.monotonic()
            if interrupted:
                raise _Interrupted

        yield Hooks(
            resume=lambda blank: checkpoint.load_snapshot(directory, blank),
            after_round=after_round,
            every=every,
        )


class _Interrupted(Exception):
    pass


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold back the first Ctrl-C or SIGTERM until the block has saved and left, then deliver it."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    usual = {n: handler for n, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def hold(number: int, _: Any) -> None:
        caught.append(number)
        restore()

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
