"""Keeps Python's cycle collector out of work that only builds long-lived objects."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and tracing set off full collections that free nothing, yet take a tenth of a
    small job's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
