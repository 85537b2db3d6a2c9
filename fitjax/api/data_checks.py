"""The checks of a run's data, each of which gives warnings in words."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fitjax.analysis import checks
from fitjax.analysis.diagnosis import Diagnosis
from fitjax.api.evidence import lag
from fitjax.api.problem import Problem
from fitjax.api.trials import Trial
from fitjax.data.flat import flat_inputs
from fitjax.data.splits import Split
from fitjax.errors import listing
from fitjax.wording import number

IMBALANCE = 0.8
MOST_WORDS = 100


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
        "batch_statistics": lag(problem, trial),
    }
    assert trial.setting is not None
    applies = {
        "leak": _has_columns(problem) and len(problem.rows) >= checks.FEWEST_ROWS,
        "imbalance": bool(problem.data.task.classes),
        "shift": bool(_not_drawn(problem, trial.split)),
        "batch_statistics": trial.setting.network.has_state,
    }
    ran = [name for name in found if applies.get(name, True)]
    return dataclasses.replace(
        diagnosis,
        checks={name: text for name, each in found.items() if (text := " ".join(each))},
        measures={**diagnosis.measures, "telltales": telltales, "checked": ran},
    )


def _has_columns(problem: Problem) -> bool:
    examples = problem.examples
    return (
        examples.inputs.numbers.ndim == 2
        and bool(examples.layout.features)
        and examples.targets.ndim == 1
    )


def _telltales(problem: Problem) -> dict[str, float]:
    examples = problem.examples
    if not _has_columns(problem):
        return {}
    rows = np.random.default_rng(0).permutation(problem.rows)[: checks.MOST_ROWS]
    found = checks.telltales(
        np.hstack(examples.inputs.take(rows)[:2]), examples.targets[rows], examples.task
    )
    names = [*(name for name, _ in examples.layout.numbers), *examples.layout.levels]
    return {names[i]: found[i] for i in sorted(found, key=lambda i: -found[i])}


def _imbalance(problem: Problem) -> Iterator[str]:
    if not (classes := problem.data.task.classes):
        return
    shares = np.bincount(problem.examples.targets[problem.rows]) / len(problem.rows)
    if shares.max() >= IMBALANCE:
        yield (
            f"Always answering {classes[shares.argmax()]!r} has an accuracy of {shares.max():.1%}. "
            "Read the loss, balanced_accuracy or roc_auc instead."
        )


def _not_drawn(problem: Problem, split: Split) -> dict[str, np.ndarray]:
    """Held-out rows that may differ in kind. Those drawn at random cannot, and groups always do."""
    roles = problem.data.roles
    return {
        part: rows
        for part, rows in {"validation": split.scored, "test": problem.test}.items()
        if len(rows) >= checks.FEWEST_ROWS
        and ("time" in roles or ("split" in roles and roles["split"][rows[0]] == part))
    }


def _shift(problem: Problem, split: Split) -> Iterator[str]:
    """Only inputs are compared, so the test rows' labels stay locked away."""
    examples = problem.examples
    for part, rows in _not_drawn(problem, split).items():
        scaler, rng = examples.scaler(split.train), np.random.default_rng(0)
        samples = (rng.permutation(these)[: checks.MOST_ROWS] for these in (split.train, rows))
        layout = examples.layout
        flat = [flat_inputs(layout, scaler, examples.inputs, these) for these in samples]
        if layout.encoding:  # the columns, and the commonest words
            flat = [matrix[:, :MOST_WORDS].toarray() for matrix in flat]
        if found := checks.shift(*flat):
            auc, inputs = found
            has_names = len(layout.shape()) == 1 and not layout.length
            known, feature = layout.feature_names(scaler.word), layout.feature_of_input()
            names = dict.fromkeys(known[feature[i]] for i in inputs if has_names)
            most = f", most in {listing(map(repr, names), 3)}" if names else ""
            yield (
                f"The {part} rows differ from the training rows{most} (trees tell them apart with "
                f"an AUC of {auc:.2f}). A worse score there need not be overfitting."
            )
