"""Files that hold a table: text, workbooks, JSON and Parquet."""

import csv
import datetime
import functools
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fitjax import machine
from fitjax.data import lines
from fitjax.data.delimited import UNNAMED, read_delimited
from fitjax.data.schema import Schema
from fitjax.data.source import Format, Source
from fitjax.errors import InputError, listing, unknown

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET, JSON = {".parquet", ".pq"}, {".jsonl", ".ndjson", ".json"}
PART_ROWS = 2**16
SHARE_OF_MEMORY = 0.25  # for the cells. Preparing them takes as much again, and more for text.
MOST_WORKBOOK_BYTES = 2**30  # unpacked


def read_table(path: Path, format: Format, like: Schema | None) -> Source:
    """The whole of it."""
    format, parts = _open(path, format, like)
    held, size = list[Any](), 0
    for part in parts:
        held.append(part)
        size += part.nbytes if isinstance(part, pa.Table) else part.memory_usage(deep=True).sum()
        if size > lines.BLOCK_BYTES and size > (most := SHARE_OF_MEMORY * _memory()):
            raise InputError(
                f"{path} holds over {most / 1e9:.1f} GB, a quarter of this machine's memory. Give "
                "fewer rows, or save its numbers as an .npy file, which is streamed."
            )
    part = None  # its columns are let go one by one
    return _source(path, format, held)


def read_in_parts(path: Path, format: Format, like: Schema) -> Iterator[Source]:
    format, parts = _open(path, format, like)
    return (_source(path, format, [part]) for part in parts if len(part))


def _open(path: Path, format: Format, like: Schema | None) -> tuple[Format, Iterator[Any]]:
    """The format with its charset, and the parts."""
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    kind = path.suffix.lower()
    if format.sheet is not None and kind not in WORKBOOKS:
        raise InputError(f"`sheet` is for workbooks, and {path} is none. Leave it out.")
    if kind in PARQUET:
        return format, _parquet(path)
    if kind in WORKBOOKS:
        text = _sheet_as_csv(path, format.sheet, like)
        format = format._replace(decimal=".")  # as its numbers were just written
        return format, read_delimited(
            lambda: iter([text]), path, format._replace(separator=","), like
        )
    charset = format.charset or lines.charset_of_file(path, like.charset if like else None)
    format, blocks = (
        format._replace(charset=charset),
        functools.partial(lines.blocks_of, path, charset),
    )
    if ".txt" in suffixes:
        is_json = next(blocks(), b"").startswith(b'{"')
    else:
        is_json = bool(suffixes & JSON) and not suffixes & {".csv", ".tsv"}
    if is_json:
        return format, _json(blocks(), path)
    return format, read_delimited(blocks, path, format, like)


def _source(path: Path, format: Format, parts: list[Any]) -> Source:
    if parts and isinstance(parts[0], pa.Table):
        format = format._replace(separator=parts[0].schema.metadata[b"separator"].decode())
    return Source(path.name.split(".")[0], _joined(parts), format=format)


def _joined(parts: list[Any]) -> pd.DataFrame:
    """It empties `parts`, so that the table is never in memory twice."""
    if not parts or not isinstance(parts[0], pa.Table):
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    names, by_column = parts[0].column_names, [*zip(*(part.columns for part in parts), strict=True)]
    parts.clear()

    def column(place: int) -> pd.Series:
        pieces, by_column[place] = by_column[place], ()
        if len({piece.type for piece in pieces}) > 1:  # late rows of a column of numbers hold words
            pieces = tuple(piece.cast(pa.string()) for piece in pieces)
        chunks = [chunk for piece in pieces for chunk in piece.chunks]
        if place % (len(names) // 8 + 1) == 0:
            pa.default_memory_pool().release_unused()
        return pa.chunked_array(chunks, pieces[0].type).to_pandas(
            memory_pool=pa.system_memory_pool()
        )

    frame = pd.DataFrame(
        dict(enumerate(machine.in_parallel(column, range(len(names))))), copy=False
    )
    pa.default_memory_pool().release_unused()
    return frame if set(names) == {UNNAMED} else frame.set_axis(names, axis=1)


def _parquet(path: Path) -> Iterator[pd.DataFrame]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(PART_ROWS):
            frame = batch.to_pandas()
            yield frame.reset_index(
                drop=frame.index.names == [None] or frame.index.names[0] in frame
            )


def _json(blocks: Iterator[bytes], path: Path) -> Iterator[pd.DataFrame]:
    """An object a line, or one list of them. A nested value's column is `outer.inner`."""

    def rows(text: bytes, line: int) -> list[Any]:
        try:
            found = json.loads(text)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            reason = getattr(error, "msg", "it nests too deeply")
            raise InputError(f"Line {line} of {path} is not JSON: {reason}. Mend it.") from error
        found = found if isinstance(found, list) else [found]
        if not all(isinstance(row, dict) for row in found):
            raise InputError(
                f"Line {line} of {path} is no row. Give objects, with columns as keys."
            )
        return found

    first = 1
    for block in blocks:
        is_one = first == 1 and re.match(rb"\s*(\[|{ *\n)", block)
        texts = [b"".join([block, *blocks])] if is_one else block.split(b"\n")[:-1]
        found = [
            row for n, text in enumerate(texts, first) if text.strip() for row in rows(text, n)
        ]
        if first == len(found) == 1 and _holds_rows(found[0], bool(is_one)):
            raise InputError(
                f"{path} is one object. Give one for each row, as `orient='records'` does."
            )
        flat = [dict(_flattened(row)) for row in found]
        # The fullest row shows the order of the columns.
        order = dict.fromkeys(itertools.chain(*sorted(flat, key=len)[-1:], *flat))
        yield pd.DataFrame(flat, columns=[*order], dtype=object).infer_objects()
        first += len(texts)


def _holds_rows(only: dict[str, Any], is_spread: bool) -> bool:
    """Whether a file's one object is a table, by columns or under some key, and no row."""
    if not all(isinstance(v, dict | list) for v in only.values()):
        return False
    has_records = any(type(v) is list and v and isinstance(v[0], dict) for v in only.values())
    return has_records or len(only) + is_spread > 1


def _flattened(row: dict[str, Any], outer: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{outer}{name}.")
        else:
            yield outer + name, str(value) if type(value) is int and abs(value) > 2**53 else value


def _sheet_as_csv(path: Path, sheet: str | int | None, like: Schema | None) -> bytes:
    """So that titles, empty rows and headers are told apart in one way."""
    import python_calamine

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to over 1 GB. Save the sheet as CSV or Parquet.")
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet is not None:
                names = [_find_sheet(sheet, names)]
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            tables = {name: one for name, one in sheets.items() if one.height > 1} or sheets
            if like and len(tables) > 1:
                tables = {
                    n: t
                    for n, t in tables.items()
                    if any(like.is_header([*map(str, row)]) for row in t.to_python(nrows=20))
                } or tables
            if len(tables) > 1:
                raise InputError(f"{path} has the sheets {listing(tables)}. Name one as `sheet`.")
            rows = next(iter(tables.values())).to_python()
    except python_calamine.CalamineError as error:
        raise InputError(f"Cannot read the workbook {path}: {error}. Save it again.") from error
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [*map(_cell, row)] for row in rows
    )
    return text.getvalue().replace("\r\n", "\n").encode()


def _find_sheet(asked: str | int, names: list[str]) -> str:
    known = {str(place): name for place, name in enumerate(names)} | {n.lower(): n for n in names}
    if str(asked).lower() not in known:
        raise unknown("sheet", asked, names)
    return known[str(asked).lower()]


def _cell(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(days=1)
    return int(value) if isinstance(value, float) and value.is_integer() else value


_memory = functools.cache(machine.memory)
