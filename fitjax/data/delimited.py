"""CSV and its relatives: where the table starts, what separates its cells, and its header."""

import collections
import csv
import gzip
import io
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import duckdb
import pandas as pd

from fitjax.data.columns import is_missing_word, is_number_word
from fitjax.data.schema import Schema
from fitjax.errors import InputError

# In order of preference: a file that splits evenly at ";" and at "," has decimal commas.
SEPARATORS = "\t;|,"
SAMPLE_CHARACTERS, SAMPLE_ROWS = 1_000_000, 200
MOST_LINE_BYTES = 2_000_000  # DuckDB's
EMPTY_LINE = re.compile(r'^(?:[ \t,;|]|"")+$', re.MULTILINE)


class Row(NamedTuple):
    cells: list[str]
    end: int  # lines of the file up to and including this row


def read_delimited(
    path: Path, header: bool | None = None, like: Schema | None = None
) -> pd.DataFrame:
    """Read every cell as text. Without a header, the columns are numbered from 0."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
    whole = _decode(path)
    text = EMPTY_LINE.sub("", whole)  # the lines stay, so that errors give true numbers
    text = _with_quotes_mended(text)
    separator, rows = _choose_separator(text[:SAMPLE_CHARACTERS])
    if rows and like and like.lone_text and not _has_columns(text, separator, rows, like):
        return _one_text_a_row(whole, path, like.lone_text)
    if not rows:
        raise InputError(f"{path} has no rows. Give a table with a row for each example.")
    if separator == " ":
        text = re.sub(r"^ | $", "", re.sub(r"[ \t]+", " ", text), flags=re.MULTILINE)

    start = _first_table_row(rows)
    if header is None:
        cells = [list(map(_unquote, row.cells)) for row in rows[start:]]
        header = bool(like and like.is_header(cells[0])) or _is_header(cells)
    body = start + header
    if body >= len(rows):
        raise InputError(f"{path} has a header but no rows. Add a row for each example.")
    width = _usual_width(rows[body:])
    frame = _parse(text, path, separator, width, skip=rows[body - 1].end if body else 0)

    names = [_unquote(cell) for cell in rows[start].cells] if header else []
    if header and len(names) == width - 1 and frame[width - 1].notna().any():
        names.insert(0, "")  # R writes no name above its row names
    if header and (len(names) < width - 1 or any(names[width:])):
        raise InputError(
            f"The header of {path}, on line {rows[start].end}, names {len(names)} columns, but "
            f"its rows have {width} cells. Give each column one name."
        )
    if not any(names[width - 1 :]) and width > 1 and frame[width - 1].isna().all():
        # A trailing separator, unless a trained model expects an unnamed column there.
        kept, cut = (like.names_for(n) if like and not header else [] for n in (width, width - 1))
        if kept and cut and kept[:-1] != cut:
            raise InputError(
                f"The rows of {path} end in an empty cell or a spare separator, so it is unclear "
                "which columns they hold. Add a header."
            )
        frame = frame if kept and not cut else frame.iloc[:, :-1]
    return frame.set_axis(names[: frame.shape[1]], axis=1) if header else frame


def _with_quotes_mended(text: str) -> str:
    """Tab-separated text is mostly written with no quoting, so a cell may begin with a quote."""
    lines = text.split("\n") if '"' in text and "\t" in text else []
    if len(widths := {line.count("\t") for line in lines if line}) != 1 or widths == {0}:
        return text
    stray = r'(?<![^\t\n])(?!"(?:[^"\t\n]|"")*"(?![^\t\n]))"[^\t\n]*'
    return re.sub(stray, lambda cell: '"' + cell[0].replace('"', '""') + '"', text)


def _has_columns(text: str, separator: str, rows: list[Row], like: Schema) -> bool:
    """Whether a file for a model of text alone is a table, and not just a text in each row."""
    width = _usual_width(rows)
    if any(len(row.cells) > 1 and like.is_header(row.cells) for row in rows[:5]):
        return separator != " "
    is_prose = separator == " " or text.count(separator) == text.count(f"{separator} ")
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


def _decode(path: Path) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        raw = file.read()
    # Among the many code pages that can decode any bytes, short tables are guessed wrongly.
    best = charset_normalizer.from_bytes(
        raw, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=1.0
    ).best()
    text = "\0" if best is None else str(best)
    if "\0" in text:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8, or as Parquet.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _choose_separator(sample: str) -> tuple[str, list[Row]]:
    """The separator that gives the most rows one width, and the first rows as it splits them."""
    lines = sample.split("\n")
    candidates = {separator: _split(lines, separator) for separator in SEPARATORS}
    spaced = _split([" ".join(line.split()) for line in lines], " ")

    def evenness(rows: list[Row]) -> float:
        width = _usual_width(rows)
        return sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0.0

    separator = max(candidates, key=lambda mark: evenness(candidates[mark]))
    # Spaces are also found within cells, so they count only where nothing else will do.
    if evenness(candidates[separator]) == 0 and evenness(spaced) > 0.5:
        return " ", spaced
    return separator, candidates[separator]


def _split(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    for cells in reader:
        if any(cells):
            rows.append(Row(cells, reader.line_num))
        if len(rows) == SAMPLE_ROWS:
            break
    return rows


def _usual_width(rows: list[Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _first_table_row(rows: list[Row]) -> int:
    """Pass over titles and comments: leading rows of words that fill little of the table."""
    width = _usual_width(rows)
    for index, row in enumerate(rows[:-1]):
        filled = [cell for cell in row.cells if cell.strip()]
        is_comment = filled[0].startswith("#") and len(row.cells) != width
        is_short = len(row.cells) < width - 1 or (len(filled) == 1 and width > 1)
        is_title = is_short and row.cells[0] != "" and not all(map(is_number_word, filled))
        if not (is_comment or is_title):
            return index
    return 0


def _is_header(rows: list[list[str]]) -> bool:
    """Each column votes on whether its first cell is like those below it."""
    counted = [cell for cell in rows[0] if cell]
    if len(counted) > 2 and counted == [str(i) for i in range(len(counted))]:
        return True  # as pandas writes a frame with no names
    like = unlike = 0
    for place, first in enumerate(rows[0]):
        below = [row[place] for row in rows[1:] if row[place:] and not is_missing_word(row[place])]
        numbers = [cell for cell in below if is_number_word(cell)]
        if is_missing_word(first):
            continue
        if is_number_word(first):  # may be a name too, such as a year or a wavelength
            like += first in below or _magnitude(first) in map(_magnitude, numbers)
        elif first in below:
            like += 1
        else:
            unlike += len(numbers) > 0.9 * len(below) or len(set(below)) < len(below) / 2
    if like or unlike:
        return unlike >= like
    return not any(map(is_number_word, rows[0]))


def _magnitude(number: str) -> int:
    return len(re.split(r"[.,]", number)[0].lstrip("+-0"))


def _unquote(cell: str) -> str:
    return re.sub(r"^'(.*)'$", r"\1", cell.strip())


def _parse(text: str, path: Path, separator: str, width: int, skip: int) -> pd.DataFrame:
    # DuckDB is told the dialect: left to guess, it reads a ragged file as a single column.
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:  # type: ignore[arg-type]
        clean = Path(folder, "table.csv")
        clean.write_bytes(("\n" * skip + text.split("\n", skip)[-1]).encode())
        try:
            table = database.read_csv(
                str(clean),
                auto_detect=False,
                header=False,
                skiprows=skip,
                sep=separator,
                quotechar='"',
                escapechar='"',
                columns={str(i): "VARCHAR" for i in range(width)},
            ).to_arrow_table()
        except duckdb.Error as error:
            line = re.search(r"Line: (\d+)", str(error))
            raise InputError(
                f"{f'Line {line[1]}' if line else 'A line'} of {path} does not have the {width} "
                f"cells of the other rows, separated by {separator!r}. Check it, and its quotes."
            ) from error
    frame = table.to_pandas().set_axis(range(width), axis=1).astype("str")
    if "'" in text:
        return frame.apply(
            lambda cells: cells.str.strip().str.replace(r"^'(.*)'$", r"\1", regex=True)
        )
    return frame
