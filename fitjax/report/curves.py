"""The loss-curve picture."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fitjax.engine.loop import Outcome
from fitjax.tasks import Task

CURVES = {"train_loss": ("training", "#0072b2"), "val_loss": ("validation", "#d55e00")}


def plot(title: str, panels: Mapping[str, Sequence[Outcome]], task: Task) -> Figure:
    """A panel for each group of members: their mean losses, with a band over the middle 80%."""
    figure = Figure(figsize=(2 + 4.4 * len(panels), 4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    drawn = [_draw(axes, name, panels[name]) for axes, name in zip(row, panels, strict=True)]
    figure.suptitle(title, fontweight="bold", parse_math=False)
    row[0].set_ylabel("log loss" if task.classes else "mean squared error")
    row[0].legend(frameon=False)
    losses = np.concatenate(drawn)
    losses = losses[np.isfinite(losses) & (losses > 0)]
    if len(losses) and losses.max() > 20 * losses.min():
        row[0].set_yscale("log")
    return figure


def png_bytes(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=130)
    return file.getvalue()


def _draw(axes: Axes, name: str, outcomes: Sequence[Outcome]) -> np.ndarray:
    """Returns the values of the lines."""
    lines = []
    for column, (label, color) in CURVES.items():
        losses = pd.DataFrame([pd.Series(outcome.history[column]) for outcome in outcomes])
        # Members that stopped hold their last value, until half have: a mean of the survivors
        # alone would jump.
        losses = losses.iloc[:, : int(np.median([outcome.epochs for outcome in outcomes]))]
        losses = losses.ffill(axis=1).where(np.isfinite)
        if losses.isna().all(axis=None):
            continue
        epochs = np.arange(1, losses.shape[1] + 1)
        lines.append(losses.mean().to_numpy())
        axes.plot(
            epochs, lines[-1], color=color, label=label, marker="o" if len(epochs) == 1 else ""
        )
        if len(outcomes) > 1:
            low, high = losses.quantile([0.1, 0.9]).to_numpy()
            axes.fill_between(epochs, low, high, color=color, alpha=0.15, linewidth=0)
    kept = int(np.median([outcome.best_epoch for outcome in outcomes]))
    axes.axvline(kept, color="0.4", linestyle=":", label="weights kept")
    axes.set_title(name, fontsize="medium", parse_math=False, wrap=True)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    return np.concatenate([[], *lines])
