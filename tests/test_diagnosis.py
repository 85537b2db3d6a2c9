"""Verdicts where the truth is known, the checks of the data, and other trainers' histories."""

import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import datasets
from sklearn.model_selection import TimeSeriesSplit

import fitjax as fj
from fitjax.analysis import checks
from fitjax.tasks import Task

NET = fj.MLP((32,))


def table(signal, rows=300, held_out=600):
    x = np.random.default_rng(0).normal(size=(rows + held_out, 12)).astype(np.float32)
    y = (signal(x) + np.random.default_rng(1).logistic(size=len(x)) > 0).astype(int)
    return {"data": x[:rows], "y": y[:rows], "validation": (x[rows:], y[rows:])}


def line(x):
    return 2 * x[:, 0] - x[:, 1]


def step(x):
    return 2 * np.sign(abs(x[:, 0]) - 0.7)


@pytest.mark.parametrize(
    ("verdict", "signal", "settings", "command"),
    [
        ("overfit", line, {"learning_rate": 0.02}, "fj.compare(model, X, y, "),
        ("no_signal", lambda x: 0, {"learning_rate": 0.02}, "over='rows'"),
        ("good_fit", line, {"learning_rate": 0.01, "l2": 0.02}, "fj.tune("),
        ("underfit", step, {"learning_rate": 0.02, "l2": 1.0}, "fj.ablate("),
        ("still_improving", line, {"learning_rate": 1e-4}, "epochs=180"),
        ("diverged", line, {"learning_rate": 300.0}, "learning_rate=30.0"),
    ],
)
def test_each_verdict_and_its_advice(verdict, signal, settings, command):
    run = fj.fit(NET, **table(signal), **{"epochs": 60, "patience": None, "l2": 1e-9} | settings)
    found = fj.diagnose(run)
    assert found.verdict == verdict, found
    assert command in found.command
    assert ("validation=" in found.command) == found.command.startswith("fj.fit(")
    if verdict == "overfit":
        assert found.best_epoch == run.history.val_loss.argmin() + 1
        assert found.weights == "overfit"
        assert found.measures["rise"].mean == pytest.approx(
            run.history.val_loss.iloc[-1] - run.history.val_loss.min()
        )


def test_the_run_overfit_but_the_restored_weights_are_fine():
    data = table(line)
    run = fj.fit(NET, **data, learning_rate=0.003, epochs=200, patience=200)
    found = fj.diagnose(run)
    assert (found.verdict, found.weights) == ("overfit", "good_fit")
    assert f"of epoch {run.best_epoch}, are fine" in str(found)

    # The interval is the paired t-test's over the rows, to within what 16 parts can tell.
    x, y = data["validation"]
    last = fj.fit(NET, **data, learning_rate=0.003, epochs=200, patience=None)
    best, ended = (-np.log(r.predict_proba(x)[np.arange(len(y)), y]) for r in (run, last))
    low, high = stats.ttest_rel(ended, best).confidence_interval()
    rise = found.measures["rise"]
    assert rise.mean == pytest.approx((low + high) / 2, rel=1e-4)
    assert rise.high - rise.low == pytest.approx(high - low, rel=0.4)


def test_it_abstains_without_enough_rows(binary):
    for validation, command in ((0.1, "fj.cross_validate("), (None, "fj.cross_validate(")):
        found = fj.diagnose(fj.fit(fj.Linear(), *binary, validation=validation, epochs=5))
        assert (found.verdict, found.reason) == ("inconclusive", "rows")
        assert (
            found.command
            == f"{command}model, X, y, {'validation=0.1, ' * bool(validation)}epochs=5, repeats=3)"
        )


def test_a_study_with_a_diverged_setting_or_only_those(regression):
    grid = {"learning_rate": [1e9, 0.05]}
    study = fj.sweep(fj.Linear(), *regression, grid=grid, optimizer="sgd", epochs=40)
    assert (study.diagnosis.verdict, study.diagnosis.subject) == ("good_fit", "learning_rate=0.05")
    failed = fj.cross_validate(
        fj.Linear(), *regression, learning_rate=1e9, optimizer="sgd", epochs=40
    )
    assert fj.diagnose(failed).verdict == "diverged"


def test_the_checks_find_what_was_planted_and_nothing_in_clean_rows():
    rng = np.random.default_rng(0)
    clean = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "c"])
    clean = clean.assign(
        paid=rng.normal(size=600), y=np.where(clean.a + rng.normal(size=600) > 0, "no", "yes")
    )
    parts = np.repeat(["train", "validation", "test"], [300, 150, 150])

    def found(frame):
        return fj.diagnose(fj.fit(fj.Linear(), frame, target="y", split=parts, epochs=2))

    assert found(clean).checks == {}
    leaky = found(clean.assign(paid=clean.paid.where(clean.y == "yes")))
    assert list(leaky.checks) == ["leak"]
    assert "'paid' alone explains 100%" in leaky.checks["leak"]
    assert "drop=['paid']" in leaky.command
    shifted = found(clean.assign(c=clean.c + (parts == "test"))).checks
    assert list(shifted) == ["shift"]
    assert shifted["shift"].startswith("The test rows differ from the training rows, most in 'c'")
    rare = found(clean.assign(y=np.where(np.arange(600) % 10, "no", "yes"))).checks
    assert "'no' has an accuracy of 90.0%" in rare["imbalance"]
    repeated = found(pd.concat([clean[:580], clean[:20]])).checks
    assert repeated["duplicates"].startswith("20 test row(s) repeat")


def test_class_weights_are_no_underfit():
    data = table(lambda x: line(x) - 4, rows=1500)
    for patience in (10, None):
        run = fj.fit(
            fj.Linear(),
            **data,
            class_weight="balanced",
            learning_rate=0.03,
            epochs=40,
            patience=patience,
        )
        assert run.diagnosis.verdict == "good_fit", run.diagnosis


def test_a_run_that_was_cut_short_is_told_to_go_on():
    for name, value in (("time_budget", 1e-9), ("baseline", 0.01)):
        found = fj.fit(fj.Linear(), **table(line), learning_rate=1e-4, **{name: value}).diagnosis
        assert f"cut short by its {name}" in str(found)
        assert found.command == "fj.fit(model, X, y, validation=validation, learning_rate=0.0001)"


def test_advice_keeps_the_splitter_and_the_winner_and_runs(binary):
    names = {
        "fj": fj,
        "model": fj.Linear(),
        "X": binary[0],
        "y": binary[1],
        "cv": TimeSeriesSplit(2),
    }
    space = {"learning_rate": (0.05, 0.2)}
    study = fj.tune(fj.Linear(), *binary, cv=names["cv"], trials=2, space=space, epochs=30)
    advised = eval(study.diagnosis.command, names)
    assert advised.best_recipe == study.best_recipe
    assert np.array_equal(advised.problem.test, study.problem.test)
    assert np.array_equal(advised.folds.pairs[0][1], study.folds.pairs[0][1])


def test_lagging_batch_statistics_are_named(regression):
    x, y = regression
    run = fj.fit(
        fj.MLP((32,), batch_norm=True), 50 + x, y, epochs=15, learning_rate=0.05, standardize=False
    )
    assert "batch_statistics" in run.diagnosis.checks
    assert (run.diagnosis.verdict, run.diagnosis.reason) == ("inconclusive", "statistics")


def test_strong_honest_columns_are_no_leak_but_a_recoded_target_is():
    for load in (datasets.load_breast_cancer, datasets.load_iris, datasets.load_digits):
        x, y = load(return_X_y=True)
        assert checks.telltales(x, y, Task(tuple(set(y)))) == {}
    x, y = datasets.load_diabetes(return_X_y=True)
    x = np.column_stack([x, np.log(y), np.ones(len(y))])[y.argsort()]  # sorted, as files often are
    assert list(checks.telltales(x, np.sort(y), Task())) == [10]


def test_rows_of_one_population_are_seldom_called_shifted():
    rng = np.random.default_rng(0)
    assert not any(checks.shift(*rng.normal(size=(2, 150, 5))) for _ in range(20))


LOSS = [0.7, 0.5, 0.4, 0.3, 0.2, 0.1]
RISING = [0.65, 0.5, 0.45, 0.5, 0.6, 0.7]


@pytest.mark.parametrize(
    ("loss", "val_loss", "verdict"),
    [
        (LOSS, RISING, "overfit"),
        (LOSS, LOSS, "still_improving"),
        ([0.7, 0.5, 0.5, 0.5, 0.5, 0.5], [0.7, 0.6, 0.6, 0.6, 0.6, 0.6], "inconclusive"),
        ([0.7, 0.5, np.nan, np.nan], [0.7, 0.6, np.nan, np.nan], "diverged"),
        ([0.7, 0.5, 9, 80], [0.7, 0.6, 9, 70], "diverged"),
        ([0.7], [0.7], "inconclusive"),
        (LOSS, [0.9, 0.5, 0.6, 0.6, 0.6, 0.51], "inconclusive"),  # a recovery is no new low
        (LOSS[:4], [0.5, 0.4, np.nan, np.nan], "diverged"),
        ([500, 60, 25, 15, 10, 6], [400, 50, 20, 22, 26, 30], "overfit"),  # an unscaled target
        (np.linspace(1, 0.9, 30), [1, 1.06] * 15, "inconclusive"),  # jitter is no rise
        (LOSS, None, "inconclusive"),
    ],
)
def test_a_keras_history_and_its_csv_log(loss, val_loss, verdict, tmp_path):
    history = {"loss": list(loss)} | ({"val_loss": val_loss} if val_loss else {})
    pd.DataFrame(history).to_csv(tmp_path / "log.csv", index_label="epoch", na_rep="nan")
    for subject in (types.SimpleNamespace(history=history), history, tmp_path / "log.csv"):
        found = fj.diagnose(subject)
        assert found.verdict == verdict
        assert ("Curves alone cannot" in str(found)) == (verdict != "diverged" and bool(val_loss))
        if verdict in ("overfit", "diverged"):
            assert found.headline.endswith("epoch 3.")


@pytest.mark.parametrize(
    "text",
    [
        "Epoch;Train Loss;Val Loss\n1;0,7;0,65\n2;0,5;0,5\n3;0,4;0,45\n4;0,3;0,7\n",
        "loss,val_loss\n.7,.65\n.5,.5\n.4,.45\n.3,.7\n",
        # Keras, validating every third epoch.
        "epoch,loss,val_loss\n0,.7,NA\n1,.5,NA\n2,.4,.45\n3,.3,NA\n4,.3,NA\n5,.2,.7\n",
        # Lightning gives each part a row of its own.
        "epoch,step,train_loss,val_loss\n"
        + "".join(f"{e},{e},,{RISING[e]}\n{e},{e},{LOSS[e]},\n" for e in range(6)),
    ],
)
def test_logs_as_other_trainers_write_them(text, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    found = fj.diagnose(tmp_path / "log.csv")
    assert (found.verdict, found.best_epoch) == ("overfit", 3)


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        ({"a": [1.0], "b": [2.0]}, "columns loss"),
        ({"loss": []}, "columns loss"),
        ({"loss": [3, 2, 1], "val_loss": [2]}, "line the history up"),
        ({"epoch": [0, 1, 0], "loss": [3, 2, 1]}, "start again at row 3"),
        ([1, 2], "Cannot diagnose this list"),
        (".", "not a finished run"),
    ],
)
def test_what_is_no_history_is_refused(subject, message):
    with pytest.raises(fj.InputError, match=message):
        fj.diagnose(subject)
