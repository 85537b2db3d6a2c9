"""`tune`: Optuna proposes a wave of trials, and the wave trains as one population."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fitjax import config, files
from fitjax.analysis import halving
from fitjax.api import storage
from fitjax.api.call import recorded
from fitjax.api.posing import pose
from fitjax.api.problem import USUAL_SHARE, Problem
from fitjax.api.scoreboard import Scoreboard
from fitjax.api.space import Range, Space, corners, default_space, propose, read_space
from fitjax.api.study import Design, Study, has_grown, study_folder
from fitjax.api.sweep import check_apart, folds_for
from fitjax.api.trials import Folds, Trial, check_size, prepare
from fitjax.config import Recipe
from fitjax.engine.loop import Hooks
from fitjax.errors import InputError

LARGE_EPOCHS = 60


@recorded("tune")
def tune(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    trials: int = 64,
    space: Mapping[str, Any] | None = None,
    wave: int = 16,
    recipe: Recipe | None = None,
    cv: Any = None,
    repeats: int = 1,
    seeds: int | Sequence[int] = 1,
    validation: float | None = USUAL_SHARE,
    test: Any = USUAL_SHARE,
    out: storage.Out | None = None,
    **keywords: Any,
) -> Study:
    """Search for the best setting, and score it on locked test rows.

    Trial 0 is the recipe as given. At three early epochs, trials that are behind and gain too
    slowly are pruned. On the same `out`, finished waves are read back, and more `trials` go on.

    Args:
        model: As for `sweep`, as are the arguments that are not listed.
        data: Likewise.
        trials: How many settings to try.
        space: For each setting, a range `(low, high)` or a list of choices. A range above 0 that
            spans a factor of ten is searched on a log scale. By default: the rate, `l1`, `l2`,
            `weight_decay`, `dropout`, and `bins` or a flip and a shift, less any that you set.
        wave: How many trials train together before Optuna hears their scores.
        cv: By default 5 folds, or 3 on large data, text and images.

    >>> from fitjax import Linear
    >>> study = tune(Linear(), "sklearn:wine", trials=8, space={"l2": (1e-4, 1.0)}, epochs=20)
    >>> len(study.summary())
    8
    """
    config.COUNT.check("trials", trials)
    config.COUNT.check("wave", wave)
    problem = pose(
        model,
        data,
        y,
        recipe,
        validation=validation,
        test=test,
        cv=cv or 5,
        averages=True,
        **keywords,
    )
    searched = default_space(problem) if space is None else read_space(space)
    if not searched:
        raise InputError("All that `tune` searches by default is already set. Give a `space`.")
    check_apart(searched, keywords, "the space")
    problem = _with_defaults(problem)
    if cv is None:
        cv = problem.folds_up_to(problem.budget.cv)
    settings = [problem.setting(point) for point in [{}, *corners(searched)]]
    folds = folds_for(problem, settings, cv, repeats, seeds).on_equal_rows()
    check_size(trials * len(folds) * folds.seeds_per_fold)
    # Any setting that a trial could get wrong is wrong at a corner, and is refused now.
    prepare(problem, folds, [[folds.trials({}, setting)[0] for setting in settings]])

    described = {
        name: {**values._asdict(), "log": values.is_log} if isinstance(values, Range) else values
        for name, values in searched.items()
    }
    design = Design(settings[:1], {"space": described, "wave": wave})
    with study_folder(out, "tune", problem, folds, design) as folder:
        if folder:
            has_grown(folder, trials)  # a shorter search is refused before it trains
        board = _search(problem, folds, searched, trials, wave, folder)
        study = Study("tune", board, design, {"trials": trials, "space": files.plain(described)})
        if folder:
            study.write_files(folder)
    return study


def _with_defaults(problem: Problem) -> Problem:
    """A rate that falls to nothing, and fewer epochs on large data, unless those are set."""
    recipe = problem.recipe
    if "schedule" not in {**problem.call.options, **recipe.changes()}:
        recipe = recipe.replace(schedule="cosine")
    if problem.is_large:
        epochs = problem.budget.epochs(len(problem.rows), problem.setting({}).recipe.step_rows)
        is_table = problem.data.schema.kind == "table"
        recipe = recipe.replace(epochs=recipe.epochs or (LARGE_EPOCHS if is_table else epochs))
    return dataclasses.replace(problem, recipe=recipe)


def _search(
    problem: Problem, folds: Folds, space: Space, trials: int, wave: int, folder: Path | None
) -> Scoreboard:
    """The sampler is seeded, so a search that is run again asks for the waves that it saved."""
    each, done = len(folds) * folds.seeds_per_fold, list[Trial]()
    rungs = halving.rungs(problem.setting({}).recipe.epochs or 0)

    def at_rungs(members: list[Trial]) -> np.ndarray:
        """`(trials, rungs)`: the mean of each member's lowest cost so far."""
        costs = [_costs(problem, member.outcome.history) for member in members]
        lowest = [[np.fmin.reduce(own[:rung]) for rung in rungs] for own in costs]
        return np.reshape(lowest, (-1, each, len(rungs))).mean(axis=1)

    def prune(jobs: np.ndarray, history: Mapping[str, np.ndarray]) -> np.ndarray:
        number = (len(done) + jobs) // each
        return halving.losers(_costs(problem, history), number, rungs, reached) & (number > 0)

    reached, hooks = at_rungs(done), Hooks(every=rungs[0], prune=prune)
    with _optimizer(problem.recipe.seed, wave) as search:
        for first in range(0, trials, wave):
            numbers = range(first, min(first + wave, trials))
            asked = [search.ask() if number else None for number in numbers]
            points = [propose(one, space) if one else _as_given(problem, space) for one in asked]
            members = [
                member
                for number, point in zip(numbers, points, strict=True)
                for member in folds.trials({"trial": number, **point}, problem.setting(point))
            ]
            ended = prepare(problem, folds, [members], hooks, wave * each)(
                f"networks for trials {first} to {numbers[-1]}",
                folder,
                f"wave-{storage.digest(first, points)[:16]}",
            )
            board, costs = Scoreboard.of_settings(problem, folds, ended), at_rungs(ended)
            for row, trial in enumerate(asked):
                if trial:
                    _tell(search, trial, board, row, dict(zip(rungs, costs[row], strict=True)))
            done += ended
            reached = np.concatenate([reached, costs])
    return Scoreboard.of_settings(problem, folds, done)


@contextlib.contextmanager
def _optimizer(seed: int, wave: int) -> Iterator[Any]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            # The liar counts a wave's unfinished trials as poor, which spreads the wave out.
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=max(wave - 1, 8), multivariate=True, constant_liar=True
            )
        yield optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _tell(search: Any, trial: Any, board: Scoreboard, row: int, at_rungs: dict[int, float]) -> None:
    from optuna.trial import TrialState

    outcomes = [member.outcome for member in board.trials_of(row)]
    if pruned_at := max((o.epochs for o in outcomes if o.status == "pruned"), default=0):
        trial.report(at_rungs[pruned_at], pruned_at)
        search.tell(trial, state=TrialState.PRUNED)
    else:
        search.tell(trial, board.costs[row])


def _costs(problem: Problem, history: Mapping[str, np.ndarray]) -> np.ndarray:
    return problem.ranking.sign * history[f"val_{problem.ranking.name}"]


def _as_given(problem: Problem, space: Space) -> dict[str, Any]:
    net, recipe = problem.setting({})
    return {
        name: getattr(net.source, name.removeprefix("model."))
        if name.startswith("model.")
        else (vars(recipe) | recipe.flat() | dict(recipe.extra or {})).get(name)
        for name in space
    }
