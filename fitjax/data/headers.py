"""Where a text table starts, and whether its first row names the columns."""

import re

import numpy as np

from fitjax.data.columns import is_missing_word, is_number_word
from fitjax.data.dialect import Row, usual_width
from fitjax.data.schema import USUAL_TARGETS, Schema

MOST_TITLES = 100


def divide(rows: list[Row], asked: bool | None, like: Schema | None) -> tuple[Row | None, int]:
    """The header, if there is one, and the place of the first row of data."""
    leading = range(min(len(rows), MOST_TITLES))
    if like and asked is not False:
        if (at := next((i for i in leading if like.is_header(rows[i].cells)), None)) is not None:
            return _uncommented(rows[at], rows[at + 1 :]), at + 1
        if not (asked or like.has_names):  # pandas names such columns by their positions
            asked = len(rows) > 1 and _is_counting_header(rows) and "0" in rows[0].cells

    at = _past_titles(rows)
    if asked or (asked is None and _is_header(rows[at:])):
        if asked and at and not _is_header(rows[at:]) and rows[at - 1].cells[0].startswith("#"):
            at -= 1
        return _uncommented(rows[at], rows[at + 1 :]), at + 1

    # With no header below it, a row is passed over only if it cannot be data.
    at = next((i for i in range(at) if not _is_remark(rows[i], rows[at:])), at)
    if at and asked is None and rows[at - 1].cells[0].startswith("#"):  # as NumPy writes names
        header = _uncommented(rows[at - 1], rows[at:])
        if len(header.cells) == usual_width(rows[at:]) > 1:
            return header, at
    return None, at


def _past_titles(rows: list[Row]) -> int:
    """Past comments, and rows of words that fill less of the table than the next one does."""
    width = usual_width(rows)
    used = sum(map(any, zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)))
    for at, row in enumerate(rows[: min(len(rows) - 1, MOST_TITLES)]):
        filled, below = [cell for cell in row.cells if cell], rows[at + 1 :]
        is_comment = filled[0].startswith("#")
        is_short = len(row.cells) < width - 1 or len(filled) == 1 < used
        if (is_comment and len(row.cells) != width) or (
            is_short and row.cells[0] and not is_number_word(filled[0])
        ):
            continue
        # Any other may be a header with a name missing, or a row with gaps.
        if not ((is_comment or len(filled) < used) and _names_numbers(below)):
            return at
    return 0 if len(rows) < 3 else min(len(rows) - 1, MOST_TITLES)


def _names_numbers(rows: list[Row]) -> bool:
    """Whether the first row is all words, and one of them stands over numbers."""
    first = rows[0].cells
    return not any(map(is_number_word, first)) and any(
        not is_missing_word(cell) and _are_numbers(_below(rows, place))
        for place, cell in enumerate(first)
    )


def _is_remark(row: Row, body: list[Row]) -> bool:
    filled = [cell for cell in row.cells if cell]
    if filled[0].startswith("#"):
        return True
    if len(row.cells) == usual_width(body):
        place = row.cells.index(filled[0])
        return not is_missing_word(filled[0]) and _are_numbers(_below([row, *body], place))
    return len(filled) == 1 or (len(filled) == 2 and not any(map(is_number_word, filled)))


def _uncommented(header: Row, body: list[Row]) -> Row:
    first, *others = header.cells
    if first == "#" and len(others) == usual_width(body):
        return header._replace(cells=others)
    return header._replace(cells=[first.removeprefix("# ") if len(first) > 2 else first, *others])


def _is_header(rows: list[Row]) -> bool:
    """Each column votes on whether its first cell is like those below it."""
    first = rows[0].cells
    others = [row for row in rows if row.cells != first]
    # Files that are laid end to end repeat their header.
    if len(others) > 0.9 * len(rows) or _names_numbers([rows[0], *others]):
        rows = [rows[0], *others]
    if _is_counting_header(rows):
        return True
    like = unlike = 0
    for place, cell in enumerate(first):
        if is_missing_word(cell):
            continue
        below = _below(rows, place)
        if is_number_word(cell):
            like += cell in below or _magnitude(cell) in map(
                _magnitude, filter(is_number_word, below)
            )
        elif cell in below:
            like += 1
        elif cell.lower() in USUAL_TARGETS:
            return True
        else:
            unlike += _are_numbers(below) or len(set(below)) < len(below) / 2
    like += bool(like) and any(map(is_missing_word, first[1:]))  # names have no gaps
    return unlike >= like if like or unlike else not any(map(is_number_word, first))


def _is_counting_header(rows: list[Row]) -> bool:
    """Of positions, years or wavelengths."""
    return _counts_up(rows[0].cells) and not any(_counts_up(row.cells) for row in rows[1:4])


def _counts_up(cells: list[str]) -> bool:
    """Whether all its numbers, three or more, rise in equal steps from 0 by 1, or from over 100."""
    numbers = [cell for cell in cells if is_number_word(cell)]
    if len(numbers) < 3 or not all(cell.isascii() and cell.isdigit() for cell in numbers):
        return False
    steps = set(np.diff(list(map(float, numbers))))
    is_positions = numbers[0] == "0" and steps == {1} and len(numbers) == sum(map(bool, cells))
    return is_positions or (len(steps) == 1 and steps.pop() > 0 and int(numbers[0][:9]) > 100)


def _below(rows: list[Row], place: int) -> list[str]:
    cells = (row.cells[place] for row in rows[1:] if row.cells[place:])
    return [cell for cell in cells if not is_missing_word(cell)]


def _are_numbers(cells: list[str]) -> bool:
    return sum(map(is_number_word, cells)) > 0.9 * len(cells)


def _magnitude(number: str) -> int:
    return len(re.split(r"[.,]", number)[0].lstrip("+-0"))
