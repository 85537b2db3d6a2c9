"""What a column means: numbers, categories, or an id that says nothing about its row."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitjax.errors import InputError, unknown

MISSING_WORDS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
TYPO_SHARE = 0.05  # up to this share of words, a column is numbers with mistakes in it
SIGNS = "[%$€£¥ \u00a0\u202f']"
WITH_POINT = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?inf"
WITH_COMMA = r"[-+]?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)(?:e[-+]?\d+)?|[-+]?inf"
ID_NAME = re.compile(r"(?i:^(index|row|unnamed: \d+)$|(^|[\W_])(id|uuid)$)|[a-z](Id|ID)$")
FEW_LEVELS = 20  # so few distinct values are never taken for ids


def is_missing_word(cell: str) -> bool:
    return cell.strip().lower() in MISSING_WORDS


def is_number_word(cell: str) -> bool:
    return bool(
        re.fullmatch(
            f"{WITH_POINT}|{WITH_COMMA}",
            re.sub(SIGNS, "", unicodedata.normalize("NFKC", cell).lower()),
        )
    )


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
    """Numbers if the cells are numbers, else categories."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return as_categories(cells)
    numbers, is_word = _read_numbers(cells, decimal)
    if is_word.sum() > min(max(1, TYPO_SHARE * numbers.count()), numbers.count() / 2):
        return as_categories(cells)
    return _checked(cells, numbers, is_word)


def as_numbers(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """Floats, with NaN for missing values. Any other word is an error."""
    return _checked(cells, *_read_numbers(cells, decimal))


def as_categories(cells: pd.Series) -> pd.Series:
    """Text with no space around it, and NaN for empty cells. `3.0` is spelled `3`."""
    text = cells.astype("str").str.strip().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text == "")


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
        lambda these: pd.to_numeric(as_categories(these), errors="coerce").astype(np.float64),
    ):
        if (lost := places < 0).any():
            keys = key(known).dropna().drop_duplicates(keep=False)
            places[lost] = key(values[lost]).map(pd.Series(keys.index, keys.to_numpy())).fillna(-1)
    return places


def is_id(values: pd.Series) -> bool:
    """Whether a column mostly names its rows: near-unique text, a row counter, or a named id."""
    present = values.dropna()
    is_number = pd.api.types.is_numeric_dtype(values)
    if is_number and not (present % 1 == 0).all():
        return False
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


def _read_numbers(cells: pd.Series, decimal: str | None) -> tuple[pd.Series, pd.Series]:
    """The cells as floats, and which of them are neither a number nor missing."""
    no_words = pd.Series(False, cells.index)
    if pd.api.types.is_datetime64_any_dtype(cells):
        return (cells - pd.Timestamp(0, tz=cells.dt.tz)) / pd.Timedelta(days=1), no_words
    if pd.api.types.is_timedelta64_dtype(cells):
        return cells / pd.Timedelta(days=1), no_words
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(np.float64), no_words

    text = cells.astype("str").str.strip()
    if decimal != ",":
        try:  # most columns are plain numbers, and this is much the quickest way to read them
            return text.astype("float64[pyarrow]").astype(np.float64), no_words
        except ValueError:
            pass
    text = text.str.normalize("NFKC").str.lower().replace({"true": "1", "false": "0"})
    text = text.mask(text.isin(MISSING_WORDS)).str.replace(SIGNS, "", regex=True)
    fits = {".": text.str.fullmatch(WITH_POINT), ",": text.str.fullmatch(WITH_COMMA)}
    if decimal is None:
        decimal = max(fits, key=lambda mark: fits[mark].sum())
        with_comma = text.str.contains(",")
        if with_comma.any() and fits["."].equals(fits[","]) and fits["."][with_comma].all():
            raise InputError(
                f"In column {cells.name!r}, the comma of {cells[with_comma].iloc[0]!r} may mark "
                "decimals or thousands. Set `decimal` to ',' or '.'."
            )
    plain = text.where(fits[decimal]).str.replace("," if decimal == "." else ".", "")
    return plain.str.replace(",", ".").astype(np.float64), text.notna() & ~fits[decimal]


def _checked(cells: pd.Series, numbers: pd.Series, is_word: pd.Series) -> pd.Series:
    is_bad = (is_word | (numbers.abs() > np.finfo(np.float32).max)).to_numpy()
    if is_bad.any():
        row = int(is_bad.argmax())
        raise InputError(
            f"Column {cells.name!r} holds numbers, but its row {row + 1} has "
            f"{str(cells.iloc[row])[:40]!r}. Mend or empty that cell. In training, you can also "
            "list a feature under `categorical` or `drop`, or say with `header` if it is a name."
        )
    return numbers
