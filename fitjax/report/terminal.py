"""Results on one screen. Everything shown is read from what `results.json` holds."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from fitjax.errors import listing

Results = Mapping[str, Any]
OUTCOME_STYLES = {"better": "green", "worse": "red"}


def show(results: Results, console: Console) -> None:
    ending = _fit(results) if results["command"] == "fit" else _study(results)
    for part in (*_data(results), "", *ending, *_held_out(results)):
        console.print(part if isinstance(part, Text | Table) else _text(str(part)))


def scores_line(scores: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {_number(value)}" for name, value in scores.items())


def _data(results: Results) -> Iterator[RenderableType]:
    categories, classes = len(results["categories"]), results["classes"]
    kinds = f" ({categories} categorical)" if categories else ""
    task = f"{results['task']}: {listing(classes, 8)}" if classes else "regression"
    yield _text(
        f"{results['data']}: {results['rows']:,} rows, {len(results['features']):,} features"
        f"{kinds}. Target {results['target']!r} ({task}).",
        "bold",
    )
    for reason, cure in (("id-like", " (--keep uses them)"), ("empty", "")):
        if names := [name for name, why in results["left_out"].items() if why == reason]:
            yield f"Left out as {reason}: {listing(names)}{cure}."
    if results["unlabelled_rows"]:
        yield f"Left out {results['unlabelled_rows']:,} row(s) with no target."
    for warning in results["warnings"]:
        yield _text(f"Warning: {warning}", "yellow")


def _fit(results: Results) -> Iterator[RenderableType]:
    yield f"{_model(results['model'])}, trained on {results['train_rows']:,} rows."
    ending = {
        "completed": "Completed {epochs} epochs; kept the weights of epoch {best_epoch}.",
        "stopped": "Stopped early after epoch {epochs}; kept the weights of epoch {best_epoch}.",
        "diverged": "Diverged in epoch {epochs}. Lower --learning_rate, or set --clip_norm.",
    }
    yield ending[results["status"]].format(**results)
    if results.get("baseline_met") is False:
        yield _text(f"The baseline of {results['recipe']['baseline']} was missed.", "yellow")
    if results["removed_features"]:
        yield f"Features removed: {listing(results['removed_features'])}."
    if results["validation"]:
        scores = scores_line(results["validation"])
        yield f"Validation ({results['validation_rows']:,} rows): {scores}"


def _study(results: Results) -> Iterator[RenderableType]:
    seeds = f" x {results['seeds']} seeds" if results["seeds"] > 1 else ""
    strengths = f", {results['strengths']} strengths a remedy" if "strengths" in results else ""
    budget = " Large data gets this smaller budget." if results.get("smaller_budget") else ""
    yield (
        f"{results['members']:,} networks: {results['folds']} folds{seeds}{strengths}, "
        f"up to {results['recipe']['epochs']} epochs.{budget}"
    )
    if results.get("given"):
        yield f"Every arm starts from {_labels(results['given'])}."
    for name, reason in results.get("skipped", {}).items():
        yield f"Skipped {name}: {reason}."
    if len(results["summary"]) == 1:
        (row,) = results["summary"]
        yield f"{_model(results['model'])}. Means over folds, with 95% intervals:"
        for name in results["validation"]:
            yield f"  {name:18} {_interval(row, name)}"
        if row["diverged"]:
            yield _text(f"{row['diverged']} of {row['members']} members diverged.", "red")
    else:
        yield _table(results)
        yield from _conclusion(results)
    refit = results.get("refit", {})
    if refit.get("removed_features"):
        yield f"Features removed: {listing(refit['removed_features'])}."
    if refit.get("status") == "diverged":
        yield _text("The final model diverged. Lower --learning_rate, or set --clip_norm.", "red")


def _table(results: Results) -> Table:
    metric, rows = results["metric"], results["summary"]
    other = "loss" if metric != "loss" else "accuracy" if results["classes"] else "r2"
    baseline = "plain" if results["command"] == "compare" else "first"
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    table.add_column("")
    table.add_column("remedy" if baseline == "plain" else "setting", overflow="fold")
    for title in (metric, other, f"{metric} vs {baseline}", ""):
        table.add_column(_text(title), justify="right" if title else "left", no_wrap=True)

    scale = results["validation"][metric]  # one number of decimals, so that the points line up

    def rank(place: int) -> float:
        value = rows[place][metric]
        return results["sign"] * value if _is_number(value) else math.inf

    for place in sorted(range(len(rows)), key=rank):
        row, is_best = rows[place], place == results["best_row"]
        labels = {name: row[name] for name in results["columns"]}
        outcome = f"{row['diverged']} diverged" if row["diverged"] else row["outcome"]
        table.add_row(
            "*" if is_best else "=" if row["tied_with_best"] else "",
            _text(row["remedy"] if baseline == "plain" else _labels(labels)),
            _interval(row, metric, scale),
            _number(row[other], 3),
            _interval(row, "difference", scale, "+") if place else "",
            Text(outcome if place or row["diverged"] else "", OUTCOME_STYLES.get(outcome, "")),
            style="bold"
            if is_best
            else "dim"
            if labels.get("remedy", "").startswith("reference")
            else "",
        )
    return table


def _conclusion(results: Results) -> Iterator[RenderableType]:
    rows, best = results["summary"], results["best"]
    yield _text(
        "* best network, = tied with it. 95% intervals, corrected for overlapping folds", "dim"
    )
    yield _text("and, in the differences, for the number of comparisons.", "dim")
    yield ""
    if results["command"] != "compare":
        yield _text(f"Best: {_labels(best)}. As the best of many, its score is optimistic.", "bold")
        return
    helped = [r["remedy"] for r in rows if r["outcome"] == "better" and r["strength"]]
    yield (
        f"Better than plain: {listing(helped)}."
        if helped
        else "No remedy is clearly better than the plain network."
    )
    strength = f" ({best['strength']})" if best["strength"] else ""
    yield _text(f"Winner: {best['remedy']}{strength}.", "bold")
    metric = results["metric"]
    for row in rows:
        kind, _, name = row["remedy"].partition(": ")
        if kind != "reference" or not _is_number(row[metric]):
            continue
        if row["tied_with_best"]:
            yield f"The {name} reference ties with it."
        elif results["sign"] * (row[metric] - results["validation"][metric]) < 0:
            yield f"The {name} reference beats it."


def _held_out(results: Results) -> Iterator[RenderableType]:
    if "test" in results:
        scores = scores_line(results["test"])
        yield _text(
            f"Test ({results['test_rows']:,} rows, scored once): {scores}",
            "bold",
        )
    for part, found in results["duplicates"].items():
        yield (
            f"{found['rows']:,} {part} row(s) repeat a training row; the loss without them is "
            f"{_number(found['without']['loss'])}."
        )


def _model(model: Results) -> str:
    hidden = model["fields"].get("hidden")
    widths = " " + "-".join(map(str, hidden)) if isinstance(hidden, list) else ""
    return f"Model {model['name']}{widths}, {model['weights']:,} weights"


def _labels(labels: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in labels.items()
    )


def _interval(row: Results, name: str, scale: float | None = None, sign: str = "") -> str:
    """`mean ± half`, both to the third significant digit of `scale`, or else of the mean."""
    mean, high = row[name], row[f"{name}_high"]
    if not (_is_number(mean) and _is_number(high)):
        return _number(mean)
    size = abs(scale or mean) or 1
    if not 1e-4 <= size < 1e6:
        return f"{mean:{sign}.2e} ± {high - mean:.1e}"
    decimals = max(2 - math.floor(math.log10(size)), 0)
    return f"{mean:{sign}.{decimals}f} ± {high - mean:.{decimals}f}"


def _number(value: float | None, digits: int = 4) -> str:
    if value is None or not _is_number(value):
        return "n/a"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:#.{digits}g}"


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _text(words: str, style: str = "") -> Text:
    """Users' names stay text: neither rich's markup nor a terminal's escape codes."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", words), style)
