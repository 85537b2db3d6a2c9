"""The loss curves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitjax.report import style
from fitjax.report.style import Chart

Panel = Mapping[str, Any]  # as `api.exhibits.curves` makes it
LINES = {"train_loss": ("training", style.BLUE), "val_loss": ("validation", style.ORANGE)}
LARGEST = 1e30  # a diverged loss is cut here, short of what an axis can hold


def charts(results: Mapping[str, Any], panels: Sequence[Panel]) -> Iterator[Chart]:
    """A figure for each panel, all on one scale."""
    for panel, name in zip(panels, ("curves", "curves_after"), strict=False):
        figure, (axes,) = style.panels()
        _draw(axes, panel, panels, _loss_name(results))
        axes.set_title(" ", size=6)  # room for the regions' labels, so that all panels line up
        caption = "Both losses are measured at each epoch's end, with no dropout or penalty."
        if panel["members"] > 1:
            caption = f"Means of {panel['members']} networks, with a band over the middle 80%."
        if panel.get("is_inner"):
            caption += " Validation is the inner split that stopping watches, not the scored fold."
        yield Chart(name, "Training", panel["title"] or "Loss by epoch", caption, figure)


def side_by_side(results: Mapping[str, Any], panels: Sequence[Panel]) -> Figure:
    figure, row = style.panels(len(panels), height=3.8, width=5.2)
    figure.suptitle(style.label(results["data"], 60), fontweight="bold", parse_math=False)
    for place, (axes, panel) in enumerate(zip(row, panels, strict=True)):
        _draw(axes, panel, panels, "" if place else _loss_name(results))
        axes.set_title(style.label(panel["title"], 50), fontsize="medium", pad=16, parse_math=False)
    return figure


def _loss_name(results: Mapping[str, Any]) -> str:
    return {"regression": "mean squared error", "custom": "loss"}.get(results["task"], "log loss")


def _draw(axes: Axes, panel: Panel, panels: Sequence[Panel], ylabel: str) -> None:
    epochs = np.array(panel["epochs"])
    for column, (name, colour) in LINES.items():
        mean, low, high = _values(panel, column)
        if np.isfinite(mean).any():
            axes.plot(epochs, mean, color=colour, label=name, marker="o" if len(epochs) < 4 else "")
            if panel["members"] > 1:
                axes.fill_between(epochs, low, high, color=colour, alpha=0.15, linewidth=0)
    if constant := max(each["constant"] or 0 for each in panels):
        axes.axhline(constant, color=style.GREY, linestyle="--", lw=1, label="constant")
    if (best := panel["best_epoch"]) and np.isfinite(at_best := np.interp(best, epochs, mean)):
        axes.plot(best, at_best, "o", color=style.ORANGE, mec="white", ms=8, label=f"best: {best}")
        if panel["overfits"]:
            _shade(axes, 0, best, epochs[-1], "underfit", style.BLUE)
            _shade(axes, best, epochs[-1], epochs[-1], "overfit", style.ORANGE)
    if stop := panel["stop_epoch"]:
        axes.axvline(stop, color=style.GREY, linestyle=":", label=f"stop: {stop}")

    axes.set(xlabel="epoch", ylabel=ylabel, xlim=(0, epochs[-1] * 1.02 + 0.1))
    style.few_ticks(axes.xaxis, integer=True)
    _scale(axes, panels)
    if axes.get_legend_handles_labels()[0]:
        style.legend(
            axes,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.17),
            ncols=5,
            columnspacing=0.8,
            handlelength=1.2,
            handletextpad=0.4,
            borderpad=0,
            fontsize=8.5,
        )


def _values(panel: Panel, column: str) -> np.ndarray:
    return np.array(panel[column], np.float64).clip(max=LARGEST)


def _shade(axes: Axes, first: float, last: float, epochs: float, name: str, colour: str) -> None:
    axes.axvspan(first, last, color=colour, alpha=0.06, linewidth=0)
    # The label of a narrow region starts at the panel's edge, and runs on over its neighbour.
    place, align = (first + last) / 2, "center"
    if last - first < 0.2 * epochs:
        place, align = (last, "right") if first else (first, "left")
    axes.text(
        place, 1.02, name, transform=axes.get_xaxis_transform(), color=colour, ha=align, size=9
    )


def _scale(axes: Axes, panels: Sequence[Panel]) -> None:
    lines = [_values(panel, column)[0] for panel in panels for column in LINES]
    values = np.concatenate([*lines, [panel["constant"] or np.nan for panel in panels]])
    if not len(values := values[values > 0]):
        return
    low, high = values.min(), values.max()
    # A training loss on its way to zero says nothing more, and would flatten all else.
    floor = np.nanmin([np.min(line, where=line > 0, initial=high) for line in lines[1::2]])
    if high > 20 * floor:
        low = max(low, floor / 30)
        style.use_log(axes.yaxis, high / low)
        axes.set_ylim(low / 1.3, high * 1.5)
    else:
        margin = 0.1 * (high - low) or 0.1 * high
        axes.set_ylim(max(low - margin / 2, 0), high + margin)
