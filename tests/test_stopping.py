"""Prechelt's rules, the plateau and the time budget: by hand, against optax, and in training."""

import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax import regularize

OVERFITS = {"learning_rate": 0.03, "epochs": 60}


def first_stop(rule, train, validation):
    _, stops = jax.lax.scan(
        lambda state, losses: rule.update(state, *losses),
        rule.init(),
        (jnp.array(train), jnp.array(validation)),
    )
    return int(stops.argmax()) + 1 if stops.any() else None


def by_the_paper(name, threshold, train, validation):
    rises = 0
    for epoch in range(1, len(train) + 1):
        loss = 100 * (validation[epoch - 1] / min(validation[:epoch]) - 1)
        if name == "GL" and loss > threshold:
            return epoch
        if epoch % 5 == 0:
            strip = train[epoch - 5 : epoch]
            rises = rises + 1 if epoch > 5 and validation[epoch - 1] > validation[epoch - 6] else 0
            if name == "PQ" and loss / (1000 * (np.mean(strip) / min(strip) - 1)) > threshold:
                return epoch
            if name == "UP" and rises >= threshold:
                return epoch
    return None


def test_prechelts_rules_by_hand():
    # Every strip has P = 1000 * (1.1 / 1 - 1) = 100. GL is 10, 5, 20 and 30 at the strips' ends.
    train = [1.2, 1.15, 1.1, 1.05, 1.0] * 4
    validation = [1.0] * 4 + [1.1] + [1.05] * 5 + [1.2] * 5 + [1.3] * 5
    for rule, epoch in [
        ({"gl": 9}, 5), ({"gl": 15}, 11), ({"gl": 31}, None),
        ({"pq": 0.09}, 5), ({"pq": 0.15}, 15), ({"pq": 0.31}, None),
        ({"up": 1}, 15), ({"up": 2}, 20), ({"up": 3}, None), ({}, None),
    ]:  # fmt: skip
        assert first_stop(regularize.Prechelt(**rule), train, validation) == epoch, rule


def test_rules_share_a_program_stop_as_the_paper_says_and_restore_the_best(binary, compilations):
    rules = ["GL2", "gl_20", "PQ0.5", "UP2"]
    study = fj.sweep(fj.MLP((32,)), *binary, grid={"stop_rule": [None, *rules]}, cv=2, **OVERFITS)
    assert compilations.count("jit(advance)") == 1
    for member, row in study.scores.iterrows():
        history = study.history.query(f"member == {member}")
        losses = history.train_loss.to_numpy(), history.val_loss.to_numpy()
        assert (row.status, row.best_epoch) == ("stopped", losses[1].argmin() + 1)
        if row.stop_rule is None:
            assert row.epochs_run == row.best_epoch + 10
        else:
            threshold = float(row.stop_rule[2:].lstrip("_"))
            assert row.epochs_run == by_the_paper(row.stop_rule[:2].upper(), threshold, *losses)


def test_a_rule_ignores_the_epochs_before_watch_from(binary):
    run = fj.fit(fj.MLP((32,)), *binary, stop_rule="GL5", watch_from=20, **OVERFITS)
    later = run.history[19:]
    expected = by_the_paper("GL", 5, later.train_loss.to_numpy(), later.val_loss.to_numpy())
    assert len(later) == expected > 1


def test_the_plateau_is_optaxs():
    values = np.random.default_rng(0).normal(size=40) - np.arange(40) / 20
    ours, theirs = regularize.Plateau(3, 0.3), optax.contrib.reduce_on_plateau(0.3, 3, 1e-12, 0)
    state, their_state = ours.init(), theirs.init({})
    for value in (values + 10).astype(np.float32):
        state = ours.update(state, value)
        _, their_state = theirs.update({}, their_state, value=value)
        assert_allclose(state.scale, their_state.scale, rtol=1e-6)
    assert state.scale < 0.01


def test_a_plateau_lowers_the_rate_that_steps_use_and_a_continued_run_remembers(binary, tmp_path):
    def fit(**changes):
        settings = {"plateau_patience": 2, "plateau_factor": 1e-6, "patience": None}
        return fj.fit(fj.MLP((32,)), *binary, **OVERFITS | settings | changes)

    history = fit().history
    lowered = int((history.learning_rate < 0.029).argmax())
    assert lowered == history.val_loss[:lowered].argmin() + 3
    assert history.learning_rate[lowered] == pytest.approx(3e-8)
    assert_allclose(history.train_loss[lowered:], history.train_loss[lowered - 1], rtol=1e-4)
    fit(epochs=lowered - 1, out=tmp_path)
    assert_array_equal(fit(out=tmp_path).history, history)


def test_a_plateau_never_watches_the_scored_fold(binary):
    x, y = binary
    folds = [(np.arange(120), np.arange(120, 160))]
    a, b = (
        fj.cross_validate(
            fj.MLP((32,)), x, v, cv=folds, plateau_patience=1, patience=None, **OVERFITS
        )
        for v in (y, np.r_[y[:120], 1 - y[120:]])
    )
    assert a.history.learning_rate.nunique() > 1
    assert_array_equal(a.history, b.history)


def test_a_time_budget_stops_each_member_at_its_own_time(binary, monkeypatch):
    clock = types.SimpleNamespace(monotonic=itertools.count().__next__)  # a second for each look
    monkeypatch.setattr("fitjax.engine.loop.time", clock)
    grid = {"time_budget": [0.5, 2.5, None]}
    study = fj.sweep(fj.Linear(), *binary, grid=grid, cv=2, epochs=50, patience=None)
    assert study.scores.epochs_run.tolist() == [10, 10, 30, 30, 50, 50]
    assert study.scores.status.tolist() == ["stopped"] * 4 + ["completed"] * 2
    short = fj.cross_validate(fj.Linear(), *binary, cv=2, epochs=10, patience=None)
    assert_allclose(study.scores.loss[:2], short.scores.loss, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stop_rule": "GL"}, "threshold"),
        ({"stop_rule": "UP1.5"}, "threshold"),
        ({"stop_rule": "GL5", "patience": 3}, "takes the place"),
        ({"stop_rule": "GL5", "patience": None}, "no effect"),
        ({"stop_rule": "GL5", "min_delta": 0.1}, "no effect"),
        ({"plateau_factor": 0.1}, "no effect"),
        ({"plateau_patience": 10}, "less than `patience`"),
        ({"plateau_patience": 2, "validation": None}, "rows to watch"),
        ({"time_budget": 0}, "above 0"),
    ],
)
def test_rules_that_cannot_act_are_refused(binary, settings, message):
    with pytest.raises(fj.InputError, match=message):
        fj.fit(fj.Linear(), *binary, **settings)
