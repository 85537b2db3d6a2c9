"""Results on one screen. Everything shown is read from what `results.json` holds."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fitjax.report import sentences, summary
from fitjax.wording import printable

Results = Mapping[str, Any]
OUTCOME_STYLES = {"better": "green", "worse": "red"}
VERDICT_STYLES = {"good_fit": "green", "diverged": "red", "inconclusive": "blue"}
MOST_ROWS = {"tune": 5}
USUAL_ROWS = 30


def show(results: Results, console: Console, saved: str) -> None:
    """The data, the scores and then the verdict, with `saved` before the advice."""
    console.print(_text(f"{results['data']}: {sentences.data(results)}", "bold"))
    warnings = [_text(f"Warning: {warning}", "yellow") for warning in results["warnings"]]
    for part in (*sentences.columns(results), *warnings, "", *_scores(results), ""):
        console.print(_text(part) if isinstance(part, str) else part)
    show_diagnosis(results["diagnosis"], console, saved)


def show_diagnosis(diagnosis: Results, console: Console, saved: str = "") -> None:
    console.print(_verdict(diagnosis))
    console.print(Padding(_text(" ".join(diagnosis["evidence"])), (0, 0, 0, 2), expand=False))
    if diagnosis["winner"] and diagnosis["winner"]["subject"] != diagnosis["subject"]:
        console.print(_verdict(diagnosis["winner"]))
    for warning in diagnosis["checks"].values():
        console.print(_text(f"Check: {warning}", "yellow"))
    console.print()
    if saved:
        console.print(*map(_text, saved.splitlines()), sep="\n", soft_wrap=True)
    console.print(_text(diagnosis["advice"]))
    console.print(_text(f"  {diagnosis['command']}", "bold"), soft_wrap=True)


def _verdict(diagnosis: Results) -> Text:
    verdict, subject = diagnosis["verdict"], diagnosis["subject"]
    return Text.assemble(
        _text(f"Verdict{f' on {subject}' if subject else ''}: ", "bold"),
        _text(verdict, f"bold {VERDICT_STYLES.get(verdict, 'yellow')}"),
        _text(f". {diagnosis['headline']}"),
    )


def _scores(results: Results) -> Iterator[RenderableType]:
    yield from sentences.training(results)
    if results["command"] == "fit":
        if results["validation"]:
            scores = sentences.scores(results["validation"])
            yield f"Validation ({results['validation_rows']:,} rows): {scores}"
    elif len(results["summary"]) == 1:
        (row,) = results["summary"]
        yield f"{sentences.model(results)}. Means over folds, with 95% intervals:"
        for name in [*results["validation"], *["bias", "variance"] * results["resampled"]]:
            yield f"  {name:18} {summary.interval(row, name)}"
    else:
        yield from _table(results)
        main, *others = sentences.conclusion(results)
        yield Text.assemble(_text(main, "bold"), *(_text(f" {other}") for other in others))
    if shipped := " ".join(sentences.shipped(results)):
        yield shipped
    if "test" in results:
        scores = sentences.scores(results["test"])
        yield _text(f"Test ({results['test_rows']:,} rows, scored once): {scores}", "bold")


def _table(results: Results) -> Iterator[RenderableType]:
    shown = summary.summary_table(results, MOST_ROWS.get(results["command"], USUAL_ROWS), True)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    table.add_column("")
    table.add_column(shown.name_titles[0], overflow="fold")
    for title in (*shown.number_titles, ""):
        table.add_column(_text(title), justify="right" if title else "left", no_wrap=True)
    for row in shown.rows:
        table.add_row(
            *map(_text, (row.mark, *row.names, *row.numbers)),
            Text(row.outcome, OUTCOME_STYLES.get(row.outcome, "")),
            style="bold" if row.mark == "*" else "dim" if row.is_reference else "",
        )
    yield table
    more = f" {shown.left_out:,} more rows are in summary.csv." if shown.left_out else ""
    yield _text(f"* best network, = tied with it. {summary.NOTE}{more}", "dim")
    yield ""


def _text(words: str, style: str = "") -> Text:
    """Users' names stay text: neither rich's markup nor a terminal's escape codes."""
    return Text(printable(words), style)
