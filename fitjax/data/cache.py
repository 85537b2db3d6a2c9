"""Decoded data, kept on disk until its source changes."""

import contextlib
import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fitjax import files
from fitjax.errors import InputError

ABANDONED_SECONDS = 7 * 24 * 3600


def cached(source: Any, version: Any, write: Callable[[Path], None]) -> Path:
    """The folder that `write` filled for this version of a source. Other versions are removed."""
    home = files.cache_folder() / "data" / _digest(source)
    folder = home / _digest(version)
    if folder.exists():
        return folder
    with uncached() as new:
        write(new)
        home.mkdir(exist_ok=True)
        for old in set(home.iterdir()) - {folder}:
            shutil.rmtree(old, ignore_errors=True)
        try:
            new.rename(folder)
        except OSError:
            if not folder.exists():  # else another process was quicker
                raise
    return folder


@contextlib.contextmanager
def uncached() -> Iterator[Path]:
    """An empty folder on the cache's disk. Files that are mapped outlive it."""
    home = files.cache_folder() / "data"
    try:
        home.mkdir(parents=True, exist_ok=True)
        for left in home.glob(".*"):  # by a process that was killed
            with contextlib.suppress(OSError):
                if time.time() - left.stat().st_mtime > ABANDONED_SECONDS:
                    shutil.rmtree(left)
        with tempfile.TemporaryDirectory(prefix=".", dir=home, ignore_cleanup_errors=True) as outer:
            (folder := Path(outer, "new")).mkdir()
            yield folder
    except OSError as error:
        raise InputError(
            f"Cannot keep the decoded data in {home}: {error}. Make room there, or point "
            "XDG_CACHE_HOME at another folder."
        ) from error


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]
