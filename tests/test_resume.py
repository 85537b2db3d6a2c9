"""A run that is interrupted, at any look of the host, ends as an unbroken one does."""

import itertools
import signal

import jax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax.engine import placed, plan

MODEL = fj.MLP((12,), batch_norm=True)
RECIPE = fj.Recipe(epochs=6, batch_size=16, dropout=0.2, learning_rate=0.05, patience=2)


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls that train, and presses Ctrl-C during every `calls.every`-th."""
    advance, counter = placed.Placed.advance, itertools.count(1)

    def calls(*args, **keywords):
        calls.count = next(counter)
        if calls.every and calls.count % calls.every == 0:
            signal.raise_signal(signal.SIGINT)
        return advance(*args, **keywords)

    calls.every = None
    monkeypatch.setattr(placed.Placed, "advance", calls)
    monkeypatch.setattr(plan, "MOST_EPOCHS_PER_ROUND", 1)
    return calls


def until_done(train):
    for interruptions in range(100):
        try:
            return train(), interruptions
        except KeyboardInterrupt:
            pass
    raise AssertionError("It makes no progress.")


@pytest.mark.parametrize("memory", [None, 2000], ids=["resident", "streamed"])
def test_a_fit_goes_on_from_within_an_epoch(binary, tmp_path, monkeypatch, calls, memory):
    monkeypatch.setattr(plan, "MOST_STEPS_PER_CALL", 3)
    monkeypatch.setattr(plan, "LONGEST_ROUND_SECONDS", 0)
    unbroken, needed = fj.fit(MODEL, *binary, recipe=RECIPE, memory=memory), calls.count
    calls.every = 7
    run, interruptions = until_done(
        lambda: fj.fit(MODEL, *binary, recipe=RECIPE, memory=memory, out=tmp_path)
    )
    assert interruptions >= 2 and calls.count == 2 * needed  # nothing was trained twice
    jax.tree.map(assert_array_equal, (run.params, run.state), (unbroken.params, unbroken.state))
    pd.testing.assert_frame_equal(run.history, unbroken.history, check_exact=True)


@pytest.mark.slow
def test_a_search_goes_on_from_within_a_wave(binary, tmp_path, calls):
    def tune(out):
        options = {"space": {"l2": (1e-4, 10.0)}, "trials": 12, "wave": 6, "cv": 2, "epochs": 8}
        return fj.tune(fj.Linear(), *binary, learning_rate=0.3, out=out, **options)

    unbroken = tune(None)
    expected, needed, calls.every = unbroken.run.outputs(binary[0]), calls.count, 5
    study, interruptions = until_done(lambda: tune(tmp_path))
    assert interruptions >= 3 and calls.count == 2 * needed
    assert "pruned" in set(study.scores.status)
    pd.testing.assert_frame_equal(study.scores, unbroken.scores, check_exact=True)
    assert_array_equal(fj.load(tmp_path).outputs(binary[0]), expected)
    assert not list(tmp_path.rglob("*partway*"))


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="its waves are cut by a CPU's bound")
def test_a_study_goes_on_under_another_plan_and_past_a_damaged_file(
    binary, tmp_path, monkeypatch, calls
):
    def study(out=tmp_path):
        return fj.cross_validate(MODEL, *binary, recipe=RECIPE, cv=2, seeds=3, out=out).scores.loss

    unbroken = study(None)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(plan, "CPU_WAVE_BYTES", 5e3)
        calls.every = calls.count + 17
        study()
    finished, *_ = sorted((tmp_path / "members").glob("*[0-9].npz"))
    assert list((tmp_path / "members").glob("*partway*"))
    calls.every = None
    assert_allclose(study(), unbroken, rtol=1e-4)

    finished.write_bytes(finished.read_bytes()[:-40])
    with pytest.warns(UserWarning, match="damaged"):
        assert_allclose(study(), unbroken, rtol=1e-4)
