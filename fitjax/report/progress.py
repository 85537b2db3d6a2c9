"""A progress bar on a terminal, and silence anywhere else."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from fitjax import hosts


@contextlib.contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield the function that moves the bar on."""
    if not (sys.stderr and sys.stderr.isatty() and hosts.is_first()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.advance(task, done)
