"""Image files, decoded to `uint8` arrays of one shape."""

import contextlib
import errno
import io
import itertools
import json
import math
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fitjax.data.stored import Stored
from fitjax.errors import InputError
from fitjax.machine import in_parallel

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF")
GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
MOST_PIXELS = 120_000_000
PASSING = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE)  # no fault of the file's
USUAL_SIDE = 96  # larger images shrink to this, unless the user gives a size
FILES_PER_TASK = 32
Shape = tuple[int, int, int]


class File(NamedTuple):
    name: str
    content: Path | bytes
    is_test: bool = False  # and so has no say in the shape


def write_images(
    folder: Path, files: Callable[[], Iterable[File]], size: tuple[int, ...] | None
) -> None:
    """Decode into `folder`, at `size`: a height and a width, and the channels if they are fixed."""
    with warnings.catch_warnings(action="ignore"):  # Pillow's, about metadata and about size
        headers = [] if size and len(size) == 3 else [*filter(None, _for_each(_header, files()))]
        shape = _shape(
            [h for h, is_test in headers if not is_test] or [h for h, _ in headers], size
        )
        if (needed := len(headers) * math.prod(shape)) > shutil.disk_usage(folder).free:
            raise OSError(f"it needs {needed / 1e9:,.1f} GB at this `image_size`")
        unreadable = {}
        with (folder / "pixels").open("wb") as pixels:
            for place, image in enumerate(_for_each(lambda f: _decode(f, shape), files())):
                if isinstance(image, str):
                    unreadable[place] = image
                else:
                    pixels.write(image)
    (folder / "images.json").write_text(json.dumps({"shape": shape, "unreadable": unreadable}))


def open_images(folder: Path) -> tuple[Stored, dict[int, str]]:
    """What `write_images` decoded, and by its place what is wrong with each other file."""
    about, pixels = json.loads((folder / "images.json").read_bytes()), folder / "pixels"
    flat = np.memmap(pixels, np.uint8, "r") if pixels.stat().st_size else np.empty(0, np.uint8)
    unreadable = {int(place): problem for place, problem in about["unreadable"].items()}
    return Stored.of(flat.reshape(-1, *about["shape"])), unreadable


def _shape(headers: list[Shape], size: tuple[int, ...] | None) -> Shape:
    """By default the median size, shrunk to fit the usual one; grey if every image is."""
    sides = np.median(headers or [(1, 1, 1)], axis=0)[:2]
    usual = (sides * min(USUAL_SIDE / sides.max(), 1)).round().clip(1)
    channels = max((header[2] for header in headers), default=1)
    height, width, channels, *_ = map(int, (*(usual if size is None else size), channels))
    return height, width, channels


def _header(file: File) -> tuple[Shape, bool] | None:
    with contextlib.suppress(_Unreadable), _opened(file) as image:
        width, height = image.size
        # Asking a PNG for its orientation would decode all of it.
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in range(5, 9):
            width, height = height, width
        return (height, width, 1 if image.mode in GREY else 3), file.is_test
    return None


def _decode(file: File, shape: Shape) -> bytes | str:
    """The pixels, or what is wrong."""
    height, width, channels = shape
    try:
        with _opened(file) as image:
            image.draft(None, (2 * max(height, width),) * 2)  # a JPEG can skip its finer detail
            ImageOps.exif_transpose(image, in_place=True)
            image = _eight_bit(image)
            if image.has_transparency_data:  # what lies under a clear pixel is arbitrary
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("L" if channels == 1 else "RGB")
            return image.resize((width, height), Image.Resampling.BILINEAR).tobytes()
    except _Unreadable as error:
        return f"{file.name} ({error})"


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip all but the darkest values to white."""
    if image.mode == "F":
        pixels = np.nan_to_num(np.asarray(image))
        if pixels.min() < 0 or pixels.max() > 1:
            raise ValueError("its pixels are floats outside 0 to 1; load it as an array")
        return Image.fromarray((pixels * 255).round().astype(np.uint8))
    if image.mode.startswith("I"):
        pixels = np.asarray(image)
        is_shallow = image.mode == "I" and image.format == "TIFF" and pixels.max() <= 255
        return Image.fromarray(
            (pixels / (1 if is_shallow else 257)).round().clip(0, 255).astype(np.uint8)
        )
    return image


class _Unreadable(Exception):
    pass


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    content = io.BytesIO(file.content) if isinstance(file.content, bytes) else file.content
    try:
        with Image.open(content, formats=FORMATS) as image:
            if math.prod(image.size) > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{file.name} has more than the {MOST_PIXELS:,} pixels that an image may have. Shrink "
            "it, or move it away."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise _Unreadable("empty, or in no known format") from error
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in PASSING:
            raise
        raise _Unreadable(error) from error


def _for_each(function: Callable[[File], Any], files: Iterable[File]) -> Iterator[Any]:
    files = iter(files)
    tasks = iter(lambda: list(itertools.islice(files, FILES_PER_TASK)), [])
    return itertools.chain.from_iterable(in_parallel(lambda task: [*map(function, task)], tasks))
