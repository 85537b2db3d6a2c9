"""Which files of a folder are images, and what its layout says of their classes and parts."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fitjax.data import columns
from fitjax.data.cache import cached, uncached
from fitjax.data.roles import PARTS
from fitjax.data.source import Source
from fitjax.data.stored import Stored
from fitjax.errors import InputError, MissingFileError, listing

SUFFIXES = (
    ".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png",
    ".ppm", ".tif", ".tiff", ".webp",
)  # fmt: skip
LAYOUT = "Give a folder with a folder of images for each class, or with those under train and test."


class Found(NamedTuple):
    path: Path
    label: str | None
    part: str | None


def read_folder(root: Path, size: tuple[int, ...] | None, predicts: bool) -> Source:
    """Training leaves out an image that is unreadable or has no class. Prediction takes all."""
    found, notes = _as_in_training(_classified(root, _images_in(root))), []
    if not predicts:
        if len({file.label for file in found} - {None}) < 2:
            raise InputError(f"{root} holds fewer than two folders of images. {LAYOUT}")
        known = {file.label for file in found if file.part != "test"} - {None}
        known = known or {file.label for file in found} - {None}
        if loose := [str(file.path) for file in found if file.label not in known]:
            notes.append(
                f"Left out {len(loose):,} image(s) of no class in training: {listing(loose, 3)}."
            )
        found = [file for file in found if file.label in known]

    pixels, unreadable = _decoded(found, size, None if predicts else root)
    if unreadable:
        notes.append(f"Left out {_unreadable(unreadable)}.")
    found = [file for place, file in enumerate(found) if place not in unreadable]
    if not found:
        raise InputError(f"{root} holds no image that can be read. {' '.join(notes) or LAYOUT}")
    paths, labels, parts = zip(*found, strict=True)
    split = np.array(parts) if all(parts) else None
    named = np.array(labels, object) if any(labels) else None
    name = root.resolve().name
    return Source(name, pixels, named, split, "classification", (), [*map(str, paths)], notes)


def read_files(paths: Sequence[str | os.PathLike[str]], size: tuple[int, ...] | None) -> Source:
    files = [Path(path).expanduser() for path in paths]
    if missing := [path for path in files if not path.is_file()]:
        raise MissingFileError(f"There is no image file {listing(missing, 3)}.")
    pixels, _ = _decoded([Found(file, None, None) for file in files], size, None)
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
    while (
        not _has_parts(below) and len({own[:1] for own in below}) == 1 and max(map(len, below)) > 1
    ):
        below = [own[1:] for own in below]  # an archive's outer folder
    if _has_parts(below):
        below = [own[1:] if len(own) > 2 and own[0] == own[1] else own for own in below]
        parts = [_part(own[0]) if len(own) > 1 else None for own in below]
        return [
            Found(path, own[1] if part else None, part)
            for path, own, part in zip(paths, below, parts, strict=True)
        ]
    tops, seconds = ({own[level : level + 1] for own in below} for level in (0, 1))
    if (
        len(seconds) > 1
        and () not in seconds
        and len({own[:2] for own in below}) == len(tops) * len(seconds)
    ):
        raise InputError(
            f"Each folder in {root} holds {listing(sorted(own[0] for own in seconds))}, "
            f"so it is unclear which are the classes. {LAYOUT}"
        )
    return [Found(p, own[0] if own else None, None) for p, own in zip(paths, below, strict=True)]


def _has_parts(below: list[tuple[str, ...]]) -> bool:
    """A folder `train` that holds images itself is a class, as is one among many others."""
    parents = [_part(name) for name in {own[0] for own in below if len(own) > 1}]
    others = {own[0] for own in below if own and not _part(own[0])}
    return any(parents) and len(others) <= sum(map(bool, parents))


@functools.cache
def _part(name: str) -> str | None:
    """As in `train`, `Training Set` or `seg_test`."""
    found = {PARTS[word] for word in re.findall("[a-z]+", name.lower()) if word in PARTS}
    return found.pop() if len(found) == 1 else None


def _as_in_training(found: list[Found]) -> list[Found]:
    """`test/Cat` is `train/cat`."""
    known = list({file.label for file in found if file.part == "train"})
    if not known:
        return found
    places = columns.find_levels(pd.Series([file.label for file in found], dtype="str"), known)
    return [f if i < 0 else f._replace(label=known[i]) for f, i in zip(found, places, strict=True)]


def _decoded(
    found: list[Found], size: tuple[int, ...] | None, root: Path | None
) -> tuple[Stored, dict[int, str]]:
    """The images of a `root` are cached. Others are decoded for once, and must all be readable."""
    from fitjax.data import images

    def write(folder: Path) -> None:
        files = [images.File(str(file.path), file.path, file.part == "test") for file in found]
        images.write_images(folder, lambda: files, size)

    if root:
        versions = [(str(file.path.relative_to(root)), *_version(file.path)) for file in found]
        return images.open_images(cached((str(root.resolve()), size), versions, write))
    with uncached() as folder:
        write(folder)
        pixels, unreadable = images.open_images(folder)
    if unreadable:
        raise InputError(f"There are {_unreadable(unreadable)}. Mend them, or move them away.")
    return pixels, unreadable


def _version(path: Path) -> tuple[int, ...]:
    """A copy may keep a file's size and its time of modification, but not its time of change."""
    try:
        about = path.stat()
    except OSError:  # a broken link
        return ()
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def _unreadable(problems: dict[int, str]) -> str:
    return f"{len(problems):,} unreadable image(s): {listing(problems.values(), 20)}"
