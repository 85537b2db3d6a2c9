"""Which files of a folder are images, and what its layout says of their classes and parts."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fitjax.data import columns
from fitjax.data.cache import cached
from fitjax.data.roles import PARTS
from fitjax.data.source import Source
from fitjax.data.stored import Stored
from fitjax.errors import InputError, MissingFileError, listing

SUFFIXES = (
    ".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm",
    ".tif", ".tiff", ".webp",
)  # fmt: skip
LAYOUT = "Give a folder with a folder of images for each class, or with those under train and test."


class Found(NamedTuple):
    path: Path
    label: str | None
    part: str | None


def read_folder(root: Path, size: tuple[int, ...] | None, predicts: bool) -> Source:
    """Training leaves out an image that is unreadable or has no class. Prediction takes all."""
    found = _classified(root, _images_in(root))
    notes = []
    if not predicts:
        if len({file.label for file in found} - {None}) < 2:
            raise InputError(f"{root} holds fewer than two folders of images. {LAYOUT}")
        if loose := [str(file.path) for file in found if file.label is None]:
            notes.append(f"Left out {len(loose):,} image(s) of no class: {listing(loose, 3)}.")
        found = [file for file in found if file.label is not None]

    pixels, unreadable = _decoded([file.path for file in found], size, root.resolve(), predicts)
    if unreadable:
        notes.append(f"Left out {_unreadable(unreadable)}.")
    found = [file for place, file in enumerate(found) if place not in unreadable]
    if not found:
        raise InputError(f"{root} holds no image that can be read. {' '.join(notes) or LAYOUT}")
    paths, labels, parts = zip(*found, strict=True)
    split = np.array(parts) if all(parts) else None
    named = _as_in_training(pd.Series(labels, dtype="str"), split) if any(labels) else None
    name = root.resolve().name
    return Source(name, pixels, named, split, "classification", (), [*map(str, paths)], notes)


def read_files(paths: Sequence[str | os.PathLike[str]], size: tuple[int, ...] | None) -> Source:
    files = [Path(path).expanduser() for path in paths]
    if missing := [path for path in files if not path.is_file()]:
        raise MissingFileError(f"There is no image file {listing(missing, 3)}.")
    pixels, _ = _decoded(files, size, None, predicts=True)
    return Source("images", pixels, files=[*map(str, files)])


def is_image_name(name: object) -> bool:
    return isinstance(name, str | os.PathLike) and os.fspath(name).lower().endswith(SUFFIXES)


def _images_in(root: Path) -> list[Path]:
    """Sorted. Links to folders are followed, but not in circles."""
    found, above = [], {os.fspath(root): [root.resolve()]}
    for folder, folders, names in os.walk(root, followlinks=True):
        real = {name: Path(folder, name).resolve() for name in folders if _is_shown(name)}
        folders[:] = sorted(name for name in real if real[name] not in above[folder])
        above |= {os.path.join(folder, n): [*above[folder], real[n]] for n in folders}  # noqa: PTH118
        found += [Path(folder, n) for n in sorted(names) if _is_shown(n) and is_image_name(n)]
    return found


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _classified(root: Path, paths: list[Path]) -> list[Found]:
    below = [path.parts[len(root.parts) : -1] for path in paths]

    def has_parts() -> bool:  # a folder `train` that holds images itself is a class
        return any(len(own) > 1 and PARTS.get(own[0].lower()) for own in below)

    while not has_parts() and len({own[:1] for own in below}) == 1 and max(map(len, below)) > 1:
        below = [own[1:] for own in below]  # an archive's outer folder
    if not has_parts():
        return [
            Found(p, own[0] if own else None, None) for p, own in zip(paths, below, strict=True)
        ]
    parts = [PARTS.get(own[0].lower()) if len(own) > 1 else None for own in below]
    return [
        Found(path, own[1] if part else None, part)
        for path, own, part in zip(paths, below, parts, strict=True)
    ]


def _as_in_training(labels: pd.Series, split: np.ndarray | None) -> np.ndarray:
    """`test/Cat` is `train/cat`."""
    if split is None or "train" not in split:
        return labels.to_numpy()
    known = labels[split == "train"].unique()
    places = columns.find_levels(labels, known)
    return np.where(places >= 0, np.asarray(known)[places], labels)


def _decoded(
    paths: list[Path], size: tuple[int, ...] | None, root: Path | None, predicts: bool
) -> tuple[Stored, dict[int, str]]:
    from fitjax.data import images

    def write(folder: Path) -> None:
        images.write_images(folder, lambda: (images.File(str(path), path) for path in paths), size)

    if root:
        folder = cached((str(root), size, predicts), [*map(_version, paths)], write)
        pixels, unreadable = images.open_images(folder)
    else:  # a mapped file outlives its name, except on Windows, which then keeps both
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            write(Path(temporary))
            pixels, unreadable = images.open_images(Path(temporary))
    if predicts and unreadable:
        raise InputError(f"There are {_unreadable(unreadable)}. Mend them, or move them away.")
    return pixels, unreadable


def _version(path: Path) -> tuple[object, ...]:
    """A copy may keep a file's size and its time of modification, but not its time of change."""
    try:
        about = path.stat()
    except OSError:  # a broken link
        return (str(path),)
    return str(path), about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def _unreadable(problems: dict[int, str]) -> str:
    return f"{len(problems):,} unreadable image(s): {listing(problems.values(), 20)}"
