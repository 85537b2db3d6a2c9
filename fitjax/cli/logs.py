"""What of the libraries' logs a training command shows."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def plans_printed() -> Iterator[None]:
    """Each once, as it is made."""
    from fitjax import hosts

    logger, handler, seen = logging.getLogger("fitjax"), logging.StreamHandler(), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(seen)
        seen.add(record.getMessage())
        return len(seen) > count and hosts.is_first()

    handler.addFilter(is_new)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def orbax_quiet() -> Iterator[None]:
    """A failed save ends the run with its cause. Orbax would also report it for every array."""
    import absl.logging

    logger, usual = absl.logging.get_absl_logger(), sys.unraisablehook

    def is_anothers(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    def on_unraisable(event: Any) -> None:
        if str(event.exc_value) != "Event loop is closed":  # by writes that outlive the save
            usual(event)

    logger.addFilter(is_anothers)
    sys.unraisablehook = on_unraisable
    try:
        yield
    finally:
        sys.unraisablehook = usual
        logger.removeFilter(is_anothers)
