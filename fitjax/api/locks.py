"""One writer for a folder, and no lock left stuck by a run that was killed."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from fitjax import files
from fitjax.errors import InputError, TrainingError, reason_of

RENEW_SECONDS, MISSED_RENEWALS = 5.0, 4


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and hold it."""
    lock = _lease if files.is_in_bucket(folder) else _file_lock
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(lock(folder))
        except TimeoutError as error:
            raise InputError(
                f"Another run is writing to {folder}. Wait, or change `out`."
            ) from error
        except (OSError, ValueError) as error:  # TensorStore raises the latter
            reason = reason_of(error)[:200]
            raise InputError(f"Cannot write to {folder}: {reason}. Change `out`.") from error
        yield


def _file_lock(folder: Path) -> contextlib.AbstractContextManager[object]:
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / ".lock", timeout=0)


@contextlib.contextmanager
def _lease(folder: Path) -> Iterator[None]:
    """A bucket cannot tell when a process ends, so the holder keeps rewriting an object there.

    Each write is conditional on the version last seen, so no two win and no clock is trusted.
    """
    import tensorstore

    store, done = tensorstore.KvStore.open(f"{folder}/.lock").result(), threading.Event()
    seen = store.read("").result()
    if seen.state == "value":
        time.sleep(MISSED_RENEWALS * RENEW_SECONDS)
    version = store.write("", "held", if_equal=seen.stamp.generation).result().generation
    if not version:
        raise TimeoutError

    def renew() -> None:
        nonlocal version
        while version and not done.wait(RENEW_SECONDS):
            with contextlib.suppress(ValueError):  # the next try may get through
                version = store.write("", "held", if_equal=version).result().generation

    (renewer := threading.Thread(target=renew, name="fitjax-lease", daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        is_ours = version and store.write("", None, if_equal=version).result().generation
    if not is_ours:
        raise TrainingError(
            f"Another run took {folder} over while this one stood still. Let that one finish, and "
            "run this again."
        )
