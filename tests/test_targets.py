"""Several targets, and a task of the user's own, against scikit-learn."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics

import fitjax as fj
from fitjax import cli

CONVERGE = {
    "epochs": 600,
    "learning_rate": 0.1,
    "schedule": "cosine",
    "batch_size": 200,
    "validation": None,
}


def test_several_numbers_reach_least_squares_each_in_its_units(regression, tmp_path):
    x, y = regression
    y = np.column_stack([y, 1e9 + 1e3 * (x[:, 3] + np.sin(y))])
    run = fj.fit(fj.Linear(), x, y, out=tmp_path, **CONVERGE)
    expected = linear_model.LinearRegression().fit(x, y).predict(x)
    assert_allclose((fj.load(tmp_path).predict(x) - expected) / y.std(axis=0), 0, atol=1e-3)
    found = run.evaluate(x, y)
    assert found["r2"] == pytest.approx(metrics.r2_score(y, expected), 1e-4)
    assert found["loss"] == pytest.approx(metrics.mean_squared_error(y, expected), 1e-4)
    assert run.history.train_r2.iloc[-1] == pytest.approx(found["r2"], 1e-4)


def test_several_labels_reach_a_logistic_regression_each(binary, tmp_path, capsys):
    x, y = binary
    labels = np.column_stack([y, x[:, 2] + np.sin(9 * x[:, 3]) > 0])
    frame = pd.DataFrame(x).add_prefix("x").assign(a=y, b=np.where(labels[:, 1], "yes", "no"))
    run = fj.fit(fj.Linear(), frame, target=["a", "b"], **CONVERGE)
    each = [linear_model.LogisticRegression(C=1e9, tol=1e-8).fit(x, own) for own in labels.T]
    expected = np.column_stack([model.predict_proba(x)[:, 1] for model in each])
    assert_allclose(run.predict_proba(frame), expected, atol=2e-3)
    found = run.evaluate(frame.iloc[:, ::-1])
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, expected), 1e-3)
    assert found["f1"] == pytest.approx(
        metrics.f1_score(labels, run.predict(frame), average="macro")
    )

    frame.to_csv(path := tmp_path / "t.csv", index=False)
    flags = "--target a b --model linear --learning_rate 0.05 --cv 2 --ship average"
    assert cli.main(["cv", str(path), *flags.split(), f"--out={tmp_path}/run"]) == 0
    assert "multilabel" in capsys.readouterr().out
    assert fj.diagnose(tmp_path / "run").verdict == "good_fit"
    assert cli.main(["predict", f"{tmp_path}/run", str(path)]) == 0
    assert capsys.readouterr().out.startswith(
        "prediction_a,prediction_b,probability_a,probability_b\n"
    )
    with pytest.raises(fj.InputError, match="one-hot"):
        fj.load_data(x, np.eye(2)[y])


def poisson(log_rates, counts):
    return jnp.exp(log_rates) - counts * log_rates


def test_an_own_task_is_trained_watched_and_saved(regression, tmp_path):
    x = regression[0]
    y = np.random.default_rng(0).poisson(np.exp(1 + x[:, 0] / 2))
    task = fj.Task(loss=poisson)
    run = fj.fit(fj.Linear(), x, y, task=task, out=tmp_path, **CONVERGE)
    expected = linear_model.PoissonRegressor(alpha=0, tol=1e-8).fit(x, y).predict(x)
    assert_allclose(np.exp(run.predict(x)), expected, rtol=2e-3)
    assert run.history.train_loss.iloc[-1] == pytest.approx(
        np.mean(expected - y * np.log(expected)), 1e-4
    )
    assert_array_equal(fj.load(tmp_path).predict(x), run.predict(x))
    assert fj.load(tmp_path, task=task).evaluate(x, y) == run.evaluate(x, y)
    with pytest.raises(fj.InputError, match="Pass it again"):
        fj.load(tmp_path).evaluate(x, y)

    gaussian = fj.Task(
        loss=lambda out, y: out[:, 1] + (out[:, 0] - y) ** 2 * jnp.exp(-out[:, 1]), outputs=2
    )
    study = fj.sweep(
        fj.Linear(), x, y, task=gaussian, grid={"l2": [0, 10]}, cv=2, learning_rate=0.05
    )
    assert study.best_recipe.l2 == 0
    assert study.diagnosis.headline in study.report(tmp_path / "study.html").read_text()
