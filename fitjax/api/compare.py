"""`compare`: which remedy helps this network on this data?"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fitjax import config
from fitjax.analysis import references
from fitjax.analysis.comparison import advisers, mean_cost
from fitjax.api import remedies, storage, trials
from fitjax.api.problem import Problem, pose
from fitjax.api.remedies import Changes, Remedy
from fitjax.api.study import Candidate, Study, ranking_metric, study_folder
from fitjax.api.trials import Folds, Trial
from fitjax.config import Recipe
from fitjax.engine.loop import Outcome
from fitjax.errors import InputError

LARGE_ROWS = 5_000
LARGE_STEPS = 3_000  # about as many steps as a member takes on large data
NO_STOPPING = {"patience": None, "min_delta": 0.0, "baseline": None, "watch_from": 1}


def compare(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    recipe: Recipe | None = None,
    cv: Any = None,
    repeats: int = 1,
    seeds: int | Sequence[int] = 1,
    validation: float = 0.2,
    test: Any = 0.2,
    out: storage.Out | None = None,
    **keywords: Any,
) -> Study:
    """Cross-validate the plain model and each remedy, train the winner, and score the test rows.

    Every arm trains on the same rows with the same number of strengths, and the strength that is
    scored on a fold is chosen on other folds. `study.summary()` has a row for each arm, and
    `study.run` is the trained winner. The arguments are those of `sweep`; `cv` defaults to 10,
    or to 5 on large data. A regulariser in the recipe is part of every arm, the plain one too.
    """
    problem = pose(model, data, y, recipe, validation=validation, test=test, **keywords)
    if validation is None or problem.recipe.patience is None:
        raise InputError(
            "`compare` tries early stopping as an arm of its own, and trains the plain model "
            "without. Leave `patience` and `validation` set, or use `sweep`."
        )
    is_large = len(problem.rows) > LARGE_ROWS
    problem = _budgeted(problem, is_large)
    folds = _equal_rows(
        trials.plan_folds(problem, _folds(problem, cv, is_large), repeats, seeds, True)
    )
    budget = 3 if is_large else 4
    plain = problem.setting(NO_STOPPING)
    arms, skipped = remedies.remedies(problem, plain, len(folds.whole[0].train), budget)
    trials.check_size(len(folds) * folds.seeds_per_fold * (1 + budget * (len(arms) + 1)))

    batches = [
        [
            t
            for changes in arm.strengths
            for t in folds.all_trials(_labels(arm.name, changes), _setting(problem, changes))
        ]
        for arm in [Remedy("plain", None, [{}]), *arms]
    ]
    # On small data, compiling a program for each arm would cost more than it saves.
    train = trials.prepare(problem, folds, batches if is_large else [sum(batches, [])])
    with study_folder(out, "compare", problem, folds, [problem.setting({})]) as folder:
        done = train("networks", folder)
        candidates = [Candidate(_labels("plain", {}), list(range(len(batches[0]))), plain)]
        places = np.arange(len(batches[0]), len(done)).reshape(len(arms), budget, len(folds), -1)
        costs = _costs(problem, done)[places].mean(axis=-1)
        trusted = advisers([split.scored for split in folds.whole])

        for arm, own_places, own_costs in zip(arms, places, costs, strict=True):
            chosen = [mean_cost(own_costs, others).argmin() for others in trusted]
            changes = arm.strengths[mean_cost(own_costs).argmin()]
            members = own_places[chosen, range(len(folds))].ravel().tolist()
            candidates.append(
                Candidate(_labels(arm.name, changes, False), members, _setting(problem, changes))
            )

        def mixes(among: Any) -> list[Changes]:
            means = np.array([mean_cost(own_costs, among) for own_costs in costs])
            ranked = [
                (arms[a], int(means[a].argmin()))
                for a in np.argsort(means.min(axis=1), kind="stable")
            ]
            stopping = {"patience": problem.recipe.patience}
            return [{**mix, **stopping} for mix in remedies.combinations(ranked, budget)]

        _add_combined(
            problem,
            folds,
            [mixes(others) for others in trusted],
            mixes(slice(None)),
            done,
            candidates,
            folder,
        )
        _add_references(problem, folds, done, candidates, folder)

        details = {"strengths": budget, "smaller_budget": is_large, "skipped": skipped}
        details["given"] = storage.plain(_given_remedies(problem.recipe))
        study = Study("compare", problem, folds, done, candidates, details)
        if folder:
            study.save(folder)
        study.refit()
    return study


def _budgeted(problem: Problem, is_large: bool) -> Problem:
    """Switch the model's own dropout off, and give large data fewer epochs, unless they are set."""
    recipe = problem.recipe
    if recipe.dropout is None:
        recipe = recipe.replace(dropout=0.0)
    if recipe.epochs is None and is_large:
        steps = len(problem.rows) * 0.64 / (config.sized(recipe, len(problem.rows)).batch_size or 1)
        recipe = recipe.replace(epochs=int(np.clip(10 * round(LARGE_STEPS / steps / 10), 10, 100)))
    return dataclasses.replace(problem, recipe=recipe)


def _folds(problem: Problem, cv: Any, is_large: bool) -> Any:
    if cv is not None:
        return cv
    units = problem.data.roles.get(
        "groups", problem.data.roles.get("time", np.arange(len(problem.data)))
    )
    most = len(np.unique(units[problem.rows])) - ("time" in problem.data.roles)
    return min(5 if is_large else 10, max(most, 2))


def _equal_rows(folds: Folds) -> Folds:
    """Arms that never stop give up the inner split too, so that all train on the same rows."""
    if len(folds) < 2:
        raise InputError("`compare` chooses strengths on other folds, so `cv` must give 2 or more.")
    whole = [split._replace(validation=split.scored) for split in folds.stopping]
    return dataclasses.replace(folds, whole=whole)


def _setting(problem: Problem, changes: Changes) -> Any:
    return problem.setting(changes if "patience" in changes else {**NO_STOPPING, **changes})


def _labels(name: str, changes: Changes, with_fields: bool = True) -> dict[str, Any]:
    return {
        "remedy": name,
        "strength": remedies.describe(changes),
        **(changes if with_fields else {}),
    }


def _given_remedies(recipe: Recipe) -> dict[str, Any]:
    names = (
        "l1",
        "l2",
        "group_l1",
        "weight_decay",
        "max_norm",
        "dropout",
        "input_dropout",
        "input_noise",
        "label_smoothing",
    )
    return {name: getattr(recipe, name) for name in names if getattr(recipe, name)}


def _costs(problem: Problem, done: Sequence[Trial]) -> np.ndarray:
    """Each trial's score on its fold, signed so that lower is better."""
    metric = ranking_metric(problem)
    return metric.sign * np.array(
        [problem.score(t.outcome.outputs, t.split.scored)[metric.name] for t in done]
    )


def _add_combined(
    problem: Problem,
    folds: Folds,
    by_fold: list[list[Changes]],
    overall: list[Changes],
    done: list[Trial],
    candidates: list[Candidate],
    folder: Path | None,
) -> None:
    """Train each fold's mixes, and choose among them on that fold's inner split.

    Other folds cannot choose here: their mixes were put together from this fold's scores.
    """
    asked = [
        trial
        for fold, mixes in enumerate(by_fold)
        for mix in mixes
        for trial in folds.trials(_labels("combined", mix), _setting(problem, mix), fold)
    ]
    trained = trials.prepare(problem, folds, [asked])("combinations", folder)
    metric = ranking_metric(problem)
    inner = [t.outcome.history[f"val_{metric.name}"][t.outcome.best_epoch - 1] for t in trained]
    places = np.arange(len(trained)).reshape(len(folds), len(overall), -1)
    costs = metric.sign * np.array(inner)[places].mean(axis=-1).T
    chosen = np.nan_to_num(costs, nan=np.inf).argmin(axis=0)
    members = (len(done) + places[range(len(folds)), chosen]).ravel().tolist()
    changes = overall[mean_cost(costs).argmin()]
    candidates.append(
        Candidate(_labels("combined", changes, False), members, _setting(problem, changes))
    )
    done += trained


def _add_references(
    problem: Problem,
    folds: Folds,
    done: list[Trial],
    candidates: list[Candidate],
    folder: Path | None,
) -> None:
    examples, seed = problem.examples, problem.recipe.seed

    def outcomes(name: str) -> Iterator[Outcome]:
        for split in folds.whole:
            train = np.sort(
                np.random.default_rng(seed).permutation(split.train)[: references.MOST_ROWS]
            )
            scaler = examples.scaler(train, standardize=True)
            inputs, scored = (
                scaler.inputs(examples.inputs.take(r)).reshape(len(r), -1)
                for r in (train, split.scored)
            )
            weights = None if examples.sample_weight is None else examples.sample_weight[train]
            outputs = references.reference_outputs(
                name, examples.task, inputs, examples.targets[train], scored, weights
            )
            yield Outcome("completed", 0, {}, outputs)

    for name in references.REFERENCES:
        labels = {"remedy": f"reference: {name}", "strength": ""}
        candidates.append(Candidate(labels, list(range(len(done), len(done) + len(folds))), None))
        kept = trials.remembered(folder, name.replace(" ", "-"), outcomes(name))
        done += [Trial(labels, None, seed, *pair) for pair in zip(folds.whole, kept, strict=True)]
