"""`curve`: the score against the number of rows, the model's capacity, or any strength."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fitjax import config, files
from fitjax.analysis.comparison import corrected_mean
from fitjax.api import storage
from fitjax.api.call import recorded
from fitjax.api.posing import pose
from fitjax.api.problem import USUAL_SHARE, Problem, Setting
from fitjax.api.scoreboard import Scoreboard
from fitjax.api.study import Design, Study
from fitjax.api.sweep import check_apart, folds_for, run_study
from fitjax.api.trials import Folds, Trial
from fitjax.augmentations import AUGMENTATIONS, PREFIX
from fitjax.config import Recipe
from fitjax.data.splits import Split, hold_out
from fitjax.errors import InputError, unknown
from fitjax.extension import EXTRA
from fitjax.models import network

SUBSET_SEED = 4
CAPACITIES = ("width", "depth", "capacity")
USUAL_VALUES: dict[str, Sequence[Any]] = {
    "rows": (0.125, 0.25, 0.5, 0.75, 1.0),
    "width": (2, 4, 16, 64, 256),
    "depth": (1, 2, 3, 5),
    "capacity": [(width,) * depth for depth in (1, 2, 3) for width in (4, 16, 64, 256)],
    "l1": (0, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2),
    "l2": (0, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
    "group_l1": (0, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
    "weight_decay": (0, 0.01, 0.1, 0.3, 1, 3, 10),
    "max_norm": (8, 4, 2, 1, 0.5, 0.25),
    "dropout": (0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9),
    "input_dropout": (0, 0.05, 0.1, 0.2, 0.3, 0.5),
    "input_noise": (0, 0.03, 0.1, 0.2, 0.4, 0.8, 1.6),
    "label_smoothing": (0, 0.02, 0.05, 0.1, 0.2, 0.4),
    "gaussian_dropout": (0, 0.1, 0.2, 0.3, 0.5, 0.7),
    "spatial_dropout": (0, 0.05, 0.1, 0.2, 0.3, 0.5),
    "activity_l1": (0, 1e-5, 1e-4, 1e-3, 1e-2),
    "activity_l2": (0, 1e-5, 1e-4, 1e-3, 1e-2),
    "sam": (0, 0.01, 0.03, 0.1, 0.3, 1),
    "ema": (0, 0.9, 0.99, 0.997, 0.999),
    "learning_rate": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
    "patience": (1, 2, 5, 10, 20, 50),
} | {
    f"{PREFIX}{name}": [min(usual * factor, most) for factor in (0, 0.25, 0.5, 1, 2)]
    for name, (usual, most) in AUGMENTATIONS.items()
}


@recorded("curve")
def curve(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    over: str = "rows",
    values: Sequence[Any] | None = None,
    recipe: Recipe | None = None,
    cv: Any = 5,
    repeats: int | None = None,
    seeds: int | Sequence[int] = 1,
    resamples: int | None = None,
    validation: float | None = USUAL_SHARE,
    test: Any = None,
    out: storage.Out | None = None,
    **keywords: Any,
) -> Study:
    """Cross-validate along one axis, with every point on the same folds.

    Args:
        model: As for `sweep`, as are the arguments that are not listed.
        data: Likewise.
        over: `rows`; `width`, `depth`, or `capacity` for both; or any setting, such as `l2`.
        values: The points, which have defaults for those and for the regularisers. Rows are
            shares up to 1, or counts. A capacity is the width of each layer.
        repeats: By default 2, where `cv` is a count of shuffled folds.

    >>> from fitjax import Linear
    >>> study = curve(Linear(), "sklearn:wine", values=[30, 100], epochs=5)
    >>> study.summary()["rows"].tolist()
    [30, 100]
    """
    extra = keywords.get("extra") or getattr(recipe, "extra", None) or ()
    over = EXTRA + over if over in extra and over in ("rows", *CAPACITIES) else over
    known = ("rows", *CAPACITIES, *config.DEFAULTS, *extra)
    if over not in known and not str(over).startswith(("model.", PREFIX, EXTRA)):
        raise unknown("curve `over`", over, known)
    if values is None and over not in USUAL_VALUES:
        raise InputError(f"A curve over `{over}` has no usual points. Give `values`.")
    points: Any = USUAL_VALUES[over] if values is None else values
    if isinstance(points, str) or not hasattr(points, "__len__") or len(points) < 2:
        raise InputError(f"`values` must list two or more points, not {points!r}.")
    points = [point.tolist() if hasattr(point, "tolist") else point for point in points]
    check_apart([over], keywords, "`over`")
    problem = pose(model, data, y, recipe, validation=validation, test=test, cv=cv, **keywords)

    if over == "rows":
        settings = [problem.setting({})]
        folds = folds_for(problem, settings * len(points), cv, repeats, seeds, resamples)
        batches = _over_rows(problem, folds, settings[0], points)
    else:
        labelled = [_point(problem, over, point) for point in points]
        settings = [setting for _, setting in labelled]
        folds = folds_for(problem, settings, cv, repeats, seeds, resamples)
        batches = [[trial for pair in labelled for trial in folds.trials(*pair)]]
    design = Design(settings, {"points": [over, points]})
    # A smaller set may score better by luck, but its recipe is no recipe for all the rows.
    shipped = settings[0] if over == "rows" else None
    return run_study(
        "curve", problem, folds, batches, design, out, lambda board: _details(board, over), shipped
    )


def _details(board: Scoreboard, over: str) -> dict[str, Any]:
    """Over rows: the paired gain from the point nearest half of the most rows, to the most."""
    if over != "rows":
        return {"over": over}
    rows = np.array([candidate.labels["rows"] for candidate in board.candidates])
    half, ranking = int(np.abs(2 * rows[:-1] - rows[-1]).argmin()), board.problem.ranking
    scores = board.by_fold(ranking.name)
    gain = corrected_mean(ranking.sign * (scores[half] - scores[-1]), board.folds.test_ratio)
    found = {"from": rows[half], "to": rows[-1], **gain._asdict()}
    return {"over": over, "gain_from_rows": files.plain(found)}


def _point(problem: Problem, over: str, value: Any) -> tuple[dict[str, Any], Setting]:
    if over not in CAPACITIES:
        return {over: value}, problem.setting({over: value})
    hidden = network.fields(problem.network.source).get("hidden")
    if not isinstance(hidden, Sequence) or not hidden:
        raise InputError(
            f"A curve over {over} sets the model's `hidden` widths, and it has none. Name a field "
            "that it has, as in over='model.features'."
        )
    widths = tuple(value) if over == "capacity" and isinstance(value, Sequence) else (value,)
    if not widths or not all(map(config.COUNT.test, widths)):
        raise InputError(f"{value!r} is no {over}. Give whole numbers from 1.")
    widths = {"width": widths * len(hidden), "depth": (hidden[0],) * widths[0]}.get(over, widths)
    setting = problem.setting({"model.hidden": widths})
    return {"width": max(widths), "depth": len(widths), "weights": setting.network.size}, setting


def _over_rows(
    problem: Problem, folds: Folds, setting: Setting, sizes: Sequence[Any]
) -> list[list[Trial]]:
    """Nested subsets of each fold's training rows. The rows to watch and to score stay whole."""
    whole = folds.trials({}, setting)
    splits = {trial.split.number: trial.split for trial in whole}
    most = np.mean([len(split.train) for split in splits.values()])
    if not all(config.POSITIVE.test(size) and size <= math.ceil(most) for size in sizes):
        raise InputError(
            f"Each fold trains on about {most:,.0f} rows. Give `values` as shares up to 1, or as "
            f"counts up to that, not {sizes!r}."
        )

    def subset(split: Split, size: float) -> Split:
        share = size if size <= 1 else size / len(split.train)
        if share >= 1:
            return split
        seed = (setting.recipe.seed, SUBSET_SEED, split.number)
        return split._replace(train=hold_out(problem.data, split.train, share, *seed)[1])

    batches = []
    for size in sorted(sizes, key=lambda size: size * most if size <= 1 else size):
        parts = {number: subset(split, size) for number, split in splits.items()}
        rows = round(np.mean([len(part.train) for part in parts.values()]))
        stretched = setting._replace(recipe=_with_equal_steps(setting.recipe, rows, round(most)))
        batches.append(
            [Trial({"rows": rows}, stretched, t.seed, parts[t.split.number]) for t in whole]
        )
    # In one program, a short epoch takes as long as the longest.
    return (
        batches if problem.repays_compiling else [[trial for batch in batches for trial in batch]]
    )


def _with_equal_steps(recipe: Recipe, rows: int, most: int) -> Recipe:
    """Fewer rows get more epochs, so that the curve shows less data and not less training."""
    factor = math.ceil(most / recipe.step_rows) / math.ceil(rows / recipe.step_rows)
    lengths = ("epochs", "patience", "plateau_patience", "warmup_epochs", "swa_from")
    return recipe.replace(
        **{name: math.ceil(value * factor) for name in lengths if (value := getattr(recipe, name))}
    )
