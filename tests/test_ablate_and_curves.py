"""Ablations, curves, and the bias-variance decomposition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fitjax as fj

EXACT = {"optimizer": "sgd", "learning_rate": 0.2, "batch_size": 999, "patience": None}


def test_an_ablation_is_paired_on_equal_rows_in_one_program(binary, compilations):
    recipe = fj.Recipe(l2=0.01, dropout=0.2, learning_rate=0.03, epochs=60)
    study = fj.ablate(fj.MLP((32,)), *binary, recipe=recipe)
    summary, scores = study.summary().set_index("variant"), study.scores
    assert compilations.count("jit(advance)") == 1
    assert list(summary.index) == [
        "all on", "without l2", "without dropout", "without early stopping", "all off",
    ]  # fmt: skip
    assert (scores.groupby("fold").train_rows.nunique() == 1).all()
    assert set(scores.variant[scores.status == "completed"]) >= {
        "without early stopping",
        "all off",
    }
    penalised = study.history.groupby("member").penalty.max() > 0
    assert set(scores.variant[~penalised]) == {"without l2", "all off"}

    loss = scores.pivot(index="fold", columns="variant", values="loss")
    d = loss["all off"] - loss["all on"]
    half = stats.t.ppf(1 - 0.025 / 4, 9) * np.sqrt((1 / 10 + 1 / 4) * d.var())
    row = summary.loc["all off"]
    assert_allclose([row.difference_low, row.difference_high], [d.mean() - half, d.mean() + half])
    assert (row.difference > 0.3, study.diagnosis.subject) == (True, "all on")


def test_ingredients_can_be_chosen_and_must_be_on(binary):
    def variants(**keywords):
        study = fj.ablate(fj.Linear(), *binary, epochs=1, l1=0.1, l2=0.1, **keywords)
        return study.summary().variant.tolist()

    assert variants(ingredients=["l2"]) == ["all on", "all off"]
    assert variants(ingredients={"l2": 0, "standardize": False})[2] == "without standardize"
    for ingredients, message in [
        (["dropout"], "Choose from: l1"),
        ({"l2": 0.1}, "changes nothing"),
    ]:
        with pytest.raises(fj.InputError, match=message):
            variants(ingredients=ingredients)
    with pytest.raises(fj.InputError, match="nothing to turn off"):
        fj.ablate(fj.Linear(), *binary, patience=None)


def noisy_line(rows, features=10):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features))
    noise = rng.normal(size=rows)
    return x, x[:, 0] + noise / noise.std()


def test_a_learning_curve_follows_least_squares_on_nested_rows(compilations):
    sizes = [30, 60, 120]
    study = fj.curve(fj.Linear(), *noisy_line(1500), values=sizes, repeats=6, epochs=100, **EXACT)
    assert compilations.count("jit(advance)") == 1
    # Least squares with p = 11 coefficients: 1 + p / (n - p - 1) on new rows, 1 - p / n on its own.
    n, summary = np.array(sizes), study.summary()
    assert_allclose(summary.loss, 1 + 11 / (n - 12), rtol=0.08)
    assert_allclose(summary.train_loss, 1 - 11 / n, rtol=0.1)
    small, _, large = (study.board.trials_of(row)[0].split for row in range(3))
    assert set(small.train) < set(large.train)
    assert np.array_equal(small.scored, large.scored)
    gain = study.results["gain_from_rows"]
    assert (gain["from"], gain["to"], gain["low"] > 0) == (60, 120, True)


def test_fewer_rows_get_as_many_steps_and_the_given_recipe_is_shipped(binary):
    study = fj.curve(fj.Linear(), *binary, values=[0.5, 0.25], epochs=3, patience=None)
    assert study.scores.groupby("rows").epochs_run.mean().to_dict() == {32: 12, 64: 6}
    assert (study.results["best"], study.best_recipe.epochs) == ({"rows": 64}, 3)


def test_bias_and_variance_match_their_closed_form():
    study = fj.sweep(
        fj.Linear(), *noisy_line(400), grid={"l2": [0, 1]}, cv=2, resamples=30, epochs=100, **EXACT
    )
    free, shrunk = (row for _, row in study.summary().iterrows())
    assert free.variance == pytest.approx(11 / 200, rel=0.25)  # noise * coefficients / rows
    assert_allclose(free.bias + free.variance, free.loss)
    assert shrunk.variance < free.variance / 2
    assert shrunk.bias > free.bias + 0.1


def test_resamples_keep_groups_whole_and_out_of_the_watched_rows(binary):
    groups = np.arange(160) // 4
    study = fj.cross_validate(fj.Linear(), *binary, groups=groups, cv=2, resamples=3, epochs=1)
    for split in (trial.split for trial in study.board.trials):
        assert not set(groups[split.train]) & set(groups[np.r_[split.validation, split.scored]])
        assert (np.bincount(groups[split.train]) % 4 == 0).all()
    assert study.summary().variance[0] > 0


def test_capacity_and_strength_curves(regression):
    study = fj.curve(fj.MLP(), *regression, over="capacity", values=[[2], [4, 4]], epochs=2)
    assert study.summary()[["width", "depth", "weights"]].to_numpy().tolist() == [
        [2, 1, 17],
        [4, 2, 53],
    ]
    assert "by_width" in study.figures()
    study = fj.curve(
        fj.Linear(), *regression, over="l2", values=[1, 3, 10], **EXACT | {"learning_rate": 0.05}
    )
    assert study.summary().loss.is_monotonic_increasing
    assert "at the edge" in study._repr_html_()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"over": "wdth"}, "Did you mean 'width'"),
        ({"over": "width"}, "has none"),
        ({"over": "momentum"}, "Give `values`"),
        ({"values": [0.5]}, "two or more"),
        ({"values": [50, 5000]}, "about 102 rows"),
        ({"over": "l2", "l2": 0.1}, "set both"),
        ({"resamples": 1}, "from 2"),
        ({"resamples": 2, "seeds": 2}, "Leave `seeds` out"),
    ],
)
def test_a_curve_that_cannot_be_drawn_is_refused(binary, keywords, message):
    with pytest.raises(fj.InputError, match=message):
        fj.curve(fj.Linear(), *binary, **keywords)
