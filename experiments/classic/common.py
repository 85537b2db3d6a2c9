"""What the classic studies share: their flags, intervals over seeds, a table and a figure."""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

WITH_REDUCED = ("full", "reduced", "quick")  # where the full scale needs a GPU


def arguments(description, data, scales=("full", "quick"), **data_options):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", default=data, help="or a local copy", **data_options)
    parser.add_argument("--scale", choices=scales, default=scales[0])
    name = f"{Path(sys.argv[0]).stem}.png"
    parser.add_argument("--figure", type=Path, default=Path("runs", name))
    args = parser.parse_args()
    args.is_quick = args.scale == "quick"
    return args


def spread(values):
    """The mean, and half of its 95% interval."""
    values = np.asarray(values, float)
    return values.mean(0), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)


def over_seeds(values, digits=3):
    return "{:.{digits}f} ± {:.{digits}f}".format(*spread(values), digits=digits)


def over_folds(row, name, digits=3):
    """From a row of a study's summary, whose intervals allow for the overlap of folds."""
    return f"{row[name]:.{digits}f} ± {row[f'{name}_high'] - row[name]:.{digits}f}"


def by_setting(study, column):
    """A column of the history as (settings, members of each, epochs)."""
    table = study.history.pivot(index="member", columns="epoch", values=column).ffill(axis=1)
    return table.to_numpy().reshape(len(study.summary()), -1, table.shape[1])


def print_table(rows):
    print(f"| {' | '.join(rows[0])} |\n|---|{'--:|' * (len(rows[0]) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row.values()))} |")
    print(flush=True)


def panels(*labels, **options):
    """Axes side by side, given each one's (title, x label, y label)."""
    figure = Figure((4.2 * len(labels) + 0.6, 3.3), layout="constrained")
    each = figure.subplots(1, len(labels), squeeze=False, **options)[0]
    for axes, (title, x, y) in zip(each, labels, strict=True):
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return each


def band(axes, x, mean, half, label=None, **style):
    (line,) = axes.plot(x, mean, label=label, **style)
    axes.fill_between(x, mean - half, mean + half, color=line.get_color(), alpha=0.15, lw=0)
    return line.get_color()


def curve(axes, members, label, **style):
    """The mean of (members, epochs), with its interval."""
    return band(axes, np.arange(members.shape[1]) + 1, *spread(members), label, **style)


def forest(axes, names, means, halves):
    axes.errorbar(means, range(len(names)), xerr=halves, fmt="o", capsize=3)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)


def save(axes, path):
    for one in axes.figure.axes:
        if one.get_legend_handles_labels()[0]:
            one.legend(frameon=False, fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(path, dpi=100)
