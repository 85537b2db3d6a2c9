"""The diagnosis and the figures' numbers, for a fit, a study, and the model that a study ships."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fitjax.analysis.diagnosis import Diagnosis
from fitjax.api import evidence, exhibits
from fitjax.api.advice import advised
from fitjax.api.call import Call
from fitjax.api.problem import Problem, Setting
from fitjax.api.scoreboard import Scoreboard
from fitjax.api.trials import Trial
from fitjax.config import DEFAULTS
from fitjax.data.splits import Split
from fitjax.engine.loop import Outcome
from fitjax.models import network
from fitjax.wording import labels_text

REFERENCE = "reference: "


def diagnose_fit(problem: Problem, trial: Trial, results: Mapping[str, Any]) -> Diagnosis:
    """`trial` scores the validation rows alone."""
    found = evidence.diagnose_trials(problem, [trial])
    return _finished(found, problem, trial, results["duplicates"], problem.call)


def diagnose_study(command: str, board: Scoreboard, duplicates: Mapping[str, Any]) -> Diagnosis:
    """Of the plain model and the winner for `compare`, all on for `ablate`, else the best row."""
    fitted = {
        candidate.labels["remedy"].removeprefix(REFERENCE): board.trials_of(row)
        for row, candidate in enumerate(board.candidates)
        if candidate.setting is None
    }

    def of_row(row: int) -> Diagnosis:
        trials, ratio = board.trials_of(row), board.folds.test_ratio
        found = evidence.diagnose_trials(board.problem, trials, ratio, fitted or None)
        return dataclasses.replace(found, subject=_name(board, row))

    best = board.leader
    row = 0 if command in ("compare", "ablate") else best
    found, call = of_row(row), board.problem.call
    if command == "compare":
        found = dataclasses.replace(found, winner=of_row(best))
    elif command in ("sweep", "curve"):  # what follows starts from the best point
        labels, setting = board.candidates[row].labels, board.candidates[row].setting
        chosen = {k: v for k, v in labels.items() if k in DEFAULTS or k.startswith("model.")}
        if "depth" in labels and setting:
            chosen["model.hidden"] = setting.network.source.hidden
        call = call.then("cv", **chosen) if chosen else call
    return _finished(found, board.problem, board.trials_of(row)[0], duplicates, call)


def _name(board: Scoreboard, row: int) -> str:
    labels = board.candidates[row].labels
    return labels_text({"trial": labels["trial"]} if "trial" in labels else labels)


def _finished(
    found: Diagnosis, problem: Problem, trial: Trial, duplicates: Mapping[str, Any], call: Call
) -> Diagnosis:
    assert trial.setting is not None
    has_widths = bool(network.fields(trial.setting.network.source).get("hidden"))
    found = evidence.checked(found, problem, trial, duplicates)
    return advised(found, call, trial.setting.recipe, has_widths)


def run_exhibits(
    problem: Problem,
    setting: Setting,
    split: Split,
    outcomes: Sequence[Outcome],
    outputs: np.ndarray,
    diagnosis: Diagnosis | None,
) -> dict[str, Any]:
    """`outputs` are the run's, for the validation rows and then the test rows."""
    part, rows = (
        ("validation", split.validation) if len(split.validation) else ("test", problem.test)
    )
    return {
        "curves": [exhibits.curves("", outcomes, diagnosis)],
        "predictions": exhibits.predictions(problem, part, outputs[: len(rows)], rows),
        "weights": exhibits.weights(problem, setting, outcomes),
        **exhibits.facts(
            problem, setting, Trial({}, setting, 0, split._replace(scored=split.validation))
        ),
    }


def study_exhibits(
    command: str, board: Scoreboard, diagnosis: Diagnosis, shipped: Sequence[Outcome]
) -> dict[str, Any]:
    """Curves before and after: of the baseline and the best, or of all off and all on."""
    problem, best = board.problem, board.trials_of(board.best)
    panels: dict[int, Diagnosis | None] = {0: None, board.best: diagnosis}
    if command == "compare":
        panels = {0: diagnosis, board.best: diagnosis.winner}
    elif command == "ablate":
        panels = {len(board.candidates) - 1: None, 0: diagnosis}

    return {
        "curves": [
            exhibits.curves(
                _name(board, row), [trial.outcome for trial in board.trials_of(row)], found
            )
            for row, found in panels.items()
        ],
        "predictions": exhibits.out_of_fold(problem, best),
        "weights": exhibits.weights(problem, board.best_setting, shipped) if shipped else None,
        **exhibits.facts(problem, board.best_setting, best[0]),
    }
