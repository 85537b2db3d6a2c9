"""`fit`: a population of one, which can be saved and continued."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from fitjax import config
from fitjax.api import storage
from fitjax.api.problem import USUAL_SHARE, Problem, Setting, pose
from fitjax.api.run import Run
from fitjax.config import Recipe
from fitjax.data.splits import Split
from fitjax.engine import loop
from fitjax.engine.evaluate import history_columns
from fitjax.engine.loop import Hooks, Outcome
from fitjax.engine.population import Job, group_l1_by_path, take
from fitjax.errors import InputError
from fitjax.paths import by_path
from fitjax.report.progress import progress_bar


def fit(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    recipe: Recipe | None = None,
    validation: Any = USUAL_SHARE,
    test: Any = None,
    out: storage.Out | None = None,
    checkpoint_every: int | None = None,
    **keywords: Any,
) -> Run:
    """Train one model, stop early, and return the best weights.

    Args:
        model: A Linen module such as `MLP()`, or `lambda rngs: MyNNX(rngs)`. It returns logits,
            or predictions for regression.
        data: A `Dataset`, or anything that `load_data` reads.
        y: The labels, if they are not a column of `data`.
        recipe: How to train.
        validation: A share of the rows, a pair `(X, y)`, or None to train without stopping.
        test: Likewise: rows that are scored once, at the end.
        out: A folder to save in. The same run continues there, with more `epochs` too.
        checkpoint_every: Also keep a checkpoint after every so many epochs.
        **keywords: Any field of `Recipe`; `model.<field>`; any keyword of `load_data`; `params`,
            starting weights; `metrics`, names or `Metric`s to record; `mesh`, the number of
            devices for members and for data.

    >>> from fitjax import MLP
    >>> run = fit(MLP(hidden=(16,)), "sklearn:wine", l2=1e-3, learning_rate=0.01)
    >>> run.results["validation"]["accuracy"] > 0.9
    True
    """
    if "cv" in keywords:
        raise InputError("`fit` trains one model. For folds, call `cross_validate`.")
    config.COUNT.or_none().check("checkpoint_every", checkpoint_every)
    if checkpoint_every and out is None:
        raise InputError("`checkpoint_every` needs a folder to save in. Give `out`.")
    problem = pose(model, data, y, recipe, validation=validation, test=test, **keywords)
    setting = problem.setting({})
    config.check_effects([setting.recipe])
    return fit_setting(problem, setting, out, checkpoint_every)


def fit_setting(
    problem: Problem, setting: Setting, out: storage.Out | None, every: int | None = None
) -> Run:
    train, validation = problem.set_aside(problem.rows)
    split = Split(0, train, validation, scored=np.concatenate([validation, problem.test]))
    job = Job(setting.network, config.within(setting.recipe, len(train)), split)
    (population,) = problem.populations([job])
    plan = loop.plan_for(population, problem.mesh)
    scaler = take(population.shares.scaler, 0)
    epochs = setting.recipe.epochs or 0

    def identity() -> dict[str, str]:
        # More epochs continue a run, unless its schedule was laid out for fewer.
        recipe = setting.recipe
        fixed_length = recipe.schedule in ("cosine", "warmup_cosine") or (
            recipe.schedule == "warmup" and not recipe.warmup_epochs
        )
        recipe = recipe if fixed_length else recipe.replace(epochs=None)
        return storage.identity(problem, [Setting(setting.network, recipe)], [train, validation])

    def train_with(hooks: Hooks) -> Outcome:
        with progress_bar("Training", epochs) as advance:
            (outcome,) = loop.train(population, plan, hooks._replace(progress=advance))
        return outcome

    def run_of(outcome: Outcome, path: Path | None = None) -> Run:
        results = _results(problem, setting, split, outcome)
        layout = problem.examples.layout
        return Run(
            *setting,
            problem.data.task,
            layout,
            scaler,
            outcome,
            results,
            identity,
            problem.metrics,
            path,
        )

    if out is None:
        return run_of(train_with(Hooks()))

    from fitjax.api import resume, saved

    record = saved.run_record(
        setting, problem.data.task, problem.examples.layout, scaler, identity()
    )
    with storage.claim(out, record) as folder:
        if resume.is_finished(folder, epochs):
            finished = saved.load(folder, setting.network.source)
            return dataclasses.replace(finished, recipe=setting.recipe, metrics=problem.metrics)
        (folder / "results.json").unlink(missing_ok=True)
        storage.write_record(folder, record)
        with resume.saving(
            folder / "checkpoints", history_columns(population.spec), epochs, every
        ) as hooks:
            run = run_of(train_with(hooks), folder)
        saved.write_files(run, folder)
    return run


def _results(problem: Problem, setting: Setting, split: Split, outcome: Outcome) -> dict[str, Any]:
    recipe = setting.recipe
    results = {
        "command": "fit",
        **problem.describe(),
        "train_rows": len(split.train),
        "validation_rows": len(split.validation),
        "model": storage.describe_model(setting.network),
        "recipe": storage.plain(vars(recipe)),
        "status": outcome.status,
        "epochs": outcome.epochs,
        "best_epoch": outcome.best_epoch,
        "removed_features": _removed_features(problem, setting, outcome),
        "validation": {},
        "duplicates": {},
    }
    parts = {"validation": split.validation, "test": problem.test}
    for (part, rows), outputs in zip(
        parts.items(), np.split(outcome.outputs, [len(split.validation)]), strict=True
    ):
        if not len(rows):
            continue
        results[part] = problem.score(outputs, rows)
        if (seen := problem.is_duplicate(rows, split.train)).any():
            without = problem.score(outputs[~seen], rows[~seen])
            results["duplicates"][part] = {"rows": int(seen.sum()), "without": without}
    if recipe.baseline is not None:
        column, metric = problem.data.task.find_monitor(recipe.monitor, problem.metrics)
        gain = recipe.baseline - outcome.history[column][outcome.best_epoch - 1]
        results["baseline_met"] = bool(metric.sign * gain > recipe.min_delta)
    return results


def _removed_features(problem: Problem, setting: Setting, outcome: Outcome) -> list[str]:
    net, recipe, layout = setting.network, setting.recipe, problem.examples.layout
    if not (recipe.group_l1 or recipe.proximal) or outcome.weights is None:
        return []
    named = group_l1_by_path(recipe.group_l1, net) if recipe.group_l1 else [net.input_kernel()]
    if not (kernels := [path for path in named if path]):
        return []
    weights = by_path(outcome.weights.params)
    is_used = np.any([weights[path].any(axis=1) for path in kernels], axis=0)
    used = {layout.features[feature] for feature in layout.feature_of_input[is_used]}
    return [name for name in layout.schema.features if name not in used]
