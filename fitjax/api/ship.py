"""From a study's best setting to a model: one refit on all rows, or the average of fold models."""

import dataclasses

import numpy as np

from fitjax import config
from fitjax.analysis.calibration import fit_temperature
from fitjax.api import resume, storage
from fitjax.api.callbacks import watcher
from fitjax.api.fit import Shipping, fit_setting, trained_run
from fitjax.api.run import Run
from fitjax.api.scoreboard import Scoreboard
from fitjax.data.splits import NO_ROWS, Split, make_folds, most_folds
from fitjax.engine import loop
from fitjax.engine.loop import Hooks
from fitjax.engine.population import Job, take
from fitjax.report.progress import progress_bar


def refit(board: Scoreboard, shipping: Shipping, out: storage.Out | None) -> Run:
    """Train on all but the test rows, for as many epochs as served the folds best."""
    problem, setting, trials = board.problem, board.best_setting, board.trials_of(board.best)
    recipe = setting.recipe
    if recipe.watches or any(trial.outcome.status == "stopped" for trial in trials):
        # As a share of the limit, since a learning curve gives its members more epochs.
        shares = [t.outcome.best_epoch / t.setting.recipe.epochs for t in trials]  # type: ignore[operator, union-attr]
        epochs = max(round(round(np.mean(shares) * (recipe.epochs or 0), 6)), 1)
        # No rows are left to show a plateau, so the rate falls by the epochs instead.
        lowers = recipe.plateau_patience and recipe.schedule == "constant"
        changes = (
            config.NO_STOPPING | config.NO_PLATEAU | ({"schedule": "cosine"} if lowers else {})
        )
        recipe = recipe.replace(
            epochs=epochs, swa_from=recipe.swa_from and min(recipe.swa_from, epochs), **changes
        )
    everything = dataclasses.replace(problem, validation=None)
    return fit_setting(everything, setting._replace(recipe=recipe), out, shipping=shipping)


def average(board: Scoreboard, shipping: Shipping, out: storage.Out | None) -> Run:
    """Train a network without each fold, which it watches instead, and average their outputs."""
    problem, setting, folds = board.problem, board.best_setting, board.folds
    pairs = folds.pairs[-problem.budget.averaged :]
    if folds.are_drawn and "time" not in problem.data.roles:  # more folds give each more rows
        count = min(problem.budget.averaged, most_folds(problem.data, problem.rows))
        pairs = make_folds(problem.data, problem.rows, count, 1, problem.recipe.seed)
    splits = [Split(i, train, held, problem.test) for i, (train, held) in enumerate(pairs)]
    # A fold with one class has no AUC to watch. The study's own inner splits all do.
    splits = [split for split in splits if problem.can_watch(setting.recipe, split)] or [
        split._replace(scored=problem.test) for split in folds.stopping[-problem.budget.averaged :]
    ]

    def identity() -> dict[str, str]:
        return storage.identity(problem, [setting], splits)

    if out is not None:
        from fitjax.api import saved

        if finished := saved.finished(out, identity(), setting, problem):
            return finished

    recipe = config.within(setting.recipe, min(len(split.train) for split in splits))
    jobs = [Job(setting.network, recipe, split) for split in splits]
    (population,) = problem.populations(jobs)
    watch = watcher(problem.callbacks, "model", jobs, [{}] * len(jobs))
    plan, partway = loop.plan_for(population, problem.hardware), None
    if out is not None and not shipping.stands_alone and plan.members_per_wave >= len(splits):
        partway = storage.folder_of(out).with_name(
            f".{storage.digest(identity())[:16]}.partway.npz"
        )
    with (
        progress_bar("Training the winner", int(population.hyper["epochs"].sum())) as advance,
        resume.saving_wave(
            (lambda: partway) if partway else None, Hooks(progress=advance, watch=watch)
        ) as hooks,
    ):
        outcomes = tuple(loop.train(population, plan, hooks))
    if partway:
        storage.remove(partway)
    scalers = tuple(take(population.shares.scaler, place) for place in population.share_of)
    together = Split(0, problem.rows, NO_ROWS, problem.test)
    run = trained_run(problem, setting, together, scalers, outcomes, identity, shipping)
    if out is None:
        return run
    return dataclasses.replace(run, path=saved.save_run(run, out, shipping.stands_alone))


def temperature(board: Scoreboard) -> float:
    """Fitted to what the best setting predicted for the folds that it had not seen."""
    problem, trials = board.problem, board.trials_of(board.best)
    if not problem.calibrate:
        return 1.0
    outputs = np.concatenate([trial.outcome.outputs for trial in trials])
    rows = np.concatenate([trial.split.scored for trial in trials])
    return fit_temperature(outputs, problem.examples.targets[rows])
