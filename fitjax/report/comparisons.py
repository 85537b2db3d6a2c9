"""A study's figures: paired differences, scores along an axis, and the course of a search."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fitjax.report import style, summary
from fitjax.report.style import Chart
from fitjax.wording import is_number, labels_text, setting_text

Results = Mapping[str, Any]
MOST_ROWS, MOST_TICKS = 20, 10
BLOWN_UP = 1_000  # times the median loss
SMALL = {"width": 2.8, "height": 2.1}
EDGE = "The best is at the edge of what was tried: look beyond it."


def charts(results: Results) -> Iterator[Chart]:
    command = results["command"]
    if command == "tune":
        yield from _search(results)
    elif command == "curve":
        over = results["over"]
        axis, other = {"capacity": ("width", ["depth"])}.get(over, (over, []))
        yield _along(results, axis, other)
    elif len(results["summary"]) > 1:
        yield from _forests(results)
    if command == "sweep":
        for column in results["columns"][:4]:
            if len({setting_text(row[column]) for row in results["summary"]}) > 2:
                yield _along(results, column, [c for c in results["columns"] if c != column])
    if results["resampled"]:
        yield _decomposition(results)
    for remedy, points in results.get("by_strength", {}).items():
        yield _strengths(results, remedy, points)


def _forests(results: Results) -> Iterator[Chart]:
    rows, best = results["summary"], results["best_row"]
    caption = (
        "Paired by fold. Each 95% interval allows for the folds' overlap and for the number of "
        "comparisons. Green is better, orange worse, and grey a tie."
    )
    yield _forest(results, "differences", 0, summary.baseline(results), "difference", caption)
    if best and len(rows) > 2 and results["command"] != "ablate":
        caption = "The same, from the best. An interval that crosses zero is a tie with it."
        name = summary.name(results, rows[best]) if results["command"] == "compare" else "the best"
        yield _forest(results, "behind_best", best, name, "behind_best", caption)


def _forest(
    results: Results, name: str, zero: int, baseline: str, column: str, caption: str
) -> Chart:
    rows = [
        results["summary"][place] for place in summary.order(results, MOST_ROWS) if place != zero
    ]
    names = [summary.name(results, row) for row in rows]
    figure, axes = style.rows_panel(names, f"difference in {results['metric']}")
    axes.axvline(0, color=style.INK, linewidth=1)
    for place, (mean, low, high) in enumerate(_in_range(results, rows, _estimate(rows, column)).T):
        colour = style.GREY
        if low * high > 0:
            colour = style.GREEN if results["sign"] * mean < 0 else style.ORANGE
        axes.plot([low, high], [place, place], color=colour, linewidth=2, solid_capstyle="butt")
        axes.plot(mean, place, "o", color=colour, mec="white", ms=7)
    style.few_ticks(axes.xaxis)
    return Chart(name, "Comparison", f"Against {baseline}", caption, figure)


def _along(results: Results, column: str, others: Sequence[str]) -> Chart:
    """A line for each value of the other columns, or for the best one's where there are many."""
    metric, best = results["metric"], results["summary"][results["best_row"]]

    def group(row: Results) -> str:
        return labels_text({name: row[name] for name in others})

    lines: dict[str, list[Results]] = {}
    for row in summary.along(results["summary"], column):
        lines.setdefault(group(row), []).append(row)
    if len(lines) > len(style.SERIES):
        lines = {group(best): lines[group(best)]}
    shown = summary.along([row for rows in lines.values() for row in rows], column)
    names = list(dict.fromkeys(setting_text(row[column]) for row in shown))

    def place(row: Results) -> float:
        return row[column] if column == "rows" else names.index(setting_text(row[column]))

    figure, axes = style.panel("training rows" if column == "rows" else column, metric)
    for (name, rows), colour in zip(lines.items(), style.SERIES, strict=False):
        _band(
            axes,
            list(map(place, rows)),
            _in_range(results, rows, _estimate(rows, metric)),
            colour,
            name or "held-out",
        )
        if len(lines) == 1 and metric == "loss":
            train = np.array([row["train_loss"] for row in rows], np.float64)
            axes.plot(
                list(map(place, rows)),
                _in_range(results, rows, train),
                "o-",
                color=style.BLUE,
                ms=4,
                label="training",
            )
    _ring(axes, place(best), best[metric])
    if column != "rows":
        step = -(-len(names) // MOST_TICKS)
        turned = {"rotation": 35, "ha": "right"} if len("".join(names[::step])) > 38 else {}
        style.name_ticks(
            axes.xaxis, [n if i % step == 0 else "" for i, n in enumerate(names)], 14, **turned
        )
    style.legend(axes)
    edge = f" {EDGE}" if summary.is_at_edge(results, column) else ""
    caption = f"Means over folds, with 95% intervals. The ring marks the best.{edge}"
    return Chart(f"by_{column}", "Comparison", f"{metric} by {column}", caption, figure)


def _strengths(results: Results, remedy: str, points: Sequence[Results]) -> Chart:
    estimate = np.array([[p[k] for p in points] for k in ("mean", "low", "high")], np.float64)
    fields = [name.removeprefix("model.") for name in points[0]["strength"]]
    figure, axes = style.panel(", ".join(fields), results["metric"], **SMALL)
    _band(axes, range(len(points)), estimate, style.ORANGE)
    plain = results["summary"][0][results["metric"]]
    axes.axhline(plain or np.nan, color=style.GREY, ls="--", lw=1)
    best = int(np.nan_to_num(results["sign"] * estimate[0], nan=np.inf).argmin())
    _ring(axes, best, estimate[0, best])
    labels = ["\n".join(map(setting_text, point["strength"].values())) for point in points]
    axes.set_xticks(range(len(points)), labels)
    axes.set_xlim(-0.4, len(points) - 0.6)
    means = [p["mean"] for each in results["by_strength"].values() for p in each if p["mean"]]
    means += [plain] if plain else []
    if means and (margin := 0.2 * np.ptp(means)):  # one scale for all remedies
        axes.set_ylim(min(means) - margin, max(means) + margin)
    style.few_ticks(axes.yaxis)
    caption = {0: "Best at its weakest.", len(points) - 1: "Best at its strongest."}
    name = "_".join(["by", *fields])
    return Chart(name, "Each remedy by strength", remedy, caption.get(best, ""), figure)


def _decomposition(results: Results) -> Chart:
    places = summary.order(results, MOST_ROWS)
    rows = [results["summary"][place] for place in places]
    figure, axes = style.rows_panel([summary.name(results, row) for row in rows], "loss")
    bias, variance = (
        _in_range(results, rows, _estimate(rows, part)[0]) for part in ("bias", "variance")
    )
    axes.barh(range(len(rows)), bias, 0.6, color=style.BLUE, label="bias and noise")
    axes.barh(range(len(rows)), variance, 0.6, bias, color=style.ORANGE, label="variance")
    style.legend(axes, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    caption = (
        f"From {results['seeds']} bootstrap samples of each fold. More rows, averaging and "
        "regularisers lower the variance; more capacity or better features lower the bias."
    )
    return Chart("bias_variance", "Comparison", "Bias and variance", caption, figure)


def _search(results: Results) -> Iterator[Chart]:
    rows, metric, sign = results["summary"], results["metric"], results["sign"]
    scores, best = _estimate(rows, metric)[0], results["best_row"]
    finished = np.array([row.get("outcome") not in ("pruned", "diverged") for row in rows])
    # The worst trials would flatten the rest, so they are drawn at the rim.
    rim = sign * np.nanquantile(sign * scores, 0.9, method="higher")
    shown = sign * np.fmin(sign * scores, sign * rim)

    def scatter(axes: Axes, x: np.ndarray) -> None:
        axes.plot(
            x[~finished], shown[~finished], "x", color=style.GREY, ms=4, alpha=0.6, label="pruned"
        )
        axes.plot(x[finished], shown[finished], "o", color=style.ORANGE, ms=4, label="finished")
        _ring(axes, x[best], scores[best])

    figure, axes = style.panel("trial", metric)
    so_far = sign * np.fmin.accumulate(np.where(finished, sign * shown, np.nan))
    axes.step(range(len(rows)), so_far, where="post", color=style.BLUE, label="best so far")
    scatter(axes, np.arange(len(rows)))
    style.few_ticks(axes.xaxis, integer=True)
    style.legend(axes, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    caption = "Trial 0 is the recipe as given. The worst tenth is drawn at the rim."
    yield Chart("search", "Comparison", "The search", caption, figure)

    for name, space in results["space"].items():
        figure, axes = style.panel(name, metric, **SMALL)
        style.few_ticks(axes.yaxis)
        if isinstance(space, list):
            names = list(dict.fromkeys(setting_text(row[name]) for row in rows))
            scatter(axes, np.array([names.index(setting_text(row[name])) for row in rows]))
            style.name_ticks(axes.xaxis, names, 10)
            axes.set_xlim(-0.5, len(names) - 0.5)
        else:
            values = [row[name] if isinstance(row[name], Real) else np.nan for row in rows]
            x = np.array(values, np.float64)
            scatter(axes, np.where((x >= space["low"]) & (x <= space["high"]), x, np.nan))
            if space["log"]:
                axes.set_xlim(space["low"] / 1.3, space["high"] * 1.3)
                style.use_log(axes.xaxis, space["high"] / space["low"])
        caption = EDGE if summary.is_at_edge(results, name) else ""
        yield Chart(f"by_{name}", "The trials by each setting", name, caption, figure)


def _estimate(rows: Sequence[Results], name: str) -> np.ndarray:
    """Means, lows and highs, with NaN for null."""
    return np.array(
        [[row[name + end] for row in rows] for end in ("", "_low", "_high")], np.float64
    )


def _in_range(results: Results, rows: Sequence[Results], values: np.ndarray) -> np.ndarray:
    """NaN for rows that blew up, which would flatten all the others. The table still has them."""
    losses = _estimate(results["summary"], "loss")[0]
    ceiling = BLOWN_UP * np.nanquantile(losses, 0.5, method="lower")
    return np.where(_estimate(rows, "loss")[0] <= ceiling, values, np.nan)


def _band(
    axes: Axes, x: Sequence[float], estimate: np.ndarray, colour: str, name: str = ""
) -> None:
    axes.fill_between(x, *estimate[1:], color=colour, alpha=0.12, linewidth=0)
    axes.plot(x, estimate[0], "o-", color=colour, ms=4, label=style.label(name))


def _ring(axes: Axes, x: float, y: float | None) -> None:
    if is_number(y):
        axes.plot(x, y, "o", ms=11, mfc="none", mec=style.INK)
