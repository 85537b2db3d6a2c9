"""What `fit` computes, against closed forms and scikit-learn."""

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics

import fitjax as fj

TO_THE_OPTIMUM = {"validation": None, "standardize": False, "batch_size": 1000, "epochs": 1000}


def test_linear_with_l2_reaches_ridge(regression):
    x, y = regression
    run = fj.fit(fj.Linear(), x, y, l2=0.3, optimizer="sgd", learning_rate=0.1, **TO_THE_OPTIMUM)
    ridge = linear_model.Ridge(alpha=0.3 * len(y)).fit(x, y)
    assert_allclose(run.params["Dense_0"]["kernel"][:, 0], ridge.coef_, atol=1e-4)
    assert_allclose(run.predict(x), ridge.predict(x), atol=1e-4)
    assert run.predict(x).shape == (len(y),)


@pytest.mark.parametrize(
    "optimizer",
    [
        {"optimizer": "sgd"},
        {"optimizer": "sgd", "momentum": 0.8, "nesterov": True},
        {"optimizer": "adam"},
        {"optimizer": "rmsprop", "schedule": "cosine"},
    ],
    ids=str,
)
def test_linear_with_proximal_l1_reaches_lasso_and_its_exact_zeros(regression, optimizer):
    x, y = regression
    run = fj.fit(
        fj.Linear(), x, y, l1=0.4, proximal=True, learning_rate=0.05, **optimizer, **TO_THE_OPTIMUM
    )
    lasso = linear_model.Lasso(alpha=0.4 / 2, tol=1e-9).fit(x, y)  # its loss is half the MSE
    kernel = run.params["Dense_0"]["kernel"][:, 0]
    assert_allclose(kernel, lasso.coef_, atol=1e-3)
    assert_array_equal(kernel == 0, lasso.coef_ == 0)
    assert run.removed_features == ["3", "4", "5"]


def test_group_l1_names_the_features_that_it_removes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["signal", "noise"])
    frame = frame.assign(kind=rng.choice(["a", "b"], 600), colour=rng.choice(["r", "g", "b"], 600))
    y = np.abs(frame.signal) + (frame.kind == "a") + 0.1 * rng.normal(size=600)
    run = fj.fit(
        fj.MLP((16,)), frame, y, group_l1=0.03, learning_rate=0.01, batch_size=120, patience=None
    )
    assert run.removed_features == ["noise", "colour"]
    assert_array_equal(run.predict(frame), run.predict(frame.assign(noise=9.0, colour="r")))
    assert run.results["validation"]["r2"] > 0.9


def test_class_and_sample_weights_reach_weighted_logistic_regression(binary):
    x, y = binary
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    labels = np.array(["no", "yes"])[y]
    settings = {"optimizer": "sgd", "learning_rate": 0.5, **TO_THE_OPTIMUM}
    for ours, theirs in (
        ({"yes": 3}, {0: 1, 1: 3}),
        ("balanced", dict(enumerate(80 / np.bincount(y)))),
    ):
        run = fj.fit(fj.Linear(), x, labels, class_weight=ours, sample_weight=weights, **settings)
        peer = linear_model.LogisticRegression(C=np.inf, class_weight=theirs, tol=1e-9)
        assert_allclose(run.predict_proba(x), peer.fit(x, y, weights).predict_proba(x), atol=1e-3)
    reported = run.history.train_loss.iloc[-1]
    assert reported == pytest.approx(metrics.log_loss(y, run.predict_proba(x)), rel=1e-5)


def test_the_penalty_stays_out_of_the_reported_loss():
    x = np.random.default_rng(0).normal(size=(10, 2))
    params = {"Dense_0": {"kernel": np.array([[3.0], [4.0]])}}
    settings = {"epochs": 1, "standardize": False, "learning_rate": 1e-12, "validation": None}
    last = fj.fit(fj.Linear(), x, x @ [3, 4], params=params, l2=0.1, **settings).history.iloc[-1]
    assert_allclose([last.train_loss, last.penalty, last.objective], [0, 2.5, 2.5], atol=1e-6)


@pytest.mark.parametrize("batch_size", [2, 8])
def test_losses_are_means_over_rows_not_over_batches(batch_size):
    settings = {"epochs": 1, "standardize": False, "learning_rate": 1e-12, "validation": None}
    run = fj.fit(
        fj.Linear(), np.zeros((3, 1)), np.sqrt([10, 10, 9]), batch_size=batch_size, **settings
    )
    assert_allclose(run.history[["train_loss", "objective"]], 29 / 3, rtol=1e-6)


def test_every_row_counts_once_an_epoch():
    settings = {"optimizer": "sgd", "learning_rate": 0.01, "standardize": False, "validation": None}
    run = fj.fit(
        nn.Dense(1, False, kernel_init=nn.initializers.zeros),
        np.eye(11),
        [1.5] * 10 + [-1.5],
        epochs=1,
        batch_size=4,
        **settings,
    )
    # One step moves a row's weight by 2 * rate * y over the real rows in its batch: 4, 4 and 3.
    assert_allclose(
        np.sort(np.abs(run.params["kernel"][:, 0])), [0.03 / 4] * 8 + [0.03 / 3] * 3, rtol=1e-6
    )


def test_clipping_limits_the_length_of_a_step(regression):
    settings = TO_THE_OPTIMUM | {"epochs": 1, "optimizer": "sgd", "learning_rate": 0.1}
    run = fj.fit(fj.Linear(), *regression, clip_norm=0.5, **settings)
    assert optax.tree.norm(run.params) == pytest.approx(0.05, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "cosine"}, optax.cosine_decay_schedule(0.1, 24)),
        ({"schedule": "warmup", "warmup_epochs": 2}, lambda step: 0.1 * min((step + 1) / 8, 1)),
        (
            {"schedule": "warmup_cosine", "warmup_epochs": 1},
            lambda step: optax.cosine_decay_schedule(0.1, 20)(max(step - 4, 0)),
        ),
        ({"schedule": lambda step: 0.9**step}, lambda step: 0.1 * 0.9**step),
    ],
)
def test_schedules_set_the_rate(regression, settings, expected):
    run = fj.fit(fj.Linear(), *regression, validation=None, epochs=6, learning_rate=0.1, **settings)
    assert_allclose(run.history.learning_rate, [expected(s) for s in range(3, 24, 4)], atol=1e-7)


def test_regression_is_reported_in_the_users_units_however_large_the_offsets(regression):
    x, y = regression
    plain = fj.fit(fj.Linear(), x, y, learning_rate=0.05)
    moved = fj.fit(fj.Linear(), x + 1.7e9, 100 * y + 1e12, learning_rate=0.05)
    assert_allclose(moved.predict(x + 1.7e9) - 1e12, 100 * plain.predict(x), atol=0.1)
    assert moved.results["validation"]["rmse"] == pytest.approx(
        100 * plain.results["validation"]["rmse"], rel=1e-3
    )
    scores = plain.evaluate(x, y)
    assert scores["loss"] == pytest.approx(metrics.mean_squared_error(y, plain.predict(x)))
    assert scores["r2"] > 0.95


def test_the_scaler_never_sees_held_out_rows():
    run = fj.fit(fj.Linear(), [[0.0], [2.0]], [0.5, 1.5], validation=([[100.0]], [9.5]), epochs=1)
    assert_allclose(run.transform([[1.0], [2.0], [np.nan]]), [[0], [1], [0]])


def test_validation_sees_no_noise_or_dropout_and_the_best_weights_come_back(binary):
    x, y = binary
    noise = {"dropout": 0.3, "input_noise": 0.2, "input_dropout": 0.1, "label_smoothing": 0.1}
    y = np.concatenate([y[:60], 1 - y[60:]])  # so that validation gets worse as it learns
    model = fj.MLP((64,), batch_norm=True)
    run = fj.fit(
        model,
        x[:60],
        y[:60],
        validation=(x[60:], y[60:]),
        learning_rate=0.02,
        epochs=8,
        **noise,
    )
    assert run.status == "completed"
    assert run.best_epoch == run.history.val_loss.argmin() + 1 < 8
    best = run.history.iloc[run.best_epoch - 1]
    assert run.evaluate(x[60:], y[60:])["loss"] == pytest.approx(best.val_loss, rel=1e-5)
    assert run.evaluate(x[:60], y[:60])["loss"] == pytest.approx(best.train_loss, rel=1e-5)


def test_any_metric_can_be_monitored_in_its_own_direction(binary):
    hits = fj.Metric("hits", lambda z, y, mask: jnp.sum(mask * ((z > 0) == y)), mode="max")
    run = fj.fit(
        fj.MLP((8,)),
        *binary,
        monitor="roc_auc",
        metrics=[hits, "f1"],
        learning_rate=0.05,
        patience=3,
    )
    assert (run.status, len(run.history)) == ("stopped", run.best_epoch + 3)
    assert run.best_epoch == run.history.val_roc_auc.argmax() + 1
    best = run.history.iloc[run.best_epoch - 1]
    for name in ("roc_auc", "f1", "hits"):
        assert run.results["validation"][name] == pytest.approx(best[f"val_{name}"], rel=1e-5)
    assert best.val_hits == 32 * best.val_accuracy


def test_a_missed_baseline_is_reported_and_no_patience_keeps_the_last_weights(binary):
    missed = fj.fit(fj.Linear(), *binary, baseline=0.01, patience=3)
    assert (missed.status, missed.results["baseline_met"]) == ("stopped", False)
    assert fj.fit(fj.Linear(), *binary, baseline=0.9, patience=3).results["baseline_met"]
    last = fj.fit(fj.Linear(), *binary, patience=None, learning_rate=3.0, epochs=20)
    assert last.best_epoch == 20 != last.history.val_loss.argmin() + 1
    assert last.results["validation"]["loss"] == pytest.approx(
        last.history.val_loss.iloc[-1], rel=1e-5
    )


def test_a_monitor_that_is_never_finite_means_diverged(binary):
    never = fj.Metric("never", lambda z, y, mask: jnp.nan * z.sum(), mode="min")
    assert fj.fit(fj.Linear(), *binary, metrics=[never], monitor="never").status == "diverged"


@pytest.mark.parametrize("names", [(1, 2), (-1, 1), ("cat", "dog"), (False, True)], ids=str)
def test_predictions_are_the_users_own_labels(binary, names):
    x, y = binary
    labels = np.array(names)[y]
    run = fj.fit(fj.Linear(), x, labels, learning_rate=0.05)
    assert run.classes.tolist() == list(names)
    assert run.predict(x).dtype == labels.dtype
    assert (run.predict(x) == labels).mean() == run.evaluate(x, labels)["accuracy"] > 0.75
    assert_array_equal(run.classes[run.predict_proba(x).argmax(axis=1)], run.predict(x))


def test_hurried_calls_are_told_what_is_amiss(binary):
    frame = pd.DataFrame({"a": [1, 2], "b": [0, 1]})
    for call, message in [
        (lambda: fj.fit("table.csv", fj.MLP()), "model comes first"),
        (lambda: fj.fit(*binary), "model comes first"),
        (lambda: fj.fit(None, *binary, extra={"drop": 1}), "has a meaning"),
        (lambda: fj.load_data(None), "from a NoneType"),
        (lambda: fj.load_data(frame, "a", target="b"), "Both"),
        (lambda: fj.load_data(frame, target=frame.b), "column's name"),
        (lambda: fj.load_data(frame, encoding="utf-8"), "charset"),
        (lambda: fj.load(None), "Give a path"),
    ]:
        with pytest.raises(fj.InputError, match=message):
            call()
