"""Real builders, prepared on the spot. Nothing is downloaded, and TensorFlow is not needed."""

import io
import json
import struct

import numpy as np
import pytest
import tensorflow_datasets as tfds
from numpy.testing import assert_array_equal
from PIL import Image

import fitjax as fj

PIXELS = np.random.default_rng(0).integers(256, size=(60, 8, 6, 3), dtype=np.uint8)
SHADES = tfds.features.ClassLabel(names=["light", "dark"])


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return io.BytesIO(file.getvalue())


KINDS = {
    "photos": (tfds.features.Image(), lambda i: png(PIXELS[i])),
    "arrays": (tfds.features.Tensor(shape=(8, 6, 3), dtype=np.uint8), lambda i: PIXELS[i]),
    "reviews": (
        tfds.features.Text(),
        lambda i: f"café number {i} is {['bright', 'dim'][i % 2]} today",
    ),
    "table": (
        {
            "size": tfds.features.Tensor(shape=(2,), dtype=np.float32),
            "kind": SHADES,
            "age": np.int64,
        },
        lambda i: {"size": [i, 0.5], "kind": i % 2, "age": i % 7},
    ),
}


class FitjaxSample(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=kind) for kind in KINDS)

    def _info(self):
        features = {"x": KINDS[self.builder_config.name][0], "label": SHADES, "row": np.int64}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("x", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, manager):
        rows = {"train": range(40), "test": range(40, 50), "unsupervised": range(50, 60)}
        return {split: self._generate_examples(these) for split, these in rows.items()}

    def _generate_examples(self, rows):
        for i in rows:
            yield i, {"x": KINDS[self.builder_config.name][1](i), "label": i % 2, "row": i}


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))

    def prepared(kind):
        builder = FitjaxSample(config=kind, data_dir=tmp_path, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
        return builder

    return prepared


@pytest.mark.parametrize("kind", ["photos", "arrays"])
def test_images_come_whole_with_their_splits_and_class_names(prepare, kind):
    prepare(kind)
    data = fj.load_data(f"tfds:fitjax_sample/{kind}")
    assert_array_equal(data.inputs[:], PIXELS[:50])
    assert data.labels.tolist() == ["light", "dark"] * 25
    assert data.roles["split"].tolist() == ["train"] * 40 + ["test"] * 10

    run = fj.fit(fj.Linear(), data, epochs=2, memory=2000)
    again = run.evaluate(f"tfds:fitjax_sample/{kind}:test")
    assert again == pytest.approx(run.results["test"], 1e-4)


def test_slices_choose_the_rows_and_may_not_overlap(prepare):
    prepare("photos")
    name, parts = "tfds:fitjax_sample/photos", {"train": "train[:50%]", "validation": "train[-4:]"}
    for data in (
        fj.load_data(name, split=parts),
        fj.load_data(f"{name}:1.0.0:train[:50%],validation=train[-4:]"),
    ):
        assert_array_equal(data.inputs[:], PIXELS[[*range(20), *range(36, 40)]])
        assert data.roles["split"].tolist() == ["train"] * 20 + ["validation"] * 4
    assert fj.load_data(name, split="test", image_size=4).inputs.shape == (10, 4, 4, 3)
    for split, message in [
        ("train,test=train[:2]", "share rows"),
        ("tran", "no split 'tran'"),
        ("train[:0]", "no rows"),
    ]:
        with pytest.raises(fj.InputError, match=message):
            fj.load_data(name, split=split)


def test_text_and_tables_keep_their_kinds(prepare):
    prepare("reviews"), prepare("table")
    reviews = fj.load_data("tfds:fitjax_sample/reviews")
    assert reviews.schema.features == {"x": "text"}
    assert reviews.inputs.x[1] == "café number 1 is dim today"
    table = fj.load_data("tfds:fitjax_sample/table")
    assert table.inputs.iloc[9].to_dict() == {
        "x/size/0": 9,
        "x/size/1": 0.5,
        "x/kind": "dark",
        "x/age": 2,
    }


def test_a_set_prepared_as_tfrecords_needs_no_tensorflow(prepare):
    builder = prepare("photos")
    raw = builder.as_data_source(deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    for split, records in raw.items():
        framed = (struct.pack("<QI", len(r), 0) + r + bytes(4) for r in records)
        (builder.data_path / f"fitjax_sample-{split}.tfrecord-00000-of-00001").write_bytes(
            b"".join(framed)
        )
    about = builder.data_path / "dataset_info.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"fileFormat": "tfrecord"}))
    for path in builder.data_path.glob("*array_record*"):
        path.unlink()
    assert_array_equal(fj.load_data(f"tfds:{builder.data_dir}:train[5:9]").inputs[:], PIXELS[5:9])


def test_an_unprepared_set_names_the_extra_or_is_prepared(prepare, monkeypatch):
    monkeypatch.setattr("fitjax.data.tfds.find_spec", lambda name: None)
    with pytest.raises(fj.InputError, match=r"fitjax\[tfds\]"):
        fj.load_data("tfds:fitjax_sample/table")
    with pytest.raises(fj.InputError, match="Did you mean 'fashion_mnist'"):
        fj.load_data("tfds:fashon_mnist")

    original = FitjaxSample.download_and_prepare
    monkeypatch.setattr("fitjax.data.tfds.find_spec", lambda name: True)
    monkeypatch.setattr(
        FitjaxSample,
        "download_and_prepare",
        lambda self: original(self, file_format="array_record"),
    )
    assert len(fj.load_data("tfds:fitjax_sample/table")) == 50
