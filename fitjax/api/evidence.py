"""From trained members to a diagnosis: their curves, reference models, and checks of the data."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fitjax.analysis import checks, references
from fitjax.analysis.diagnosis import Diagnosis, diverged, judge
from fitjax.analysis.verdict import Curves, HeldOut
from fitjax.api.problem import Problem
from fitjax.api.trials import Trial
from fitjax.data.splits import Split
from fitjax.engine.evaluate import PART
from fitjax.engine.loop import Outcome
from fitjax.errors import listing
from fitjax.wording import number

# References are fitted on folds until this many rows are scored, or this many outputs are fitted.
ENOUGH_ROWS, MOST_OUTPUTS = 1_500, 15
IMBALANCE = 0.8
LAG = 0.1  # of an untrained model's loss


def diagnose_trials(
    problem: Problem,
    trials: Sequence[Trial],
    overlap: float = 0.0,
    fitted: Mapping[str, Sequence[Trial]] | None = None,
) -> Diagnosis:
    """The verdict on one setting's members.

    Args:
        problem: That they were trained on.
        trials: By fold, then seed.
        overlap: Of the folds, for the intervals.
        fitted: Each reference's trials by fold, where the study already has them.
    """
    if failed := [trial.outcome for trial in trials if trial.outcome.status == "diverged"]:
        which = "The" if len(trials) == 1 else f"In {len(failed)} of {len(trials)} members, the"
        return diverged(
            min(o.epochs for o in failed), f"{which} loss was no longer a finite number."
        )
    held_out = _held_out(problem, trials, fitted) if len(trials[0].split.scored) else None
    found = judge(curves_of(trials, overlap), held_out, _knows_nothing(problem))
    if found.verdict in ("diverged", "underfit", "inconclusive") and _lag(problem, trials[0]):
        headline = "The batch statistics lag behind the weights, which hides how well they fit."
        return dataclasses.replace(
            found, verdict="inconclusive", reason="statistics", headline=headline, weights=None
        )
    return found


def _knows_nothing(problem: Problem) -> float:
    """The loss of outputs that are all zero."""
    if classes := problem.data.task.classes:
        return float(np.log(len(classes)))
    return float(problem.examples.targets[problem.rows].var(dtype=np.float64))


def by_epoch(outcomes: Sequence[Outcome], column: str) -> np.ndarray:
    """`(members, epochs)`, until half of the members have stopped.

    One that stopped sooner holds its last value, since a mean of the others alone would jump.
    """
    length = statistics.median_high(outcome.epochs for outcome in outcomes)
    cut = [outcome.history[column][:length] for outcome in outcomes]
    return np.array([np.pad(each, (0, length - len(each)), "edge") for each in cut], np.float64)


def curves_of(trials: Sequence[Trial], overlap: float) -> Curves:
    outcomes, setting = [trial.outcome for trial in trials], trials[0].setting
    assert setting is not None
    folds = len(by_fold(trials))
    validation = by_epoch(outcomes, "val_loss")
    parts = [by_epoch(outcomes, name)[0] for name in outcomes[0].history if name.startswith(PART)]
    has_accuracy = "val_accuracy" in outcomes[0].history
    stops = setting.recipe.patience is not None
    # A time budget stops a run too, but only a rule shows that there was no more to gain.
    by_rule = [stops and o.status == "stopped" and o.best_epoch < o.epochs for o in outcomes]
    return Curves(
        train=by_epoch(outcomes, "train_loss").mean(axis=0),
        validation=validation.mean(axis=0) if len(trials[0].split.validation) else np.empty(0),
        replicates=np.array(
            parts or validation.reshape(folds, -1, validation.shape[1]).mean(axis=1)
        ),
        overlap=overlap,
        kept_epoch=round(np.median([outcome.best_epoch for outcome in outcomes])),
        restores=stops,
        stopped=2 * sum(by_rule) > len(by_rule),
        accuracy=by_epoch(outcomes, "val_accuracy").mean(axis=0) if has_accuracy else None,
    )


def by_fold(trials: Sequence[Trial]) -> list[list[Trial]]:
    return [list(fold) for _, fold in itertools.groupby(trials, lambda trial: trial.split.number)]


def distinct_folds(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Each fold's trials, as long as no row is scored twice."""
    folds, seen = [], set[int]()
    for fold in by_fold(trials):
        if not seen.isdisjoint(rows := fold[0].split.scored.tolist()):
            break
        seen.update(rows)
        folds.append(fold)
    return folds


def _held_out(
    problem: Problem, trials: Sequence[Trial], fitted: Mapping[str, Sequence[Trial]] | None
) -> HeldOut:
    task, targets, folds = problem.data.task, problem.examples.targets, by_fold(trials)
    if fitted is None:
        folds = distinct_folds(trials)
        scored = np.cumsum([len(fold[0].split.scored) for fold in folds])
        most = max(MOST_OUTPUTS // task.outputs, int(np.searchsorted(scored, 100)) + 1)
        folds = folds[: min(int(np.searchsorted(scored, ENOUGH_ROWS)) + 1, most)]

    _, row = np.unique(
        np.concatenate([fold[0].split.scored for fold in folds]), return_inverse=True
    )

    def by_row(each_fold: list[np.ndarray]) -> np.ndarray:
        """A row that repeats of the folds scored several times still counts once."""
        return np.bincount(row, np.concatenate(each_fold)) / np.bincount(row)

    def losses(outputs: np.ndarray, split: Split) -> np.ndarray:
        return task.losses(outputs.astype(np.float64), targets[split.scored])

    def reference(name: str, split: Split) -> np.ndarray:
        if fitted and name in fitted:
            return losses(fitted[name][split.number].outcome.outputs, split)
        distinct = split._replace(train=np.unique(split.train))  # a resample repeats rows
        return losses(problem.reference(name, distinct, quick=True), split)

    others = {
        name: by_row([reference(name, fold[0].split) for fold in folds])
        for name in (references.CONSTANT, *references.REFERENCES)
    }
    network = [
        np.mean([losses(t.outcome.outputs, t.split) for t in fold], axis=0) for fold in folds
    ]
    kept = [t.outcome.history["train_loss"][t.outcome.best_epoch - 1] for f in folds for t in f]
    constant = others.pop(references.CONSTANT)
    return HeldOut(by_row(network), constant, others, float(np.mean(kept)))


def checked(
    diagnosis: Diagnosis, problem: Problem, trial: Trial, duplicates: Mapping[str, Any]
) -> Diagnosis:
    """The diagnosis with the checks of the data, given one member and the results' duplicates."""
    telltales = _telltales(problem)
    found = {
        "leak": [
            f"The column {name!r} alone explains {share:.0%} of the target. If it would not be "
            "known when you predict, every score here is too good."
            for name, share in list(telltales.items())[:3]
        ],
        "duplicates": [
            f"{seen['rows']:,} {part} row(s) repeat a training row; the loss without them is "
            f"{number(seen['without']['loss'])}."
            for part, seen in duplicates.items()
        ],
        "imbalance": _imbalance(problem),
        "shift": _shift(problem, trial.split),
        "batch_statistics": _lag(problem, trial),
    }
    return dataclasses.replace(
        diagnosis,
        checks={name: text for name, each in found.items() if (text := " ".join(each))},
        measures={**diagnosis.measures, "telltales": telltales},
    )


def _telltales(problem: Problem) -> dict[str, float]:
    examples = problem.examples
    rows = examples.inputs.take(problem.rows)
    if rows.numbers.ndim != 2:
        return {}
    found = checks.telltales(np.hstack(rows), examples.targets[problem.rows], examples.task)
    return {examples.layout.features[i]: found[i] for i in sorted(found, key=lambda i: -found[i])}


def _imbalance(problem: Problem) -> Iterator[str]:
    if not (classes := problem.data.task.classes):
        return
    shares = np.bincount(problem.examples.targets[problem.rows]) / len(problem.rows)
    if shares.max() >= IMBALANCE:
        yield (
            f"Always answering {classes[shares.argmax()]!r} has an accuracy of {shares.max():.1%}. "
            "Read the loss, balanced_accuracy or roc_auc instead."
        )


def _shift(problem: Problem, split: Split) -> Iterator[str]:
    """Only inputs are compared, so the test rows' labels stay locked away."""
    roles, examples = problem.data.roles, problem.examples
    # Rows drawn at random cannot differ, and whole groups always do.
    for part, rows in {"validation": split.scored, "test": problem.test}.items():
        if not len(rows) or not (
            "time" in roles or ("split" in roles and roles["split"][rows[0]] == part)
        ):
            continue
        scaler, rng = examples.scaler(split.train), np.random.default_rng(0)
        samples = (rng.permutation(these)[: checks.MOST_ROWS] for these in (split.train, rows))
        if found := checks.shift(
            *(scaler.inputs(examples.inputs.take(s)).reshape(len(s), -1) for s in samples)
        ):
            auc, inputs = found
            layout, is_table = examples.layout, examples.inputs.numbers.ndim == 2
            names = dict.fromkeys(
                layout.features[layout.feature_of_input()[i]] for i in inputs if is_table
            )
            most = f", most in {listing(map(repr, names), 3)}" if names else ""
            yield (
                f"The {part} rows differ from the training rows{most} (trees tell them apart with "
                f"an AUC of {auc:.2f}). A worse score there need not be overfitting."
            )


def _lag(problem: Problem, trial: Trial) -> list[str]:
    assert trial.setting is not None
    history, recipe = trial.outcome.history, trial.setting.recipe
    is_weighted = recipe.class_weight is not None or problem.examples.sample_weight is not None
    if not trial.setting.network.has_state or is_weighted:
        return []
    units = float(problem.examples.scaler(trial.split.train, recipe.standardize).target_deviation)
    in_training = (float(history["objective"][-1]) - float(history["penalty"][-1])) * units**2
    measured, scale = float(history["train_loss"][-1]), _knows_nothing(problem)
    if not (in_training < 2 * scale and measured - in_training > LAG * scale):
        return []
    return [
        f"The training rows' loss is {number(measured, 3)} with the running batch statistics, but "
        f"{number(in_training, 3)} with each batch's own. They need more steps to catch up."
    ]
