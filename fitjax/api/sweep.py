"""`cross_validate` and `sweep`: every setting, fold and seed as one population."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from fitjax.api import storage, trials
from fitjax.api.problem import USUAL_SHARE, pose
from fitjax.api.study import Candidate, Study, study_folder
from fitjax.config import Recipe, check_effects
from fitjax.errors import InputError

Grid = Mapping[str, Collection[Any]]


def cross_validate(model: Any, data: Any, y: Any = None, **keywords: Any) -> Study:
    """Estimate one setting's scores over folds. Takes the keywords of `sweep`, but for `grid`.

    >>> from fitjax import Linear
    >>> study = cross_validate(Linear(), "sklearn:wine", cv=3, seeds=2, learning_rate=0.01)
    >>> len(study.scores), len(study.summary())
    (6, 1)
    """
    if "grid" in keywords:
        raise InputError("`cross_validate` tries one setting. For a grid, call `sweep`.")
    return sweep(model, data, y, grid={}, **keywords)


def sweep(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    grid: Grid | Sequence[Grid],
    recipe: Recipe | None = None,
    cv: Any = 5,
    repeats: int = 1,
    seeds: int | Sequence[int] = 1,
    validation: float | None = USUAL_SHARE,
    test: Any = None,
    out: storage.Out | None = None,
    **keywords: Any,
) -> Study:
    """Cross-validate every point of a grid on the same folds.

    Args:
        model: As for `fit`.
        data: As for `fit`.
        y: As for `fit`.
        grid: Values for fields of `Recipe` or `model.<field>`, or a list of such grids. Its first
            point is the baseline of the summary.
        recipe: What the grid does not set.
        cv: A number of folds, a scikit-learn splitter, or pairs of row positions.
        repeats: How many times to shuffle the rows into folds.
        seeds: How many seeds to train on each fold, or which.
        validation: The share of each fold's training rows that early stopping watches.
        test: A share or a pair: rows that no fold sees, and that `refit` scores.
        out: A folder for the tables, the picture and the best setting's trained model.
        **keywords: As for `fit`.
    """
    points = _points(grid)
    if twice := [name for point in points for name in point if name in keywords]:
        raise InputError(f"`{twice[0]}` is set both in the grid and by itself. Leave one out.")
    if validation is None and any(point.get("patience") is not None for point in points):
        raise InputError("`patience` needs rows to watch. Give `validation`, or leave it out.")
    if isinstance(seeds, Iterable) and any("seed" in point for point in points):
        raise InputError("Both `seeds` and the grid list the seeds. Leave one out.")
    problem = pose(model, data, y, recipe, validation=validation, test=test, cv=cv, **keywords)
    settings = [problem.setting(point) for point in points]
    check_effects([setting.recipe for setting in settings])
    stops = any(setting.recipe.patience is not None for setting in settings)
    if not stops and validation not in (None, USUAL_SHARE):
        raise InputError(
            "In a study, `validation` has no effect without early stopping. Leave it out."
        )
    folds = trials.plan_folds(problem, cv, repeats, seeds, stops)
    each = len(folds) * folds.seeds_per_fold
    trials.check_size(len(points) * each)

    asked = [t for pair in zip(points, settings, strict=True) for t in folds.trials(*pair)]
    train = trials.prepare(problem, folds, [asked])
    candidates = [
        Candidate(point, list(range(i * each, (i + 1) * each)), setting)
        for i, (point, setting) in enumerate(zip(points, settings, strict=True))
    ]
    command = "sweep" if any(points) else "cv"
    with study_folder(out, command, problem, folds, settings) as folder:
        study = Study(command, problem, folds, settings, train("members", folder), candidates)
        if folder:
            study.write_files(folder)
    return study


def _points(grid: Grid | Sequence[Grid]) -> list[dict[str, Any]]:
    grids: Any = grid if isinstance(grid, list | tuple) else [grid]
    if not grids or not all(isinstance(one, Mapping) for one in grids):
        raise InputError("`grid` must map settings to lists of values, as in {'l2': [0, 1e-3]}.")
    for name, values in (item for one in grids for item in one.items()):
        if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"The grid must list one or more values for `{name}`, not {values!r}.")
    trials.check_size(sum(math.prod(map(len, one.values())) for one in grids))

    def tidy(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        return tuple(value) if isinstance(value, list) else value

    return [
        dict(zip(one, map(tidy, values), strict=True))
        for one in grids
        for values in itertools.product(*one.values())
    ]
