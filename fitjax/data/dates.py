"""Dates in their usual spellings, and the inputs that a date becomes."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from fitjax.data.columns import MISSING_WORDS, TYPO_SHARE, as_numbers
from fitjax.errors import InputError

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY, YEAR = r"\d{1,2}(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d{2})"
YEAR_LAST = rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.]({YEAR})(?=$|[ ,t])"
DATE = "|".join([
    r"[12]\d{3}(?:[-/.]\d{1,2}[-/.]\d{1,2}|[-/](?:0[1-9]|1[0-2]))",
    rf"\d{{1,2}}[-/]\d{{1,2}}[-/]{YEAR}|\d{{1,2}}\.\d{{1,2}}\.\d{{4}}|\d\d\.\d\d\.\d\d",
    rf"(?:[a-z]{{3,9}},? )?(?:{DAY}[- /]?{MONTH},?[- /]?{YEAR}|{MONTH}[- ](?:{DAY},?[- ])?\d{{4}})",
])  # fmt: skip
ZONE = r"(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)"
TIME = rf"(?:(?:t|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?{ZONE}?)?"
SAMPLE, MOST_SPELLINGS = 1_000, 8
DAYS_A_YEAR = 365.2425
DATE_RULE = (
    f"A date is d, the days since 1970 in UTC. Its year is the angle 2 pi d / {DAYS_A_YEAR}, its "
    "week 2 pi floor(d) / 7, and its day 2 pi d. The weekend is 1 on Saturday and Sunday, else 0."
)

# Each is a function of the days since 1970, a Thursday.
CYCLES: dict[str, dict[str, Callable[[np.ndarray], np.ndarray]]] = {
    "year": {
        "sine of the year": lambda days: np.sin(2 * np.pi * days / DAYS_A_YEAR),
        "cosine of the year": lambda days: np.cos(2 * np.pi * days / DAYS_A_YEAR),
    },
    "week": {
        "sine of the week": lambda days: np.sin(2 * np.pi * (np.floor(days) % 7) / 7),
        "cosine of the week": lambda days: np.cos(2 * np.pi * (np.floor(days) % 7) / 7),
        "weekend": lambda days: (np.floor(days) + 3) % 7 // 5,
    },
    "day": {
        "sine of the day": lambda days: np.sin(2 * np.pi * (days % 1)),
        "cosine of the day": lambda days: np.cos(2 * np.pi * (days % 1)),
    },
}


def cycles_of(days: np.ndarray) -> tuple[str, ...]:
    """Those that these dates go round, and at more than one point."""
    days = days[~np.isnan(days)]
    span = np.ptp(days) if len(days) else 0
    goes_round = {
        "year": span >= 300 and np.ptp((days + 5) % DAYS_A_YEAR) > 10,
        "week": span >= 6
        and np.ptp(np.floor(days) % 7) > 0
        and len(np.unique(days // 1)) > span / 25 - 1,
        "day": span > 0 and np.ptp(days % 1) > 0,
    }
    return tuple(name for name, does in goes_round.items() if does)


def are_dates(cells: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(cells):
        return False
    if pd.api.types.infer_dtype(cells) in ("datetime64", "datetime", "date", "period"):
        return True
    words = _words(cells.iloc[:: max(len(cells) // SAMPLE, 1)]).dropna()
    if not (is_date := words.str.fullmatch(f"(?:{DATE}){TIME}")).any() or _too_many(~is_date):
        return False
    return any(not _too_many(_parse(words, order).isna()) for order in (True, False))


def day_first_in(cells: pd.Series) -> bool | None:
    """Whether days come before months, if some date shows it."""
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_datetime64_any_dtype(cells):
        return None
    days = (
        _words(pd.Series(cells.unique())).str.replace("[ ,t].*", "", regex=True).drop_duplicates()
    )
    parts = days.str.extract(f"^{YEAR_LAST}").dropna()
    first, second = ((parts[i].astype(int) > 12).sum() for i in (0, 1))
    if first != second:
        return bool(first > second)
    return True if len(parts) and days[parts.index].str.contains(".", regex=False).all() else None


def as_days(cells: pd.Series, day_first: bool | None = None) -> pd.Series:
    """Since 1970, in UTC. `day_first` settles what the dates themselves do not."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return as_numbers(cells)
    if pd.api.types.is_numeric_dtype(cells):  # days already, unless they are spelled 20240331
        if not cells.dropna().between(1e7, 1e8).all():
            return cells.astype(np.float64)
        cells = cells.round().astype("Int64")
    places, words = _words(cells).factorize()
    words = pd.Series(words)
    shown = day_first_in(words)
    times = _parse(words, order := day_first if shown is None else shown)
    if order is None and (differs := times.ne(_parse(words, True)) & times.notna()).any():
        raise InputError(
            f"In column {cells.name!r}, {words[differs].iloc[0]!r} may have its day or its month "
            "first. Set `day_first` to true or false."
        )
    if times.isna().any():
        row = int(np.isin(places, np.flatnonzero(times.isna())).argmax())
        raise InputError(
            f"Column {cells.name!r} holds dates, but its row {row + 1} has "
            f"{str(cells.iloc[row])[:40]!r}. Mend or empty that cell. In training, you can also "
            "list a feature under `categorical` or `drop`."
        )
    return pd.Series(np.append(as_numbers(times), np.nan)[places], cells.index, name=cells.name)


def _words(cells: pd.Series) -> pd.Series:
    words = cells.astype("str").str.strip().str.lower()
    return words.mask(words.isin([*MISSING_WORDS, "nat"]))


def _too_many(is_odd: pd.Series) -> bool:
    return bool(is_odd.sum() > min(max(1, TYPO_SHARE * len(is_odd)), (len(is_odd) - 1) / 2))


def _parse(words: pd.Series, day_first: bool | None) -> pd.Series:
    """NaT where a word is no date. Numbers are put in ISO's order first, so nothing is guessed."""
    order = r"\3-\2-\1\4" if day_first else r"\3-\1-\2\4"
    is_date = words.str.fullmatch(rf"(?:{DATE}|\d{{8}}){TIME}")
    text = words.str.replace(
        r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})($|[ ,t])", order, regex=True
    )
    for short, century in ((r"69|[7-9]\d", "19"), (r"\d\d", "20")):  # as POSIX reads them
        text = text.str.replace(
            rf"^((?:{short})-\d{{1,2}}-\d{{1,2}}(?:$|[ ,t]))", rf"{century}\1", regex=True
        )
    text = text.where(is_date & ~text.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)")).str.upper()
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    for attempt in range(MOST_SPELLINGS + 1):
        if (left := text[times.isna() & text.notna()]).empty:
            break
        # One format for many is a hundred times quicker than a guess for each.
        with warnings.catch_warnings(action="ignore"):
            guess = pd.tseries.api.guess_datetime_format(left.iloc[attempt % len(left)].title())
            is_last = guess is None or attempt == MOST_SPELLINGS
            found = pd.to_datetime(
                left, format="mixed" if is_last else guess, errors="coerce", utc=True
            )
        times[left.index] = found.dt.as_unit("us")
        if is_last:
            break
    return times
