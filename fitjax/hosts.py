"""Several hosts that run the same program: joining them, agreeing, and letting one write.

Every host takes every decision, from the same numbers. Only clocks, signals and files can differ
between them, and those pass through here. With one host, nothing here does anything.
"""

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np

from fitjax import config
from fitjax.errors import InputError, TrainingError

LOOPBACK = ("127.0.0.1:", "localhost:", "[::1]:")
HEARTBEAT_SECONDS, SHUTDOWN_SECONDS = 30, 30
MESSAGE_BYTES = 1024
_alone: list[Any] = []  # what the first host is now running by itself


def connect(
    coordinator: str | None = None, hosts: int | None = None, host: int | None = None
) -> None:
    """Join the other hosts. Call it first, on each of them.

    With no arguments, JAX finds them in the environment of Slurm, Open MPI or a TPU pod.

    Args:
        coordinator: The address and a free port of host 0, as in `10.0.0.1:29500`.
        hosts: How many processes there are.
        host: Which this one is, from 0.
    """
    config.COUNT.or_none().check("hosts", hosts)
    config.WHOLE.or_none().check("host", host)
    is_explicit = hosts is not None and host is not None and host < hosts and bool(coordinator)
    if (hosts, host) != (None, None) and not is_explicit:
        raise InputError("Give `coordinator`, `hosts` and a `host` below that, or leave both out.")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            cluster_detection_method="deactivate" if is_explicit else None,
            coordinator_bind_address=coordinator if str(coordinator).startswith(LOOPBACK) else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=SHUTDOWN_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other hosts: {error} Start with srun or mpirun, or give "
            "`coordinator`, `hosts` and `host`."
        ) from error
    report = sys.excepthook

    def report_and_leave(*error: Any) -> None:
        report(*error)
        abandon(1)

    sys.excepthook = report_and_leave


def abandon(status: int) -> NoReturn:
    """Leave at once. An orderly exit would wait for the others, while they wait for this host."""
    sys.stdout.flush(), sys.stderr.flush()
    os._exit(status)


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_first() -> bool:
    return count() == 1 or jax.process_index() == 0


def gathered(values: Any) -> np.ndarray:
    """Each host's `values`, along a new first axis. It returns once all of them have called it."""
    if count() == 1:
        return np.asarray(values)[None]
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(np.asarray(values))


def check_same(what: str, described: Callable[[], str]) -> None:
    if count() == 1:
        return
    digest = hashlib.sha256(described().encode(errors="replace")).hexdigest()
    if len(np.unique(gathered(_as_bytes(digest)), axis=0)) > 1:
        raise InputError(f"The hosts differ in their {what}. Give each the same.")


def on_first(function: Callable[..., None]) -> Callable[..., None]:
    """Run it on the first host alone, while the others wait. If it fails, it does on all."""

    @functools.wraps(function)
    def together(*args: Any, **keywords: Any) -> None:
        if count() == 1 or _alone:
            return function(*args, **keywords)
        gathered(0)  # the others may still be reading what is about to change
        problem = ""
        try:
            _alone.append(function)
            if is_first():
                function(*args, **keywords)
        except (InputError, TrainingError, OSError) as error:
            problem = f"{int(isinstance(error, InputError))}{error}"
        finally:
            _alone.pop()
        if problem := gathered(_as_bytes(problem))[0].tobytes().decode(errors="ignore").strip("\0"):
            raise (TrainingError, InputError)[int(problem[0])](problem[1:])
        return None

    return together


def _as_bytes(text: str) -> np.ndarray:
    return np.frombuffer(
        text.encode(errors="replace")[:MESSAGE_BYTES].ljust(MESSAGE_BYTES, b"\0"), np.uint8
    )
