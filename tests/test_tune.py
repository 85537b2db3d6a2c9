"""The search, its pruning and its resuming, and the encoding that it may choose."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax.api.space import Range, read_space
from fitjax.engine import loop

SEARCH = {"space": {"l2": (1e-3, 30.0)}, "wave": 8, "epochs": 40, "learning_rate": 0.05, "cv": 3}


def test_waves_share_a_program_and_poor_trials_stop_costing(regression, compilations, monkeypatch):
    epochs, run = [], loop.Placed.run

    def counted(self, this, **keywords):
        epochs.append(keywords["epochs"] * len(this.places))
        return run(self, this, **keywords)

    monkeypatch.setattr(loop.Placed, "run", counted)
    monkeypatch.setattr("fitjax.engine.plan.SHORT_PASS_SECONDS", 1e-9)  # as for a larger model
    study = fj.tune(fj.Linear(), *regression, trials=22, patience=None, **SEARCH)
    summary, scores = study.summary(), study.scores
    assert compilations.count("jit(advance)") == 1
    assert summary.trial.tolist() == list(range(22))
    assert (summary.l2[0], summary.outcome[0]) == (0, "baseline")

    is_pruned = summary.outcome == "pruned"
    assert is_pruned.sum() >= 8
    assert set(scores.epochs_run[scores.status == "pruned"]) <= {2, 6, 18}
    assert summary.l2[is_pruned].median() > 10 * summary.l2[~is_pruned].median()
    assert sum(epochs) == scores.epochs_run.sum() < 0.8 * 22 * 3 * 40
    assert not summary.tied_with_best[is_pruned].any()
    assert summary.l2[16:].median() < summary.l2[1:8].median()  # the sampler learns

    assert study.best_recipe.l2 < 0.01  # though stronger penalties lead in the first epochs

    # A trial that finished is the member that it would have been alone.
    best = summary[~is_pruned].loss.idxmin()
    alone = fj.cross_validate(fj.Linear(), *regression, recipe=study.best_recipe, cv=3, test=0.2)
    assert_allclose(alone.summary().loss[0], summary.loss[best], rtol=1e-4)


@pytest.mark.slow
def test_a_search_resumes_and_grows(regression, tmp_path, monkeypatch):
    def tune(trials, out=tmp_path, **changes):
        return fj.tune(fj.Linear(), *regression, trials=trials, out=out, **SEARCH | changes)

    whole, waves, train_wave = tune(24, None), [], loop._train_wave

    def failing(placed, members, jobs, resumed, pool, hooks):
        waves.extend([len(jobs)] if hooks.prune else [])
        if len(waves) == 2 and hooks.prune:
            raise KeyboardInterrupt
        return train_wave(placed, members, jobs, resumed, pool, hooks)

    monkeypatch.setattr(loop, "_train_wave", failing)
    with pytest.raises(KeyboardInterrupt):
        tune(16)
    shorter = tune(16)
    (tmp_path / "model/notes.txt").write_text("mine")
    grown = tune(24)
    assert (tmp_path / "model/notes.txt").read_text() == "mine"
    assert waves == [24] * 4  # the one that was interrupted, and no other, was trained twice
    pd.testing.assert_frame_equal(grown.scores, whole.scores)
    assert_array_equal(fj.load(tmp_path).predict(regression[0]), whole.run.predict(regression[0]))
    with pytest.raises(fj.InputError, match="after 24 trials"):
        tune(8)
    with pytest.raises(fj.InputError, match="after 24 trials"):
        shorter.save(tmp_path)
    with pytest.raises(fj.InputError, match="differs in its space"):
        tune(24, space={"l2": [1e-3, 30.0]})


def test_the_default_space_leaves_what_is_set_and_finds_bins_for_a_staircase():
    x = np.random.default_rng(0).lognormal(size=(600, 2))
    study = fj.tune(
        fj.Linear(), x, np.sign(x[:, 0] - 1) + 0.1 * x[:, 1], trials=16, l1=0.0, epochs=40, cv=2
    )
    assert list(study.results["space"]) == ["learning_rate", "l2", "weight_decay", "bins"]
    assert study.best_recipe.bins == 11
    assert study.results["test"]["r2"] > 0.85


def test_bins_ramp_between_the_training_rows_quantiles(tmp_path):
    frame = pd.DataFrame({"a": [0.0, 1, 2, 4, 8], "flag": [0, 1, 0, 1, 0], "few": [1, 2, 3, 3, 3]})
    held_out = frame.assign(a=frame.a + 100), np.arange(5) / 2
    run = fj.fit(
        fj.Linear(), frame, held_out[1], validation=held_out, bins=4, epochs=1, out=tmp_path
    )
    rows = pd.DataFrame({"a": [-5, 3, 50], "flag": 0, "few": [1.5, 2, np.nan]})
    expected = [[0, 0, 0, 0, 0.5, 0], [1, 1, 0.5, 0, 1, 0], [1, 1, 1, 1, 1, 0.4]]
    assert_allclose(fj.load(tmp_path).transform(rows)[:, 3:] + 0.5, expected, atol=1e-6)
    assert_array_equal(fj.load(tmp_path).predict(rows), run.predict(rows))


def test_a_mostly_zero_column_keeps_its_bins_for_the_rest():
    x = np.r_[np.zeros(900), np.arange(1, 101)][:, None] + 0.5
    run = fj.fit(fj.Linear(), x, x[:, 0], validation=None, bins=20, epochs=1)
    assert np.count_nonzero(run.scalers[0].bin_slope) >= 13


def test_ranges_and_choices():
    space = {
        "l2": "1e-6..1",
        "dropout": (0, 0.5),
        "patience": ["2..20"],
        "model.hidden": [[8], [4, 4]],
        "l1": [0, 1],
    }
    assert read_space(space) == {
        "l2": Range(1e-6, 1), "dropout": Range(0, 0.5), "patience": Range(2, 20),
        "model.hidden": [(8,), (4, 4)], "l1": [0, 1],
    }  # fmt: skip
    kinds = [(r.is_log, r.is_whole) for r in read_space(space).values() if isinstance(r, Range)]
    assert kinds == [(True, False), (False, False), (True, True)]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"space": {"l3": (0, 1)}}, "no setting 'l3'"),
        ({"space": {"input_dropout": (0, 1.5)}}, "`input_dropout` must be"),
        ({"space": {"dropout": (0, 0.5)}}, "runs none"),
        ({"space": {"l2": (1, 0)}}, "low to high"),
        ({"space": {"l2": "a..b"}}, "a range"),
        ({"space": {"l2": 0.1}}, "a range"),
        ({"space": {"l2": (0, 1)}, "l2": 0.1}, "set both"),
        ({"space": {"patience": (2, 9)}, "validation": None}, "rows to watch"),
        ({"trials": 0}, "`trials` must be"),
        ({"trials": 10**6}, "limit"),
        ({"ship": "best"}, "Choose from: refit, average"),
    ],
)
def test_a_bad_search_is_refused_before_compiling(binary, keywords, message, compilations):
    with pytest.raises(fj.InputError, match=message):
        fj.tune(fj.Linear(), *binary, **keywords)
    assert not compilations
