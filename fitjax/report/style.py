"""How every figure looks, and how it becomes a file."""

import io
import warnings
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from fitjax.wording import printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, PURPLE, SKY, YELLOW = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#e69f00",
)
INK, GREY, FAINT = "#1f2933", "#6b7480", "#e6e9ed"
SERIES = (ORANGE, BLUE, GREEN, PURPLE, YELLOW, SKY)
WIDTH, HEIGHT = 4.8, 3.3  # inches: one panel is legible on a phone, and two fill a page
LONGEST_LABEL = 26


class Chart(NamedTuple):
    name: str  # of its file
    section: str
    title: str
    caption: str
    figure: Figure


def panels(
    count: int = 1, height: float = HEIGHT, width: float = WIDTH
) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot does not track, with panels in a row."""
    figure = Figure(figsize=(count * width, height), layout="constrained")
    row = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(GREY)
        axes.set_axisbelow(True)
        axes.tick_params(colors=GREY, labelcolor=INK, labelsize=9)
        axes.grid(axis="y", color=FAINT)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(_tick))
    return figure, row


def panel(xlabel: str, ylabel: str = "", **size: float) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(**size)  # type: ignore[arg-type]
    axes.set_xlabel(label(xlabel, 60), parse_math=False)
    axes.set_ylabel(label(ylabel, 60), parse_math=False)
    return figure, axes


def rows_panel(names: list[str], xlabel: str) -> tuple[Figure, Axes]:
    """A panel with a row for each name, the first at the top."""
    figure, axes = panel(xlabel, height=max(0.8 + 0.25 * len(names), 1.9))
    name_ticks(axes.yaxis, names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.grid(axis="x", color=FAINT)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure, axes


def name_ticks(axis: Axis, names: list[str], longest: int = LONGEST_LABEL, **options: Any) -> None:
    """Users' names stay text: a `$` in one starts no formula."""
    labels = [label(name, longest) for name in names]
    axis.set_ticks(range(len(names)), labels, parse_math=False, **options)


def label(text: str, longest: int = LONGEST_LABEL) -> str:
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def legend(axes: Axes, **options: Any) -> None:
    for text in axes.legend(**{"frameon": False, "fontsize": 9} | options).get_texts():
        text.set_parse_math(False)


def few_ticks(axis: Axis, **options: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], **options))


def use_log(axis: Axis, span: float) -> None:
    """A logarithmic axis with plain numbers. Its largest value is `span` times its least."""
    name = axis.axis_name  # type: ignore[attr-defined]
    axis.axes.set(**{f"{name}scale": "log"})
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if span < 50 else (1,), numticks=6 if name == "y" else 4)
    )
    axis.set_major_formatter(FuncFormatter(_tick))
    axis.set_minor_formatter(NullFormatter())
    axis.set_tick_params(which="minor", length=0)


def render(figure: Figure, format: str) -> bytes:
    """Text stays text in SVG and PDF. The same figure gives the same bytes."""
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "fitjax", "pdf.fonttype": 42}
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a browser has fonts for other scripts
        figure.savefig(file := io.BytesIO(), format=format, dpi=130, metadata=undated)
    return file.getvalue()


def _tick(value: float, _: Any) -> str:
    text = f"{value:,.0f}" if 1e4 <= abs(value) < 1e7 else f"{round(value, 14):.7g}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
