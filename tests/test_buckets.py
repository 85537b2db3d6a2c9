"""`out` in a bucket: the real clients, in a process of their own, against a server on loopback."""

import json
import time
from pathlib import Path

import pytest
from fake_bucket import Bucket
from numpy.testing import assert_array_equal

import fitjax as fj
from fitjax import cli, files
from fitjax.api import locks


@pytest.mark.slow
def test_runs_are_saved_continued_and_locked_in_a_bucket(python):
    with Bucket() as bucket:
        process = python(
            Path(__file__), env=bucket.environment | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        )
        bucket.shutdown()
    assert process.returncode == 0, process.stderr
    assert json.loads(bucket.objects["search/results.json"][0])["trials"] == 3
    assert {"fit/report.html", "search/model/run.json"} <= bucket.objects.keys()
    assert not [name for name in bucket.objects if name.endswith((".lock", ".partial"))]


def test_other_kinds_of_address_are_refused(binary):
    with pytest.raises(fj.InputError, match="gs://"):
        fj.fit(fj.Linear(), *binary, out="s3://runs/a")


if __name__ == "__main__":
    locks.RENEW_SECONDS = 0.25
    data, folder = fj.load_data("sklearn:iris"), files.path_of("gs://runs/fit")

    def fit(epochs, **options):
        return fj.fit(fj.Linear(), data, epochs=epochs, input_noise=0.1, **options)

    fit(2, out="gs://runs/fit")
    # What a run leaves that is killed within a save: its lease, and half a checkpoint.
    (folder / ".lock").write_text("held")
    (folder / "checkpoints/4/best/_METADATA").write_text("{")
    assert fj.load("gs://runs/fit").best_epoch == 2
    fit(4, out="gs://runs/fit")
    assert_array_equal(fj.load("gs://runs/fit").outputs(data), fit(4).outputs(data))

    next((folder / "checkpoints/4/best").glob("manifest*")).write_text("damaged")
    with pytest.warns(UserWarning, match="damaged"):
        assert_array_equal(fit(4, out=folder).outputs(data), fit(4).outputs(data))

    with pytest.raises(fj.InputError, match="another run"):
        fit(4, l2=0.1, out=folder)
    with locks.locked(folder), pytest.raises(fj.InputError, match="Another run is writing"):
        fit(4, out=folder)
    with pytest.raises(fj.TrainingError, match="stood still"), locks.locked(folder):
        (folder / ".lock").write_text("another's")
        time.sleep(0.5)
    (folder / ".lock").unlink()
    with pytest.raises(fj.InputError, match="Cannot write to gs://absent"):
        fit(2, out="gs://absent/fit")

    search = (
        "tune sklearn:iris --model linear --cv 2 --epochs 2 --ship refit --out gs://runs/search"
    )
    for command in (
        f"{search} --trials 2",
        f"{search} --trials 3",
        "evaluate gs://runs/search sklearn:iris",
        "diagnose gs://runs/search",
        "report gs://runs/fit",
    ):
        assert cli.main(command.split()) == 0, command
