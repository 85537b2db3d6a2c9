"""CSV and its relatives, read a block of lines at a time."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fitjax.data import columns
from fitjax.data.dialect import (
    EMPTY_LINE,
    Dialect,
    Row,
    sniff,
    usual_width,
)
from fitjax.data.headers import divide
from fitjax.data.lines import MOST_ROW_BYTES, not_text
from fitjax.data.schema import Schema
from fitjax.data.source import Format
from fitjax.errors import InputError
from fitjax.machine import in_parallel

SAMPLE_BYTES, FEWEST_LINES = 2**18, 8
CACHED_BYTES = 2**19  # so much is parsed faster than more
MOST_COLUMNS = 100_000
UNNAMED = "\0"  # for each column of a table with no header
Blocks = Callable[[], Iterator[bytes]]  # from the file's start, each time


class Block(NamedTuple):
    text: bytes
    number: int  # of the file's blocks, the one in which it starts


def read_delimited(
    blocks: Blocks, path: Path, format: Format, like: Schema | None
) -> Iterator[pa.Table | pd.DataFrame]:
    """Parts of the table. For a trained model every cell is text; else plain numbers are floats."""
    sample = _sample(next(blocks(), b""))
    if b"\0" in sample:
        raise not_text(path)
    # A lone column's cells may hold commas and spaces.
    is_alone = like is not None and [*map(str.lower, like.features)] == [_first_line(sample)]
    dialect, rows = sniff(sample, format.separator or ("\t" if is_alone else None))
    if rows and like and like.lone_text and not _has_columns(sample, dialect, rows, like):
        yield _one_text_a_row(b"".join(blocks()).decode(), path, like.lone_text)
        return
    if not rows:
        raise InputError(f"{path} has no rows. Give a table with a row for each example.")
    if usual_width(rows) > MOST_COLUMNS:
        raise InputError(
            f"{path} has over {MOST_COLUMNS:,} columns. Give an array or a sparse matrix."
        )
    header, first = divide(rows, format.header, like)
    if not (body := rows[first:]):
        other = "" if like else ", or set `header` to false"
        raise InputError(f"{path} has a header but no rows. Add some{other}.")

    width, skipped = usual_width(body), rows[first - 1].end if first else 0
    by_column = list(zip(*(row.cells for row in body if len(row.cells) == width), strict=True))
    # Where commas may be decimal, 1.500 is not yet the number that it seems.
    mark = format.decimal or columns.decimal_shown([*itertools.chain(*by_column)])
    as_text = like or format.as_text or mark == "," or (dialect.separator == ";" and not mark)
    is_number = [not as_text and columns.are_plain_numbers(cells) for cells in by_column]

    def line_of(block: Block, offset: int) -> int:
        before = sum(text.count(b"\n") for text in itertools.islice(blocks(), block.number))
        return before + block.text.count(b"\n", 0, offset) + 1

    parse = functools.partial(
        _parse, dialect=dialect, is_number=is_number, path=path, line_of=line_of
    )
    names = None
    for table in in_parallel(parse, _plain_blocks(blocks(), dialect, skipped, path, line_of)):
        spare = len([*itertools.takewhile(_is_empty, table.columns[:0:-1])])
        names = names or _names(header, body, spare, path, like)
        if len(names) < width - spare:
            raise InputError(f"Only late rows of {path} fill its last column. Give it a name.")
        table = table.select(range(len(names))).rename_columns(names)
        table = _without(table, names) if header else table  # files laid end to end repeat it
        yield table.replace_schema_metadata({"separator": dialect.separator})


def _first_line(sample: bytes) -> str:
    return sample.lstrip().partition(b"\n")[0].decode(errors="replace").strip('" ').lower()


def _sample(block: bytes) -> bytes:
    """Whole lines from its start."""
    fewest = len(block) - len(block.split(b"\n", FEWEST_LINES)[-1])
    return block[: block.find(b"\n", max(SAMPLE_BYTES, fewest)) + 1 or None]


def _names(
    header: Row | None, body: list[Row], spare: int, path: Path, like: Schema | None
) -> list[str]:
    """Fewer than the rows have cells, if the last `spare` are empty and mean nothing."""
    names, width = [*header.cells] if header else [], usual_width(body)
    if header and len(names) == width - 1 and not spare and _are_named(body):
        names.insert(0, "")  # R writes no name above its row names
    if header and (len(names) < width - spare or any(names[width:])):
        raise InputError(
            f"The header of {path}, on line {header.end}, names {len(names)} columns, but "
            f"its rows have {width} cells. Give each column one name."
        )
    if header:
        return names[: max([width - spare, *(i + 1 for i, name in enumerate(names) if name)])]
    if spare:
        # A spare separator, unless a trained model expects an unnamed column there.
        kept, cut = (like.names_for(n) if like else [] for n in (width, width - 1))
        if kept and cut and kept[:-1] != cut:
            raise InputError(
                f"The rows of {path} end in an empty cell or a spare separator, so it is unclear "
                "which columns they hold. Add a header."
            )
        width -= 0 if kept and not cut else 1 if like else spare
    return [UNNAMED] * width


def _are_named(rows: list[Row]) -> bool:
    """Whether their first cells are row names: distinct, and quoted or rising."""
    names = [row.cells[0] for row in rows]
    rises = len(names) > 2 and all(map(str.isdecimal, names)) and names == sorted(names, key=float)
    return len(set(names)) == len(names) and (rises or all(row.is_quoted for row in rows))


def _plain_blocks(
    blocks: Iterator[bytes], dialect: Dialect, skipped: int, path: Path, line_of: Any
) -> Iterator[Block]:
    """Whole rows of plain CSV. Skipped lines stay as empty ones, and so are counted."""
    begun = None
    for number, text in enumerate(blocks):
        text = text if number else b"\n" * skipped + text.split(b"\n", skipped)[-1]
        block = Block(begun.text + text, begun.number) if begun else Block(text, number)
        plain, begun = dialect.respelled(block.text), None
        if plain is block.text or dialect.is_plain(plain):
            yield block._replace(text=plain)
        elif (
            dialect.is_plain(dialect.respelled(block.text + b'"\n')) and len(plain) < MOST_ROW_BYTES
        ):
            begun = block  # a quoted cell goes on in the next
        else:
            raise _bad_quotes(block._replace(text=plain), dialect, path, line_of)
    if begun:
        raise _bad_quotes(
            begun._replace(text=dialect.respelled(begun.text)), dialect, path, line_of
        )


def _bad_quotes(block: Block, dialect: Dialect, path: Path, line_of: Any) -> InputError:
    mark = dialect.separator
    sound = re.match(
        f'(?:(?:"(?:[^"]++|"")*+"|(?! *")[^{mark}\n]*)[{mark}\n])*+'.encode(), block.text
    )
    return InputError(
        f"Line {line_of(block, sound.end() if sound else 0)} of {path} has a cell that begins with "
        'a quote and does not end with one. Within a quoted cell, write a quote twice, as "".'
    )


def _parse(
    block: Block, dialect: Dialect, is_number: list[bool], path: Path, line_of: Any
) -> pa.Table:
    names, ragged = list(map(str, range(len(is_number)))), list[Any]()

    whole = len(block.text) + 1

    def on_ragged(row: Any) -> str:
        ragged.extend([] if EMPTY_LINE.fullmatch(row.text) else [row])
        return "error" if ragged else "skip"

    def read(as_numbers: list[bool], size: int) -> pa.Table:
        return pa.csv.read_csv(
            pa.BufferReader(block.text),
            pa.csv.ReadOptions(use_threads=False, block_size=size, column_names=names),
            pa.csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pa.csv.ConvertOptions(
                column_types={
                    n: pa.float64() if f else pa.string()
                    for n, f in zip(names, as_numbers, strict=True)
                },
                null_values=columns.PLAINLY_MISSING,
            ),
        )

    try:
        table = read(is_number, min(CACHED_BYTES * (1 + len(names) // 100), whole))
    except pa.ArrowInvalid:  # some number is none, or some row is long, ragged or not UTF-8
        block.text.decode()
        try:
            texts = read([False] * len(names), whole).columns
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            offset = (b"\n" + block.text).find(f"\n{ragged[0].text}\n".encode())
            raise InputError(
                f"Line {line_of(block, offset)} of {path} does not have the {len(names)} cells of "
                f"the other rows, separated by {dialect.separator!r}, but "
                f"{ragged[0].actual_columns}. Check it, and its quotes."
            ) from error
        each = zip(texts, is_number, strict=True)
        table = pa.table([columns.plain_numbers(c) if was else c for c, was in each], names)
    # A lone column's empty cell is a row, since a line with nothing at all never gets here.
    return _without(table, [""] * len(names)) if len(names) > 1 else table


def _without(table: pa.Table, row: list[str]) -> pa.Table:
    is_same = pa.scalar(True)
    for cells, text in zip(table.columns, row, strict=True):
        if not pc.any(is_same := pc.and_(is_same, _holds(cells, text))).as_py():
            return table
    return table.filter(pc.invert(is_same))


def _is_empty(cells: pa.ChunkedArray) -> bool:
    return pc.all(_holds(cells, ""), min_count=0).as_py()


def _holds(cells: pa.ChunkedArray, text: str) -> pa.ChunkedArray:
    if cells.type == pa.string():
        return pc.equal(pc.utf8_trim_whitespace(cells), text)
    return pc.and_(cells.is_null(), not text)


def _has_columns(sample: bytes, dialect: Dialect, rows: list[Row], like: Schema) -> bool:
    """Whether a file for a model of text alone is a table, and not just a text in each row."""
    width, mark = usual_width(rows), dialect.separator.encode()
    if any(len(row.cells) > 1 and like.is_header(row.cells) for row in rows[:5]):
        return mark != b" "
    is_prose = mark == b" " or sample.count(mark) == sample.count(mark + b" ")
    is_even = all(len(row.cells) == width for row in rows)
    return width > 1 and is_even and not is_prose


def _one_text_a_row(text: str, path: Path, name: str) -> pd.DataFrame:
    try:
        rows = csv.reader(io.StringIO(text), delimiter="\x1f", strict=True)
        cells = [" ".join(row) for row in rows if row]
    except csv.Error:  # its quotes are part of the texts
        cells = [line for line in text.split("\n") if line]
    has_header = cells[0].strip().lower() == name.lower()
    if not has_header and len(cells) > 1 and cells[0].strip().isidentifier():
        raise InputError(
            f"The first line of {path}, {cells[0]!r}, may be a name or a text. Put the line "
            f"{name!r} in its place, or above it."
        )
    return pd.DataFrame({name: cells[has_header:]}, dtype="str")
