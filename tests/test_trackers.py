"""The real clients, on local files."""

import pytest
from numpy.testing import assert_allclose

import fitjax as fj

OPTIONS = {"grid": {"l2": [0, 0.5]}, "cv": 2, "epochs": 3, "patience": None}


def mean_curves(study):
    history = study.history.join(study.scores.l2, on="member")
    return {f"l2={l2:g}": own.groupby("epoch").val_loss.mean() for l2, own in history.groupby("l2")}


def test_tensorboard_reads_a_curve_for_each_setting(binary, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_multiplexer")
    log = fj.trackers.TensorBoard(tmp_path)
    study = fj.sweep(fj.Linear(), *binary, callbacks=log, **OPTIONS)
    for _ in range(2):
        fj.fit(fj.Linear(), *binary, epochs=1, callbacks=log)
    found = events.EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    assert found.Runs().keys() == {"l2=0", "l2=0.5", "fit", "fit (2)"}
    for name, expected in mean_curves(study).items():
        points = [(point.step, point.value) for point in found.Scalars(name, "val_loss")]
        assert_allclose(points, [*expected.items()], rtol=1e-6)


def test_wandb_gets_a_key_for_each_setting(binary, tmp_path, monkeypatch):
    private = {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "BASE_URL": "http://127.0.0.1:9",
        "SILENT": "true",
    }
    private |= dict.fromkeys(("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"), str(tmp_path))
    for name, value in private.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb = pytest.importorskip("wandb")
    settings = wandb.Settings(
        x_disable_stats=True, x_disable_meta=True, disable_git=True, console="off"
    )
    log = fj.trackers.WandB(project="test", settings=settings)
    try:
        study = fj.sweep(fj.Linear(), *binary, callbacks=log, **OPTIONS)
        summary = dict(log.run.summary)
    finally:
        wandb.teardown()
    assert summary["epoch"] == 3
    for name, expected in mean_curves(study).items():
        assert summary[f"val_loss/{name}"] == pytest.approx(expected[3])
    assert b"val_loss/l2=0.5" in next(tmp_path.glob("wandb/offline-*/*.wandb")).read_bytes()
