"""Data that is streamed trains as resident data does."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj

MODEL = fj.MLP((8,), batch_norm=True)
OPTIONS = {"batch_size": 8, "dropout": 0.2, "augment": ["flip", "mixup"], "patience": None}


@pytest.fixture
def mapped(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", rng.integers(256, size=(150, 8, 8, 1), dtype=np.uint8))
    labels = np.where(np.arange(150) == 5, np.nan, rng.integers(3, size=150))
    return np.load(tmp_path / "x.npy", mmap_mode="r"), labels


def test_a_streamed_fit_gives_the_resident_result_and_resumes(mapped, programs, tmp_path):
    x, y = mapped
    options = OPTIONS | {"validation": (x[120:], y[120:]), "test": 0.2}
    resident = fj.fit(MODEL, np.array(x[:120]), y[:120], epochs=4, **options)
    streamed = fj.fit(MODEL, x[:120], y[:120], epochs=4, memory=700, **options)
    assert [plan.streams for plan, _ in programs] == [False, True]
    assert_allclose(streamed.history, resident.history, rtol=1e-5)
    assert streamed.results["test"] == pytest.approx(resident.results["test"], 1e-5)

    for epochs in (2, 4):
        resumed = fj.fit(
            MODEL, x[:120], y[:120], epochs=epochs, memory=700, out=tmp_path / "run", **options
        )
    assert_array_equal(resumed.history, streamed.history)
    assert_array_equal(resumed.predict_proba(x), streamed.predict_proba(np.array(x)))


def test_a_streamed_study_gives_the_resident_result(programs, tmp_path):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((3001, 4)) < 0.05, np.nan, rng.normal(size=(3001, 4)) + [0, 0, 0, 1e9])  # noqa: RUF005
    np.save(tmp_path / "x.npy", x)
    options = {"grid": {"l2": [0, 0.1]}, "cv": 2, "epochs": 3, "batch_size": 16}
    resident = fj.sweep(fj.Linear(), x, np.nansum(x[:, :2], axis=1), **options)
    streamed = fj.sweep(
        fj.Linear(), tmp_path / "x.npy", np.nansum(x[:, :2], axis=1), memory="40kB", **options
    )
    assert programs[1][0].streams and programs[1][0].members_per_pass > 1
    assert_allclose(streamed.scores.loss, resident.scores.loss, rtol=1e-5)


def test_the_choice_follows_the_machines_memory(mapped, programs, monkeypatch):
    monkeypatch.setattr("fitjax.engine.plan.ALWAYS_RESIDENT", 0)
    monkeypatch.setattr("fitjax.machine.memory", lambda: 3 * mapped[0].nbytes)
    fj.fit(fj.Linear(), *mapped, epochs=1)
    assert programs[0][0].streams
    with pytest.raises(fj.InputError, match="such as 4GB"):
        fj.fit(fj.Linear(), *mapped, memory="plenty")


def test_changes_to_a_private_mapping_survive_reading(mapped):
    x = np.load(mapped[0].filename, mmap_mode="c")
    x[:] = 7
    fj.load_data(x, mapped[1]).digest()
    assert (x == 7).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_memory_stays_flat_on_ten_times_what_is_allowed(python, tmp_path):
    small, large = (
        python(Path(__file__), tmp_path / "x", rows, env={"JAX_PLATFORMS": "cpu"})
        for rows in (6_500, 33_000)
    )
    assert large.returncode == 0, large.stderr
    assert int(large.stdout) - int(small.stdout) < 50_000  # kilobytes, for 325,000 more of data


if __name__ == "__main__":
    path, rows = Path(sys.argv[1]), int(sys.argv[2])
    with path.open("wb") as file:
        for seed in range(rows // 500):
            file.write(np.random.default_rng(seed).bytes(500 * 64 * 64 * 3))
    x = np.memmap(path, np.uint8, "r", shape=(rows, 64, 64, 3))
    fj.fit(fj.Linear(), x, np.arange(rows) % 2, epochs=1, batch_size=128, memory="40MB")
    path.unlink()
    print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
