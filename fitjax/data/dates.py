"""Dates in their usual spellings, and the inputs that a date becomes."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from fitjax.data.columns import MISSING_WORDS, TYPO_SHARE, as_categories, stray
from fitjax.errors import InputError

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY, YEAR = r"\d{1,2}(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d{2})"
YEAR_LAST = rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.]({YEAR})(?=$|[ ,t])"
DATE = "|".join([
    r"[12]\d{3}(?:[-/.]\d{1,2}[-/.]\d{1,2}|[-/](?:0[1-9]|1[0-2]))",
    rf"\d{{1,2}}[-/]\d{{1,2}}[-/]{YEAR}|\d{{1,2}}\.\d{{1,2}}\.\d{{4}}|\d\d\.\d\d\.\d\d",
    rf"(?:[a-z]{{3,9}},? )?(?:{DAY}[- /]?{MONTH},?[- /]?{YEAR}|{MONTH}[- ](?:{DAY},?[- ])?\d{{4}})",
    rf"(?:0?[1-9]|1[0-2])/[12]\d{{3}}|[a-z]{{3}} {MONTH} +\d\d? \d\d:\d\d:\d\d \d{{4}}",
])  # fmt: skip
ZONE = r"(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)"
TIME = rf"(?:(?:t|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?{ZONE}?)?"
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
    words = _words(cells).dropna()
    words = words.iloc[:: max(len(words) // SAMPLE, 1)]
    if not (is_date := words.str.fullmatch(f"(?:{DATE}){TIME}")).any() or _too_many(~is_date):
        return False
    return any(not _too_many(_parse(words, order).isna()) for order in (True, False))


def day_first_in(cells: pd.Series) -> bool | None:
    """Whether days come before months, if more dates show one order than the other."""
    first, second = _evidence(_words(pd.Series(cells.unique())))
    return None if first == second else first > second


def as_times(cells: pd.Series, day_first: bool | None = None) -> pd.Series:
    """In UTC. `day_first` holds, unless several dates show the other order and none this one."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return pd.to_datetime(cells, utc=True)
    text = as_categories(cells) if pd.api.types.is_numeric_dtype(cells) else cells
    places, distinct = _words(text).factorize()
    words = pd.Series(distinct)
    first, second = _evidence(words)
    if first != second and (day_first is None or (max(first, second) > 1 > min(first, second))):
        day_first = first > second
    elif day_first is None and words.str.match(r"\d\d?\.\d\d?\.").any():
        day_first = True  # as all who write dots do
    times = _parse(words, day_first)
    if day_first is None and (differs := times.ne(_parse(words, True)) & times.notna()).any():
        raise InputError(
            f"In column {cells.name!r}, {words[differs].iloc[0]!r} may have its day or its month "
            "first. Set `day_first` to true or false."
        )
    for unit, digits in (("s", r"\d{9,10}"), ("ms", r"-?\d{11,13}")):  # since 1970
        counts = words[words.str.fullmatch(digits)].astype(np.int64)
        times[counts.index] = pd.to_datetime(counts, unit=unit, utc=True)
    if times.isna().any():
        error = stray(cells, np.isin(places, np.flatnonzero(times.isna())), "dates")
        if day_first is not None and _parse(words, not day_first).notna().all():
            raise InputError(f"{error} With `day_first` {not day_first}, all of them are dates.")
        raise error
    return pd.Series(times.array.take(places, allow_fill=True), cells.index, name=cells.name)


def _evidence(words: pd.Series) -> tuple[int, int]:
    """How many days can only be in the first place, and how many only in the second."""
    days = words.str.replace("[ ,t].*", "", regex=True).drop_duplicates()
    parts = days.str.extract(f"^{YEAR_LAST}").dropna()
    return int((parts[0].astype(int) > 12).sum()), int((parts[1].astype(int) > 12).sum())


def _words(cells: pd.Series) -> pd.Series:
    words = cells.astype("str").str.strip().str.lower()
    return words.mask(words.isin([*MISSING_WORDS, "nat"]) | words.str.startswith("9999-12-31"))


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
