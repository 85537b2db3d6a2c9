"""`Study`: the scores of many members, their summary, and the setting that won."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from fitjax.analysis.comparison import ALPHA, Estimate, corrected_mean, holm, mean_cost
from fitjax.api import storage
from fitjax.api.fit import fit_setting
from fitjax.api.problem import Problem, Setting
from fitjax.api.run import Run, history_frame
from fitjax.api.trials import Folds, Trial
from fitjax.config import Recipe
from fitjax.errors import TrainingError
from fitjax.report.tables import csv_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Candidate(NamedTuple):
    """A row of the summary."""

    labels: Mapping[str, Any]
    members: Sequence[int]  # the trials that count for it, by fold and then by seed
    setting: Setting | None  # what it would ship; None for a reference model


@dataclasses.dataclass(eq=False, repr=False)
class Study:
    """What `cross_validate`, `sweep` and `compare` return.

    Attributes:
        settings: Those that were asked for, which identify the study.
        candidates: The first is the baseline that the others are compared with.
        details: More for `results`, particular to the command.
        run: The best setting trained on all but the test rows, once `refit` has been called.
        path: Where it is saved, if it is.
    """

    command: str
    problem: Problem
    folds: Folds
    settings: list[Setting]
    trials: list[Trial]
    candidates: list[Candidate]
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    run: Run | None = None
    path: Path | None = None

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each member: its settings, fold and seed, how it ended, and its scores."""
        per_repeat = len(self.folds) // self.folds.repeats
        counted = {member for candidate in self.candidates for member in candidate.members}
        rows = [
            {
                **trial.labels,
                "repeat": trial.split.number // per_repeat,
                "fold": trial.split.number,
                "seed": trial.seed,
                **({} if len(counted) == len(self.trials) else {"chosen": member in counted}),
                **trial_scores(self.problem, trial),
            }
            for member, trial in enumerate(self.trials)
        ]
        return _labels_first(rows, [trial.labels for trial in self.trials])

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        """A row for each member and epoch. `member` is the row of `scores`."""
        frames = {i: history_frame(t.outcome) for i, t in enumerate(self.trials) if t.setting}
        return pd.concat(frames, names=["member"]).reset_index(0).reset_index(drop=True)

    def summary(self) -> pd.DataFrame:
        """A row for each setting: its mean scores over folds, and how it compares.

        `<metric>_low` and `_high` are 95% intervals, corrected for the overlap of folds.
        `difference` is paired by fold, in the monitored metric, against the first row; its
        interval and `p_value` have Holm's correction. `outcome` reads that interval as
        `better`, `worse` or `tie`. `tied_with_best` does the same against the best row.
        """
        labels = [candidate.labels for candidate in self.candidates]
        table = _labels_first(labels, labels)
        table["members"] = [len(c.members) for c in self.candidates]
        table["diverged"] = self._diverged
        ratio = self.folds.test_ratio
        for name in self.metric_names:
            estimate = corrected_mean(self._by_fold(name), ratio)
            table[[name, f"{name}_low", f"{name}_high"]] = np.transpose(estimate[:3])
        for name in ("train_loss", "best_epoch"):
            table[name] = corrected_mean(self._by_fold(name), ratio).mean

        if len(table) > 1:
            versus, sign = self._against(0), self.problem.ranking.sign
            table[["difference", "difference_low", "difference_high", "p_value"]] = np.transpose(
                versus
            )
            outcomes = {
                "diverged": self._diverged > 0,
                "baseline": table.index == 0,
                "unknown": np.isnan(versus.p_value),
                "tie": versus.p_value >= ALPHA,
                "better": sign * versus.mean < 0,
            }
            table["outcome"] = np.select(list(outcomes.values()), list(outcomes), "worse")
            is_tied = self._best is not None and self._against(self._best).p_value >= ALPHA
            table["tied_with_best"] = is_tied & ~outcomes["diverged"]
        return table

    @property
    def metric_names(self) -> list[str]:
        return list(
            dict.fromkeys(m.name for m in (*self.problem.data.task.metrics, *self.problem.metrics))
        )

    @property
    def best_recipe(self) -> Recipe:
        return self._best_setting.recipe

    @property
    def best_model(self) -> Any:
        """The module of the best setting, untrained. `refit` trains it."""
        return self._best_setting.network.source

    def refit(self, out: storage.Out | None = None) -> Run:
        """Train the best setting on all but the test rows, and score those."""
        if self.run is None or out is not None:
            problem, setting = self.problem, self._best_setting
            if setting.recipe.patience is None:
                problem = dataclasses.replace(problem, validation=None)
            self.run = fit_setting(problem, setting, out)
        return self.run

    @property
    def results(self) -> dict[str, Any]:
        """What `results.json` holds. `validation` is the best setting's mean over folds."""
        summary, setting = self.summary(), self._best_setting
        assert self._best is not None
        best = self.candidates[self._best]
        own = self.scores.iloc[best.members]
        results = {
            "command": self.command,
            **self.problem.describe(),
            "folds": len(self.folds),
            "seeds": self.folds.seeds_per_fold,
            "members": sum(trial.setting is not None for trial in self.trials),
            "metric": self.problem.ranking.name,
            "sign": self.problem.ranking.sign,
            "columns": list(summary.columns[: summary.columns.get_loc("members")]),
            "best": storage.plain(best.labels),
            "best_row": self._best,
            "model": storage.describe_model(setting.network),
            "recipe": storage.plain(vars(setting.recipe)),
            "validation": {name: float(summary[name][self._best]) for name in self.metric_names},
            "duplicates": {},
            "summary": storage.plain(summary.to_dict("records")),
            **self.details,
        }
        if own["duplicates"].any():
            rows = own["duplicates"].sum() // (self.folds.repeats * self.folds.seeds_per_fold)
            without = {"loss": float(own["loss_without_duplicates"].mean())}
            results["duplicates"]["validation"] = {"rows": int(rows), "without": without}
        if self.run is not None:
            results["refit"] = {
                k: self.run.results[k] for k in ("status", "best_epoch", "removed_features")
            }
            if "test" in self.run.results:
                results["test"] = self.run.results["test"]
            if "test" in self.run.results["duplicates"]:
                results["duplicates"]["test"] = self.run.results["duplicates"]["test"]
        return results

    def plot(self) -> "Figure":
        """The loss curves of the baseline and of the best setting, with bands over the folds."""
        from fitjax.report import curves

        shown = [self.candidates[row] for row in dict.fromkeys([0, self._best or 0])]
        panels = {
            describe_labels(c.labels): [self.trials[m].outcome for m in c.members] for c in shown
        }
        return curves.plot(self.problem.data.name, panels, self.problem.data.task)

    def save(self, out: storage.Out) -> None:
        """Save a study that was run without `out`, with its best setting trained."""
        with study_folder(out, self.command, self.problem, self.folds, self.settings) as folder:
            assert folder is not None
            self.write_files(folder)

    def write_files(self, folder: Path) -> None:
        """Fill a folder that is already claimed."""
        from fitjax.report import curves

        self.path = folder
        storage.write(folder / "scores.csv", csv_bytes(self.scores))
        storage.write(folder / "summary.csv", csv_bytes(self.summary()))
        storage.write(folder / "curves.png", curves.png_bytes(self.plot()))
        self.refit(folder / "model")
        storage.write_results(folder, self.results)

    def __repr__(self) -> str:
        return f"Study({self.command}, {len(self.trials):,} members, {len(self.folds)} folds)"

    def _by_fold(self, column: str) -> np.ndarray:
        """`(candidates, folds)`, seeds averaged. A candidate that lost any member is all NaN."""
        values, losses = (self.scores[name].to_numpy(np.float64) for name in (column, "loss"))
        return np.stack([
            values[c.members].reshape(len(self.folds), -1).mean(axis=1)
            + (0 if np.isfinite(losses[c.members]).all() else np.nan)
            for c in self.candidates
        ])  # fmt: skip

    def _against(self, row: int) -> Estimate:
        """Paired differences from one row. Networks are one family of tests, references another."""
        values = self._by_fold(self.problem.ranking.name)
        columns = np.tile([[0.0], [0.0], [0.0], [1.0]], len(values))
        for family in (self._is_reference, ~self._is_reference & (np.arange(len(values)) != row)):
            columns[:, family] = holm(values[family] - values[row], self.folds.test_ratio)
        return Estimate(*columns)

    @property
    def _is_reference(self) -> np.ndarray:
        return np.array([candidate.setting is None for candidate in self.candidates])

    @functools.cached_property
    def _diverged(self) -> np.ndarray:
        statuses = self.scores["status"].to_numpy()
        return np.array([(statuses[c.members] == "diverged").sum() for c in self.candidates])

    @functools.cached_property
    def _best(self) -> int | None:
        costs = mean_cost(self.problem.ranking.sign * self._by_fold(self.problem.ranking.name))
        costs[self._is_reference | (self._diverged > 0)] = np.inf
        return int(costs.argmin()) if np.isfinite(costs.min()) else None

    @property
    def _best_setting(self) -> Setting:
        setting = None if self._best is None else self.candidates[self._best].setting
        if setting is None:
            raise TrainingError(
                "Members diverged in every setting. Lower `learning_rate`, or set `clip_norm`."
                if self._diverged.any()
                else f"No fold has a {self.problem.ranking.name}. Set another `monitor`."
            )
        return setting


def trial_scores(problem: Problem, trial: Trial) -> dict[str, Any]:
    outcome, rows = trial.outcome, trial.split.scored
    scores = problem.score(outcome.outputs, rows)
    seen = problem.is_duplicate(rows, trial.split.train)
    without = problem.score(outcome.outputs[~seen], rows[~seen]) if seen.any() else scores
    return {
        "status": outcome.status,
        "epochs_run": outcome.epochs,
        "best_epoch": outcome.best_epoch if outcome.epochs else np.nan,
        "train_rows": len(trial.split.train),
        "train_loss": float(outcome.history["train_loss"][outcome.best_epoch - 1])
        if outcome.epochs
        else np.nan,
        **scores,
        "duplicates": int(seen.sum()),
        "loss_without_duplicates": without["loss"],
    }


def describe_labels(labels: Mapping[str, Any]) -> str:
    return ", ".join(
        str(v) if k in ("remedy", "strength") else f"{k}={v}" for k, v in labels.items() if v != ""
    )


@contextlib.contextmanager
def study_folder(
    out: storage.Out | None, command: str, problem: Problem, folds: Folds, settings: list[Setting]
) -> Iterator[Path | None]:
    """The claimed folder, or None where nothing is to be saved."""
    if out is None:
        yield None
        return
    rows = [folds.whole, folds.stopping, folds.seeds]
    identity = {"command": command, **storage.identity(problem, settings, rows)}
    with storage.claim(out, {"command": command, "identity": identity}) as folder:
        yield folder


def _labels_first(
    rows: Sequence[Mapping[str, Any]], labels: Sequence[Mapping[str, Any]]
) -> pd.DataFrame:
    names = dict.fromkeys(name for these in (*labels, *rows) for name in these)
    return pd.DataFrame(list(rows), columns=list(names), index=range(len(rows)))
