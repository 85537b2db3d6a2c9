"""What a column means: numbers, categories, or an id that says nothing about its row."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitjax.errors import InputError, unknown

MISSING_WORDS = (
    "", "?", "-", "--", "\u2014", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "none",
)  # fmt: skip
UNSURE = "?"  # for a decimal mark: either may be meant
PLAINLY_MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"]
YES_OR_NO = {"no": "0", "yes": "1", "false": "0", "true": "1"}
PLAIN_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d{0,14})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
TYPO_SHARE = 0.05  # up to this share of words, a column is numbers with mistakes in it
CURRENCY = r"(?:eur|usd|gbp|chf|kr\.?|rs\.?|zł)"
SIGNS = rf" ?(?:(?:r|us)?\$|[%€£¥₹₩₽₺]) ?|^{CURRENCY} | {CURRENCY}$"
GROUPED = "([0-9])[ '\u2019]([0-9]{3})"
WITH_POINT = (
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d\d\d?)*,\d{3}|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?inf"
)
WITH_COMMA = r"[-+]?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)(?:e[-+]?\d+)?|[-+]?inf"
ID_NAME = re.compile(r"(?i:^(index|row|unnamed: \d+)$|(^|[\W_])(id|uuid)$)|[a-z](Id|ID)$")
FEW_LEVELS = 20  # so few distinct values are never taken for ids


def is_missing_word(cell: str) -> bool:
    return cell.strip().lower() in MISSING_WORDS


def is_number_word(cell: str) -> bool:
    if PLAIN_NUMBER.fullmatch(cell):
        return True
    tidy = re.sub(SIGNS, "", unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-"))
    return bool(re.fullmatch(f"{WITH_POINT}|{WITH_COMMA}", re.sub("[ '()]", "", tidy)))


def are_plain_numbers(cells: Sequence[str]) -> bool:
    """Whether floats would hold all that these say, as they would not of 007 or of a long id."""
    present = [cell for cell in cells if cell not in PLAINLY_MISSING]
    return bool(present) and all(map(PLAIN_NUMBER.fullmatch, present))


def plain_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """As floats, by the quickest way, if each is a plain number or missing. Else as they are."""
    # A cast that fails goes on to the end, and slowly.
    if len(cells) > 100 and plain_numbers(cells[:100]).type != pa.float64():
        return cells
    with contextlib.suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    text = pc.utf8_trim_whitespace(cells)
    text = pc.if_else(pc.is_in(text, pa.array(PLAINLY_MISSING, text.type)), None, text)
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(pa.float64())
    return cells


def decimal_shown(cells: Any) -> str | None:
    """The decimal mark that some of these numbers need, if none needs the other."""
    text = pd.Series(cells, dtype="str")
    commas, points = (text[text.str.contains(mark, regex=False)] for mark in ",.")
    if commas.empty and points.empty:
        return None
    fits = _fits(_tidied(pd.concat([commas, points.iloc[:: len(points) // 1000 + 1]])))
    marks = [mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()]
    return marks[0] if len(marks) == 1 else None


def decimal_of(frame: pd.DataFrame, separator: str | None, usual: str | None = None) -> str | None:
    """For the columns that leave it open: what the others show, or else `usual`."""
    some = frame.iloc[:: max(len(frame) * frame.shape[1] // 50_000, 1)]
    is_float = np.array([kind.kind == "f" for kind in some.dtypes], bool)
    each = [
        c.dropna()
        for _, c in some.loc[:, ~is_float].items()
        if pd.api.types.infer_dtype(c) == "string"
    ]
    numbers = [
        cells
        for cells in each
        if 2 * sum(map(is_number_word, cells.iloc[:20].tolist())) > min(len(cells), 20)
    ]
    has_fractions = (some.loc[:, is_float].to_numpy(float, na_value=0) % 1 > 0).any()
    mark = decimal_shown(pd.concat(numbers)) if numbers else None
    mark = mark or ("." if has_fractions else usual)
    # Among commas that separate, a decimal comma is rare. Among semicolons it is common.
    return UNSURE if (mark, separator) in ((",", ","), (None, ";")) else mark


def find_column(name: Any, columns: Iterable[str]) -> str:
    """The column with this name, else this name in another case, else this position."""
    columns = list(columns)
    text = str(name).strip()
    found = [c for c in columns if c == text] or [c for c in columns if c.lower() == text.lower()]
    if len(found) == 1:
        return found[0]
    if re.fullmatch(r"-?\d+", text) and -len(columns) <= int(text) < len(columns):
        return columns[int(text)]
    raise unknown("column", name, columns)


def interpret(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """Numbers if the cells are numbers, or yes and no. Else categories."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return as_categories(cells)
    numbers, is_word = _read_numbers(cells, decimal, with_answers=False)
    if is_word.any() and numbers.dropna().isin([0, 1]).all():
        answers, is_other = _read_numbers(cells, decimal)
        if not (is_other.any() or cells.astype("str").str.fullmatch("(?i) *none *").any()):
            return answers
    if is_word.any() and is_word.sum() > min(
        max(1, TYPO_SHARE * numbers.count()), numbers.count() / 2
    ):
        # Among many measurements, a few words such as `<0.1` are mistakes however often they come.
        is_measured = numbers.nunique() > FEW_LEVELS and cells[is_word].nunique() <= 3
        if not is_measured:
            return as_categories(cells)
    return _checked(cells, numbers, is_word)


def as_numbers(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """Floats, with NaN for missing values. Any other word is an error."""
    return _checked(cells, *_read_numbers(cells, decimal))


def as_categories(cells: pd.Series) -> pd.Series:
    """Text with no space around it, and NaN for empty cells. `3.0` is spelled `3`."""
    text = cells.astype("str").str.strip().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text == "")


def is_missing_level(categories: pd.Series) -> pd.Series:
    """`None` is a usual level, and so is `NA` among other codes in capitals."""
    spellings = pd.Series(categories.dropna().unique(), dtype="str")
    is_missing = spellings.str.lower().isin(["?", "n/a", "#n/a", "nan", "null"]) | spellings.isin(
        ["NA", "na"]
    )
    others = spellings[~is_missing]
    is_answers = others.str.lower().isin(YES_OR_NO).all()
    if not is_answers and others.str.fullmatch("[A-Z]{2,4}").mean() >= 0.5:
        is_missing &= spellings != "NA"
    return categories.isna() | categories.isin(spellings[is_missing])


def level_keys(categories: pd.Series) -> pd.Series:
    """What makes two spellings one category. Single letters are codes, so their case counts."""
    text = categories.str.normalize("NFKC")
    return text.where(text.str.len() <= 1, text.str.lower())


def find_levels(values: pd.Series, levels: Sequence[Any]) -> np.ndarray:
    """Each value's place among `levels`, or -1: as it is, else by spelling, else as a number."""
    known, values = pd.Series(levels), values.reset_index(drop=True)
    places = pd.Index(known).get_indexer(values)
    for key in (
        lambda these: level_keys(as_categories(these)),
        lambda these: pd.to_numeric(
            as_categories(these).str.lower().replace(YES_OR_NO).str.replace(",", "."),
            errors="coerce",
        ).astype(np.float64),
    ):
        if (lost := places < 0).any():
            keys = key(known).dropna().drop_duplicates(keep=False)
            places[lost] = key(values[lost]).map(pd.Series(keys.index, keys.to_numpy())).fillna(-1)
    return places


def is_id(values: pd.Series) -> bool:
    """Whether a column mostly names its rows: near-unique text, a row counter, or a named id."""
    is_number = pd.api.types.is_numeric_dtype(values)
    if is_number and any((some % 1 > 0).any() for some in (values.iloc[:100], values)):
        return False
    present = values.dropna()
    distinct = present.nunique()
    near_unique = distinct > len(present) / 2
    if ID_NAME.search(str(values.name)) and near_unique:
        return True
    if distinct <= FEW_LEVELS or not near_unique:
        return False
    if not is_number:
        return True
    # Measurements repeat when they lie this close together. Years do not, but start high.
    counts_rows = distinct == len(values) and present.max() - present.min() < 2 * distinct
    return bool(counts_rows and (0 <= present.min() <= 10 or distinct > 300))


def _read_numbers(
    cells: pd.Series, decimal: str | None, with_answers: bool = True
) -> tuple[pd.Series, np.ndarray]:
    """The cells as floats, and which of them are neither a number nor missing.

    `decimal` counts only where the column reads as well with either mark.
    """
    no_words = np.zeros(len(cells), bool)
    if pd.api.types.is_datetime64_any_dtype(cells):
        return (cells - pd.Timestamp(0, tz=cells.dt.tz)) / pd.Timedelta(days=1), no_words
    if pd.api.types.is_timedelta64_dtype(cells):
        return cells / pd.Timedelta(days=1), no_words
    if pd.api.types.is_numeric_dtype(cells):
        if cells.dtype.kind == "c":
            raise InputError(f"Column {cells.name!r} holds complex numbers. Give their parts.")
        return cells.astype(np.float64), no_words

    def like_cells(values: np.ndarray) -> pd.Series:
        return pd.Series(values, cells.index, name=cells.name)

    text = pa.chunked_array(pa.array(cells.astype("str")))
    if decimal in (",", UNSURE):  # a point is then left to the slower way
        text = pc.replace_substring(text, ".", "!")
        text = pc.replace_substring(text, ",", ".") if decimal == "," else text
    if pa.types.is_floating((plain := plain_numbers(text)).type):
        return like_cells(plain.to_numpy()), no_words

    places, spellings = cells.astype("str").factorize()
    text, counts = _tidied(pd.Series(spellings)), np.bincount(places + 1)[1:]
    text = text.replace(YES_OR_NO) if with_answers else text
    fits = _fits(text)
    mark = max(fits, key=lambda mark: (counts[fits[mark]].sum(), mark == decimal))
    is_open = text[fits[","]].str.contains("[,.]" if decimal else ",")
    if decimal in (None, UNSURE) and fits["."].equals(fits[","]) and is_open.any():
        raise InputError(
            f"In column {cells.name!r}, the mark in {spellings[is_open.idxmax()]!r} may be for "
            "decimals or thousands. Set `decimal` to ',' or '.'."
        )
    numbers = text.where(fits[mark]).str.replace("," if mark == "." else ".", "")
    numbers = numbers.str.replace(",", ".").astype("float64[pyarrow]").astype(np.float64)
    is_word = text.notna() & ~fits[mark]
    return like_cells(np.append(numbers, np.nan)[places]), np.append(is_word, False)[places]


def _tidied(text: pd.Series) -> pd.Series:
    """Without signs for units, and with a plain minus, which accountants write as brackets."""
    text = text.str.strip().str.normalize("NFKC").str.lower().str.replace("\u2212", "-")
    text = text.mask(text.isin(MISSING_WORDS)).str.replace(SIGNS, "", regex=True)
    for _ in range(2):  # a match takes the digit that the next one needs
        text = text.str.replace(GROUPED, r"\1\2", regex=True)
    return text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)


def _fits(text: pd.Series) -> dict[str, pd.Series]:
    return {".": text.str.fullmatch(WITH_POINT), ",": text.str.fullmatch(WITH_COMMA)}


def _checked(cells: pd.Series, numbers: pd.Series, is_word: np.ndarray) -> pd.Series:
    values, most = numbers.to_numpy(), np.finfo(np.float32).max
    if (is_bad := is_word | (values > most) | (values < -most)).any():
        raise stray(cells, is_bad, "numbers")
    return numbers


def stray(cells: pd.Series, is_bad: np.ndarray, kind: str) -> InputError:
    """The error for the first cell that is not of its column's kind."""
    row, value = next(cells[is_bad].items())
    return InputError(
        f"Column {cells.name!r} holds {kind}, but its row {row + 1} has {str(value)[:40]!r}. Mend "
        "or empty that cell. In training, you can also list a feature under `categorical` or "
        "`drop`, or say with `header` if it is a name."
    )
