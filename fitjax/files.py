"""Paths on a disk or in a bucket, writing files whole, and values as JSON."""

import contextlib
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, cast

from fitjax.errors import InputError


def path_of(given: str | os.PathLike[str]) -> Path:
    """A path on this machine, or one in Cloud Storage that has the same methods."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Give a path, and not a {type(given).__name__}.")
    if not is_in_bucket(given):
        return Path(given).expanduser()
    if not os.fspath(given).startswith("gs://"):
        raise InputError(f"Cannot reach {given}. Give a gs:// address, or mount it as a folder.")
    import fsspec.config
    from etils import epath

    # Else a listing would miss what TensorStore, or another host, has written since.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return cast(Path, epath.Path(given))


def is_in_bucket(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir():
        cast(Any, path).rmtree() if is_in_bucket(path) else shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def write(path: Path, content: bytes | memoryview) -> None:
    """Readers see the old file or the new one, never a part."""
    if is_in_bucket(path):  # an object appears only once it is whole
        path.write_bytes(content)
        return
    with writing(path) as file:
        file.write(content)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # else a power cut could leave the new name on an empty file
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_asked(asked: str | os.PathLike[str], content: bytes) -> Path:
    """Write to a path that the user named, with any folders that it needs."""
    path = path_of(asked)
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        if not is_in_bucket(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another path.") from error
    return path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fitjax"


def json_text(value: Any) -> str:
    return json.dumps(plain(value, strict=True), indent=2) + "\n"


def plain(value: Any, strict: bool = False) -> Any:
    """What JSON can hold. A function becomes its name; if `strict`, NaN and infinity, null."""
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and JAX's
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item, strict) for key, item in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "update"):  # as optax's pair has
        return [plain(item, strict) for item in value]
    if isinstance(value, float):
        return None if strict and not math.isfinite(value) else value
    return value if isinstance(value, str | int | None) else {"python": name_of(value)}


def name_of(value: Any) -> str:
    if isinstance(value, Unsupplied):
        return value.name
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


class Unsupplied:
    """Stands for a user's function in a loaded recipe. Loading imports nothing that files name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *_: Any) -> Any:
        raise InputError(f"This recipe was saved with the function {self.name}. Pass it again.")

    def __repr__(self) -> str:
        return f"<{self.name}>"
