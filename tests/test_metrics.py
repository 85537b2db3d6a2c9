"""Metrics against scikit-learn, and statistics against worked examples."""

import jax
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from fitjax.analysis.comparison import advisers, corrected_mean, holm
from fitjax.tasks import Task


def case(classes):
    rng = np.random.default_rng(classes)
    if not classes:
        y = rng.normal(size=60)
        outputs = y + rng.normal(size=60)
        return (
            outputs,
            y,
            {
                "loss": metrics.mean_squared_error(y, outputs),
                "rmse": metrics.root_mean_squared_error(y, outputs),
                "mae": metrics.mean_absolute_error(y, outputs),
                "r2": metrics.r2_score(y, outputs),
            },
        )
    y = rng.integers(classes, size=60)
    logits = rng.normal(size=(8, classes))[rng.integers(8, size=60)]  # few distinct rows, so ties
    proba, predicted = special.softmax(logits, axis=1), logits.argmax(axis=1)
    return (
        logits[:, 1] - logits[:, 0] if classes == 2 else logits,
        y,
        {
            "loss": metrics.log_loss(y, proba),
            "accuracy": metrics.accuracy_score(y, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
            "roc_auc": metrics.roc_auc_score(
                y, proba[:, 1] if classes == 2 else proba, multi_class="ovr"
            ),
            "f1": metrics.f1_score(y, predicted, average="binary" if classes == 2 else "macro"),
        },
    )


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_metrics_match_scikit_learn_on_the_host_and_masked_on_the_device(classes):
    outputs, y, expected = case(classes)
    task = Task(tuple(range(classes)))
    assert task.score(outputs, y) == pytest.approx(expected)

    padded = np.concatenate([outputs, -outputs[:9]]), np.concatenate([y, y[:9]])
    mask = np.float32(np.arange(69) < 60)
    on_device = jax.jit(lambda *a: {m.name: m.function(*a) for m in task.metrics})(*padded, mask)
    assert jax.device_get(on_device) == pytest.approx(expected, rel=1e-5)


def test_outputs_that_are_not_finite_score_nan_not_chance():
    scores = Task((0, 1)).score(np.array([np.nan, 1.0]), np.array([0, 1]))
    assert np.isnan(list(scores.values())).all()


def test_the_corrected_interval_matches_the_worked_example():
    differences = np.array([0.02, 0.01, 0.03, 0, 0.04])
    estimate = corrected_mean(differences, 1 / 4)
    assert estimate.p_value == pytest.approx(0.1324, abs=1e-4)
    assert estimate.high == pytest.approx(0.02 + stats.t.ppf(0.975, 4) * 0.02 / 1.8856, rel=1e-4)
    assert corrected_mean(differences, 0).p_value == pytest.approx(0.0474, abs=1e-4)
    assert corrected_mean(differences, 1 / 4, comparisons=3).p_value == pytest.approx(
        0.3972, abs=1e-3
    )


def test_a_fold_takes_advice_only_from_folds_that_score_other_rows():
    scored = [np.array(rows) for rows in ([0, 1], [2, 3], [0, 2], [1, 3])]
    assert [np.flatnonzero(row).tolist() for row in advisers(scored)] == [[1], [0], [3], [2]]


def test_r2_of_a_constant_target_is_undefined():
    assert np.isnan(Task().score(np.zeros(7), np.full(7, 0.1, np.float32))["r2"])


def test_holm_steps_down_and_its_intervals_agree_with_its_p_values():
    raw = np.array([0.03, 0.01, 0.04, 0.012])
    noise = np.array([-2, -1, 0, 1, 2.0])
    means = stats.t.isf(raw / 2, 4) * np.sqrt((1 / 5 + 1 / 4) * noise.var(ddof=1))
    estimate = holm(means[:, None] + noise, 1 / 4)
    assert estimate.p_value == pytest.approx([0.06, 0.04, 0.06, 0.04])
    assert (estimate.low > 0).tolist() == [False, True, False, True]
