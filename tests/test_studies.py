"""Cross-validation, sweeps and `compare`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fitjax as fj

FOLDS = KFold(5, shuffle=True, random_state=0)


def linear_loss(x, y, model, scoring):
    pipeline = make_pipeline(StandardScaler(), model)
    return -cross_val_score(pipeline, x, y, cv=FOLDS, scoring=scoring)


def test_each_fold_is_scaled_and_scored_as_scikit_learn_does(regression):
    x, y = regression
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 999, "patience": None}
    study = fj.cross_validate(fj.Linear(), x, y, cv=FOLDS, l2=0.1, **settings)
    expected = linear_loss(x, y, Ridge(alpha=0.1 * 96), "neg_mean_squared_error")
    assert_allclose(study.scores.loss, expected, rtol=1e-4)
    assert study.scores.train_rows.tolist() == [96] * 5  # without stopping, no inner split
    half = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * expected.var(ddof=1))
    summary = study.summary().iloc[0]
    assert_allclose(
        [summary.loss_low, summary.loss_high], expected.mean() + np.array([-half, half]), rtol=1e-3
    )


def test_defaults_keep_up_with_a_linear_model_and_beat_it_where_the_data_bends():
    def ratio(x, y):
        ours = fj.cross_validate(fj.MLP(), x, y, cv=FOLDS).summary().loss[0]
        return ours / linear_loss(x, y, Ridge(), "neg_mean_squared_error").mean()

    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, size=(1500, 6))
    # Here the linear model is the true one, and has a quarter more rows to train on.
    assert ratio(x, x[:, 0] - x[:, 1] + rng.normal(size=1500)) < 1.05
    assert ratio(x, x[:, 0] * x[:, 1] + 0.1 * rng.normal(size=1500)) < 0.3


def test_shuffled_labels_score_chance():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    real, shuffled = (
        fj.cross_validate(fj.MLP(), x, labels, cv=FOLDS).summary().iloc[0]
        for labels in (y, np.random.default_rng(0).permutation(y))
    )
    assert real.roc_auc > 0.98
    assert shuffled.roc_auc == pytest.approx(0.5, abs=0.07)
    assert shuffled.loss > stats.entropy(np.bincount(y)) - 0.005


def test_the_scored_fold_picks_neither_the_epoch_nor_the_weights(binary):
    x, y = binary
    folds = list(FOLDS.split(x))
    flipped = np.where(np.isin(np.arange(len(y)), folds[0][1]), 1 - y, y)
    a, b = (
        fj.cross_validate(fj.MLP((8,)), x, v, cv=folds, learning_rate=0.05) for v in (y, flipped)
    )
    assert a.scores.status[0] == "stopped"
    pd.testing.assert_frame_equal(a.history.query("member == 0"), b.history.query("member == 0"))
    assert a.scores.accuracy[0] == 1 - b.scores.accuracy[0]


def test_rare_classes_are_named_and_every_fold_is_finite():
    x, y = np.random.default_rng(0).normal(size=(10, 2)), np.repeat(["a", "b", "c"], [5, 4, 1])
    with pytest.warns(fj.DataWarning, match=r"'b' \(4\), 'c' \(1\)"):
        study = fj.cross_validate(fj.Linear(), x, y, cv=5, epochs=3)
    assert np.isfinite(study.scores.loss).all()
    assert study.best_model.outputs == 3


def test_duplicates_are_counted_and_scored_apart(binary):
    x, y = (np.concatenate([part, part[:30]]) for part in binary)
    folds = [(np.arange(100), np.arange(100, 190))]
    study = fj.cross_validate(fj.Linear(), x, y, cv=folds, epochs=3, patience=None)
    without = fj.cross_validate(
        fj.Linear(), x, y, cv=[(np.arange(100), np.arange(100, 160))], epochs=3, patience=None
    )
    assert study.scores.duplicates[0] == study.results["duplicates"]["validation"]["rows"] == 30
    assert study.scores.loss_without_duplicates[0] == pytest.approx(without.scores.loss[0])


@pytest.mark.slow
def test_a_sweep_pairs_folds_averages_seeds_and_refits_the_best(binary, tmp_path, compilations):
    grid = {"model.hidden": [(2,), [16]], "l2": np.array([10.0, 0.0])}
    keywords = {"grid": grid, "cv": 3, "repeats": 2, "seeds": 2, "test": 0.2, "learning_rate": 0.02}
    study = fj.sweep(fj.MLP(), *binary, out=tmp_path, **keywords)
    summary = study.summary()
    assert (len(study.scores), summary.l2.tolist()) == (48, [10, 0, 10, 0])
    by_fold = study.scores.loss.to_numpy().reshape(4, 6, 2).mean(axis=2)
    d = by_fold[1:] - by_fold[0]
    t = d.mean(axis=1) / np.sqrt((1 / 6 + 1 / 2) * d.var(axis=1, ddof=1))
    raw = 2 * stats.t.sf(abs(t), 5)
    holm = np.maximum.accumulate(np.sort(raw) * [3, 2, 1]).clip(max=1)[raw.argsort().argsort()]
    assert summary.difference[1:].tolist() == pytest.approx(d.mean(axis=1))
    assert summary.p_value[1:].tolist() == pytest.approx(holm)
    best = summary.iloc[summary.loss.argmin()]
    assert (study.best_model.hidden, study.best_recipe.l2) == (best["model.hidden"], 0)
    assert_array_equal(fj.load(tmp_path).predict(binary[0]), study.refit().predict(binary[0]))

    compilations.clear()
    again = fj.sweep(fj.MLP(), *binary, out=tmp_path, **keywords)
    pd.testing.assert_frame_equal(again.scores, study.scores)
    pd.testing.assert_frame_equal(again.history, study.history)
    assert again.results["test"] == study.results["test"]
    with pytest.raises(fj.InputError, match="differs in its splits"):
        fj.sweep(fj.MLP(), *binary, out=tmp_path, **keywords | {"cv": 4})


def noisy_table(rows=260):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20))
    return x, (x[:, 0] + rng.normal(size=rows) > 0).astype(int)


@pytest.mark.slow
def test_compare_finds_that_remedies_help_an_overfitting_network():
    x, y = noisy_table(500)
    study = fj.compare(fj.MLP((32,)), x, y, learning_rate=0.01, epochs=60)
    summary, scores = study.summary().set_index("remedy"), study.scores
    assert list(summary.index) == [
        "plain", "smaller network", "early stopping", "L1", "L2", "weight decay", "dropout",
        "dropout + max-norm", "input noise", "combined", "reference: linear",
        "reference: boosted trees",
    ]  # fmt: skip
    assert set(summary.outcome[["early stopping", "L1", "L2", "combined"]]) == {"better"}
    assert study.results["test"]["loss"] < 0.7 < summary.loss["plain"]
    assert (study.diagnosis.verdict, study.diagnosis.winner.verdict) == ("overfit", "good_fit")
    assert study.results["best"]["remedy"] == summary.loss.iloc[:10].idxmin()

    assert (scores.groupby("fold").train_rows.nunique() == 1).all()
    assert set(scores.groupby("remedy").size()) == {10, 40}
    assert set(scores.remedy[scores.epochs_run.between(1, 59)]) == {"early stopping", "combined"}
    # The strength scored on a fold is the best on the other folds of its repeat.
    for (_, fold), chosen in scores.query("chosen and remedy in ['L2', 'dropout']").groupby(
        ["remedy", "fold"]
    ):
        remedy, repeat, strength = chosen[["remedy", "repeat", "strength"]].iloc[0]
        others = scores[
            (scores.remedy == remedy) & (scores["repeat"] == repeat) & (scores.fold != fold)
        ]
        assert others.groupby("strength").loss.mean().idxmin() == strength

    split = study.folds.whole[0]
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[split.train], y[split.train])
    reference = scores.query("remedy == 'reference: linear'").iloc[0]
    assert reference.accuracy == pytest.approx(peer.score(x[split.scored], y[split.scored]))


def test_compare_skips_what_cannot_apply_and_test_rows_shape_nothing():
    x, y = noisy_table()
    frame = pd.DataFrame(x[:, :4]).add_prefix("x").assign(kind=np.where(x[:, 4] > 0, "a", "b"))
    parts = np.where(np.arange(260) < 200, "train", "test")
    folds = list(KFold(3).split(x[:200]))

    def compare(frame, labels):
        return fj.compare(
            fj.Linear(), frame, labels, split=parts, cv=folds, epochs=8, learning_rate=0.05
        )

    study = compare(frame, y)
    assert set(study.results["skipped"]) == {"smaller network", "dropout", "dropout + max-norm"}

    changed = frame.copy()
    changed.loc[200:, ["x0", "kind"]] = 1e6, "unseen"
    other = compare(changed, np.where(parts == "test", 1 - y, y))
    pd.testing.assert_frame_equal(other.summary(), study.summary())
    assert_array_equal(other.run.predict_proba(frame), study.run.predict_proba(frame))
    assert other.results["test"] != study.results["test"]


def test_compare_runs_on_twelve_months(regression):
    months = np.repeat(np.arange(12), 10)
    study = fj.compare(fj.Linear(), *regression, time=months, epochs=2)
    assert all(
        months[s.train].max() < months[s.validation].min() <= months[s.scored].min()
        for s in study.folds.stopping
    )
    assert months[study.problem.rows].max() < months[study.problem.test].min()
