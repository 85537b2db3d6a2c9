"""A text file, compressed or not, as blocks of whole lines in UTF-8."""

import codecs
import itertools
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from fitjax.charsets import charset_of
from fitjax.errors import InputError

BLOCK_BYTES, MOST_ROW_BYTES = 2**23, 2**25
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
SAMPLE_BYTES, SAMPLE_LINES = 2**18, 500


def charset_of_file(path: Path, usual: str | None = None) -> str:
    """As its first lines that are not ASCII show it."""
    with _opened(path) as file:
        if b"\0" in (block := file.read(SAMPLE_BYTES)):  # as in UTF-16, whose lines end otherwise
            sample = block
        else:
            while block and block.isascii():
                block = file.read(SAMPLE_BYTES)
            block += (more := file.read(SAMPLE_BYTES))
            # A line may be cut within a character, but never before an ASCII space or comma.
            block = (
                block[: max(map(block.rfind, b"\n\r ,"))] if len(more) == SAMPLE_BYTES else block
            )
            telling = (line for line in block.splitlines() if not line.isascii())
            sample = b"\n".join(itertools.islice(telling, SAMPLE_LINES))
    if not (found := charset_of(sample, usual) if sample else "utf_8"):
        raise not_text(path)
    return found


def _opened(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, COMPRESSIONS.get(path.suffix.lower()))


def not_text(path: Path) -> InputError:
    return InputError(f"{path} is not a text table. Save it as CSV in UTF-8, Excel or Parquet.")


def blocks_of(path: Path, charset: str) -> Iterator[bytes]:
    """Every line ends in a newline, however it ended in the file."""
    stream = _opened(path)
    stream = stream if charset == "utf_8" else pa.transcoding_input_stream(stream, charset, "utf_8")
    mark = codecs.BOM_UTF8  # of each file, if several were laid end to end
    return (
        block.removeprefix(mark).replace(b"\n" + mark, b"\n") if mark[:1] in block else block
        for block in _in_lines(stream, path)
    )


def _in_lines(stream: pa.NativeFile, path: Path) -> Iterator[bytes]:
    rest = b""
    with stream:
        while more := stream.read(BLOCK_BYTES):
            more += stream.read(1) if more.endswith(b"\r") else b""
            more = more.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in more else more
            # No block but the last is short, since the first must show what the table is like.
            if (end := more.rfind(b"\n") + 1) and len(rest) + end > BLOCK_BYTES // 2:
                yield b"".join([rest, memoryview(more)[:end]])
                rest = more[end:]
            elif len(rest := rest + more) - rest.rfind(b"\n") > MOST_ROW_BYTES:
                if b"\0" in rest:
                    raise not_text(path)
                raise InputError(f"{path} has a line of over 32 MB. Give each row a line.")
    if rest:
        yield rest.removesuffix(b"\n") + b"\n"
