"""A study's summary as a table of text, which the terminal, the page and a paper all show."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from fitjax.wording import REFERENCE, is_number, labels_text, number, setting_text

Results = Mapping[str, Any]
UNRANKED = ("ablate", "curve")
EDGE_SHARE = 0.05  # of a searched range
NOTE = (
    "Means over folds, with 95% intervals that allow for the folds' overlap and, in the "
    "differences, for the number of comparisons."
)


class Row(NamedTuple):
    mark: str  # `*` for the best network, `=` for one that is tied with it
    names: list[str]
    numbers: list[str]
    outcome: str
    is_reference: bool


class Table(NamedTuple):
    name_titles: list[str]
    number_titles: list[str]
    rows: list[Row]
    left_out: int  # rows


def summary_table(results: Results, most: int | None = None, one_name: bool = False) -> Table:
    """At most `most` rows and the baseline. With `one_name`, a row's settings share a column."""
    metric, rows = results["metric"], results["summary"]
    others = [m for m in ("loss", "accuracy", "r2") if m != metric and m in results["validation"]]
    extra = ["bias", "variance"] if results["resampled"] else others[:1]
    columns, compares = results["columns"], len(rows) > 1
    scale = results["validation"][metric]  # one number of decimals, so that the points line up

    def row_of(place: int) -> Row:
        row = rows[place]
        numbers = [interval(row, metric, scale), *(number(row[name], 3) for name in extra)]
        if compares:
            is_compared = place and is_number(row["difference"])
            numbers.append(interval(row, "difference", scale, "+") if is_compared else "")
        outcome = row["outcome"] if place else ""
        return Row(
            mark=""
            if not compares
            else "*"
            if place == results["best_row"]
            else "=" * row["tied_with_best"],
            names=[name(results, row)]
            if one_name or not columns
            else [setting_text(row[c]) for c in columns],
            numbers=numbers,
            outcome=f"{row['diverged']} diverged" if row["diverged"] else outcome,
            is_reference=str(row.get("remedy")).startswith(REFERENCE),
        )

    places = order(results, most)
    title = {"compare": "remedy", "ablate": "variant"}.get(results["command"], "setting")
    return Table(
        name_titles=[title] if one_name or not columns else list(columns),
        number_titles=[metric, *extra, *[f"{metric} vs {baseline(results)}"] * compares],
        rows=list(map(row_of, places)),
        left_out=len(rows) - len(places),
    )


def order(results: Results, most: int | None = None) -> list[int]:
    """The rows to show: as they were asked for, or else the best first."""
    rows = results["summary"]

    def rank(place: int) -> tuple[bool, float]:
        value = rows[place][results["metric"]]
        cost = results["sign"] * value if is_number(value) else math.inf
        return rows[place].get("outcome") == "pruned", cost

    ranked = sorted(range(len(rows)), key=rank)
    shown = list(dict.fromkeys([*ranked[:most], 0]))
    return sorted(shown) if results["command"] in UNRANKED else shown


def name(results: Results, row: Results) -> str:
    columns = [results["over"]] if results.get("over") in ("width", "depth") else results["columns"]
    labels = {column: row[column] for column in columns if column != "weights"}
    return labels_text(labels) or results["model"]["name"]


def baseline(results: Results) -> str:
    names = {"compare": "plain", "ablate": "all on", "tune": "trial 0"}
    return names.get(results["command"], "the first")


def along(rows: Sequence[Results], column: str) -> list[Results]:
    """Sorted by a column of numbers. Any other keeps its order."""
    are_numbers = all(isinstance(row[column], Real) for row in rows)
    return sorted(rows, key=lambda row: row[column]) if are_numbers else list(rows)


def is_at_edge(results: Results, column: str) -> bool:
    """Whether a better value may lie beyond those tried. None lies below 0, nor past all rows."""
    value = results["summary"][results["best_row"]][column]
    if column == "rows" or not isinstance(value, Real) or not value:
        return False
    if results["command"] != "tune":
        tried = [row[column] for row in results["summary"] if isinstance(row[column], Real)]
        is_least = value == 1 and column in ("width", "depth", "patience")
        return len(set(tried)) > 2 and (
            value == max(tried) or (value == min(tried) and not is_least)
        )
    space = results["space"][column]
    if isinstance(space, list) or not results["best_row"]:
        return False
    low, at, high = map(math.log if space["log"] else float, (space["low"], value, space["high"]))
    share = (at - low) / (high - low)
    return share > 1 - EDGE_SHARE or (share < EDGE_SHARE and space["low"] > 0)


def interval(row: Results, name: str, scale: float | None = None, sign: str = "") -> str:
    """`mean ± half`, both to the third significant digit of `scale`, or else of the mean."""
    mean, high = row[name], row[f"{name}_high"]
    if not (is_number(mean) and is_number(high)):
        return number(mean)
    size = abs(scale or mean) or 1
    if not 1e-4 <= size < 1e6 or abs(mean) >= 1e6:
        return f"{mean:{sign}.2e} ± {high - mean:.1e}"
    decimals = max(2 - math.floor(math.log10(size)), 0)
    return f"{mean:{sign}.{decimals}f} ± {high - mean:.{decimals}f}"
