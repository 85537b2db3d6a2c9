"""Decoded data, kept on disk until its source changes."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fitjax import files
from fitjax.errors import InputError


def cached(source: Any, version: Any, write: Callable[[Path], None]) -> Path:
    """The folder that `write` filled for this version of a source. Other versions are removed."""
    home = files.cache_folder() / "data" / _digest(source)
    folder = home / _digest(version)
    if folder.exists():
        return folder
    try:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=home) as partial:
            (new := Path(partial, "new")).mkdir()
            write(new)
            for old in home.glob("[!.]*"):
                if old != folder:
                    shutil.rmtree(old, ignore_errors=True)
            new.rename(folder)
    except OSError as error:
        if not folder.exists():  # else another process was quicker
            raise InputError(
                f"Cannot keep the decoded data in {home}: {error}. Make room there, or point "
                "XDG_CACHE_HOME at another folder."
            ) from error
    return folder


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]
