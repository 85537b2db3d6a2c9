"""What of the libraries' logs a training command shows."""

import contextlib
import functools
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


@functools.cache
def quiet_orbax() -> None:
    """A failed save ends the run with its cause. Orbax would also report it for every array.

    It is never undone, since those writes go on failing until the process has gone.
    """
    import absl.logging

    usual = sys.unraisablehook

    def on_unraisable(event: Any) -> None:
        if str(event.exc_value) != "Event loop is closed":
            usual(event)

    sys.unraisablehook = on_unraisable
    absl.logging.get_absl_logger().addFilter(lambda record: "orbax" not in record.pathname)
    logging.getLogger("asyncio").addFilter(lambda record: "never retrieved" not in str(record.msg))
