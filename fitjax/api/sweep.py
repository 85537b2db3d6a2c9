"""`cross_validate` and `sweep`: every setting, fold and seed as one population."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from fitjax import config
from fitjax.api import storage, trials
from fitjax.api.call import recorded
from fitjax.api.posing import pose
from fitjax.api.problem import USUAL_SHARE, Problem, Setting
from fitjax.api.scoreboard import Scoreboard
from fitjax.api.study import Design, Study, study_folder
from fitjax.api.trials import Folds, Trial
from fitjax.config import Recipe
from fitjax.data.splits import bootstrap
from fitjax.errors import InputError
from fitjax.extension import is_transform
from fitjax.wording import setting_text

RESAMPLE_SEED = 3
Grid = Mapping[str, Collection[Any]]


@recorded("cv")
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


@recorded("sweep")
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
    resamples: int | None = None,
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
        resamples: In place of `seeds`: train each on a bootstrap sample of the fold's rows, which
            adds `bias` and `variance` to the summary.
        validation: The share of each fold's training rows that early stopping watches.
        test: A share or a pair: rows that no fold sees, and that `refit` scores.
        out: A folder for the tables, the report and the best setting's trained model.
        **keywords: As for `fit`; and `ship`, which is `refit` or `average`.
    """
    points = _points(grid)
    check_apart([name for point in points for name in point], keywords, "the grid")
    if isinstance(seeds, Iterable) and any("seed" in point for point in points):
        raise InputError("Both `seeds` and the grid list the seeds. Leave one out.")
    problem = pose(model, data, y, recipe, validation=validation, test=test, cv=cv, **keywords)
    settings = [problem.setting(point) for point in points]
    folds = folds_for(problem, settings, cv, repeats, seeds, resamples)
    asked = [t for pair in zip(_labels(points), settings, strict=True) for t in folds.trials(*pair)]
    return run_study(
        "sweep" if any(points) else "cv", problem, folds, [asked], Design(settings), out
    )


def check_apart(names: Iterable[str], keywords: Mapping[str, Any], where: str) -> None:
    if twice := [name for name in names if name in keywords]:
        raise InputError(f"`{twice[0]}` is set both in {where} and by itself. Leave one out.")


def folds_for(
    problem: Problem,
    settings: Sequence[Setting],
    cv: Any,
    repeats: int | None,
    seeds: Any,
    resamples: int | None = None,
) -> Folds:
    """Check a study's settings, and divide its rows. Unset, `repeats` is 2 where it can be."""
    if repeats is None:
        repeats = 2 if isinstance(cv, Integral) and "time" not in problem.data.roles else 1
    problem.check(settings)
    watches = any(setting.recipe.watches for setting in settings)
    if not watches and isinstance(problem.validation, float) and problem.validation != USUAL_SHARE:
        raise InputError(
            "In a study, `validation` has no effect without early stopping. Leave it out."
        )
    if resamples is not None:
        if not config.COUNT.test(resamples) or resamples < 2:
            raise InputError(f"`resamples` must be a whole number from 2, not {resamples!r}.")
        if seeds != 1:
            raise InputError("Each of the `resamples` has a seed of its own. Leave `seeds` out.")
    folds = trials.plan_folds(problem, cv, repeats, resamples or seeds, watches)
    trials.check_size(len(settings) * len(folds) * folds.seeds_per_fold)
    return dataclasses.replace(folds, resampled=resamples is not None)


def run_study(
    command: str,
    problem: Problem,
    folds: Folds,
    batches: Sequence[Sequence[Trial]],
    design: Design,
    out: storage.Out | None,
    details: Callable[[Scoreboard], dict[str, Any]] = lambda board: {},
    shipped: Setting | None = None,
) -> Study:
    """Train trials that come a setting at a time, and save the study if there is an `out`.

    If `shipped` is given, the last row wins whatever the scores, and stands for that setting.
    """
    if folds.resampled:
        batches = _resampled(problem, batches)
    train = trials.prepare(problem, folds, batches)
    with study_folder(out, command, problem, folds, design) as folder:
        board = Scoreboard.of_settings(problem, folds, train("networks", folder))
        if shipped:
            *others, last = board.candidates
            candidates = [*others, last._replace(setting=shipped)]
            board = dataclasses.replace(board, candidates=candidates, winner=len(others))
        study = Study(command, board, design, details(board))
        if folder:
            study.write_files(folder)
    return study


def _resampled(problem: Problem, batches: Sequence[Sequence[Trial]]) -> list[list[Trial]]:
    """Settings on one fold and seed get the same sample, so that differences stay paired."""
    pairs = {(id(t.split), t.seed): t for batch in batches for t in batch}
    drawn = {
        key: split._replace(
            train=bootstrap(problem.data, split.train, seed, RESAMPLE_SEED, split.number)
        )
        for key, (_, _, seed, split, _) in pairs.items()
    }
    return [[t._replace(split=drawn[id(t.split), t.seed]) for t in batch] for batch in batches]


def _labels(points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Functions go by their names. Those that share one are numbered."""
    by_name: dict[str, list[Any]] = {}

    def label(value: Any) -> Any:
        if not (callable(value) or is_transform(value)):
            return value
        namesakes = by_name.setdefault(name := setting_text(value), [])
        namesakes += [value] * (value not in namesakes)
        return name if value == namesakes[0] else f"{name} {namesakes.index(value) + 1}"

    return [{name: label(value) for name, value in point.items()} for point in points]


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
