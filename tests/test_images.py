import io
import os
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import fitjax as fj
from fitjax import cli
from fitjax.data import images


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def write_classes(root, count=12, names=("dark", "light")):
    rng = np.random.default_rng(count)
    for level, name in enumerate(names):
        for i in range(count):
            pixels = rng.integers(60 * level, 60 * level + 120, (8, 10, 3), np.uint8)
            save(pixels, root / name / f"{i}.png")
    return root


def pixel(path):
    return fj.load_data([path, path], [0, 1], image_size=2).inputs[0][0, 0].tolist()


def test_every_kind_of_pixel_loads_as_it_looks(tmp_path):
    def flat(mode, colour):
        return Image.new(mode, (4, 4), colour)

    palette = flat("P", 1)
    palette.putpalette([0, 0, 0, 10, 200, 30])
    for name, image, options, expected in [
        ("grey.png", flat("L", 77), {}, [77]),
        ("bits.png", flat("1", 1), {}, [255]),
        ("deep.png", np.full((4, 4), 100 * 257, np.uint16), {}, [100]),
        ("deep.tif", np.full((4, 4), 100 * 257, np.uint16), {}, [100]),
        ("wide.tif", np.full((4, 4), 200, np.int32), {}, [200]),
        ("float.tif", np.full((4, 4), 0.2, np.float32), {}, [51]),
        ("palette.gif", palette, {}, [10, 200, 30]),
        ("clear.png", palette, {"transparency": 1}, [255, 255, 255]),
        ("half.png", flat("RGBA", (255, 0, 0, 128)), {}, [255, 127, 127]),
        ("cyan.jpg", flat("CMYK", (255, 0, 0, 0)), {"quality": 100}, [0, 255, 255]),
    ]:
        assert pixel(save(image, tmp_path / name, **options)) == expected, name


def test_a_photo_is_turned_upright(tmp_path):
    exif, pixels = Image.Exif(), np.array([[0, 0, 255, 255]] * 2, np.uint8)
    exif[274] = 6  # to be turned clockwise, so that its left goes to the top
    path = save(pixels, tmp_path / "side.jpg", exif=exif, quality=100)
    image = fj.load_data([path, path], [0, 1]).inputs[0][..., 0]
    assert_allclose(image, [[0, 0], [0, 0], [255, 255], [255, 255]], atol=3)


def test_bad_files_are_named_strays_are_passed_over_and_none_is_deleted(tmp_path):
    noise = np.random.default_rng(0).integers(255, size=(64, 64, 3), dtype=np.uint8)
    whole = save(noise, tmp_path / "a/good.JPG").read_bytes()
    save(noise, tmp_path / "b/really-a-png.jpg", format="PNG")
    (tmp_path / "a/empty.jpg").touch()
    (tmp_path / "b/cut.jpg").write_bytes(whole[: len(whole) // 2])
    for stray in ("a/Thumbs.db", "a/._good.jpg", "notes.txt", ".cache/x.jpg", "__MACOSX/a/x.jpg"):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_bytes(whole)
    (tmp_path / "metadata.parquet").touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    before = sorted(os.walk(tmp_path))
    for _ in ("decoded", "from the cache"):
        with pytest.warns(fj.DataWarning, match=r"2 unreadable.*empty\.jpg.*cut\.jpg"):
            assert fj.load_data(tmp_path).labels.tolist() == ["a", "b"]
    assert sorted(os.walk(tmp_path)) == before


def test_an_image_of_absurd_size_is_refused_from_its_header(tmp_path):
    content = bytearray(save(np.zeros((1, 1), np.uint8), tmp_path / "dark/x.png").read_bytes())
    for side in (11_000, 1_000_000):
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        (write_classes(tmp_path, 1) / "dark/x.png").write_bytes(content)
        with pytest.raises(fj.InputError, match=r"x\.png has more than the 120,000,000 pixels"):
            fj.load_data(tmp_path)


def test_the_cache_is_used_until_a_file_changes(tmp_path, monkeypatch):
    first = fj.load_data(write_classes(tmp_path, 2))
    with monkeypatch.context() as patch:
        patch.setattr(images, "write_images", None)
        assert fj.load_data(tmp_path).digest() == first.digest()

    one, other = tmp_path / "dark/0.png", tmp_path / "dark/1.png"
    was = one.stat()
    one.write_bytes(other.read_bytes())
    os.utime(one, ns=(was.st_atime_ns, was.st_mtime_ns))
    changed = fj.load_data(tmp_path).inputs
    assert changed.dtype == np.uint8
    assert_array_equal(changed[0], changed[1])
    other.unlink()
    assert len(fj.load_data(tmp_path)) == 3


def test_parent_folders_name_the_parts(tmp_path):
    write_classes(tmp_path / "outer/Train", 4, ("boat", "train"))
    write_classes(tmp_path / "outer/val", 2, ("Boat", "train"))
    save(np.zeros((4, 4), np.uint8), tmp_path / "outer/test/unlabelled.png")
    with pytest.warns(fj.DataWarning, match="1 image.s. of no class"):
        data = fj.load_data(tmp_path, image_size=(6, 5))
    assert (data.task.classes, data.inputs.shape) == (("boat", "train"), (12, 6, 5, 3))
    assert data.roles["split"].tolist() == ["train"] * 8 + ["validation"] * 4

    assert "split" not in fj.load_data(tmp_path / "outer/Train").roles  # this train is a vehicle
    with pytest.raises(fj.InputError, match="fewer than two folders"):
        fj.load_data(tmp_path / "outer/Train/boat")


def test_numbered_folders_are_classes_and_large_images_shrink(tmp_path):
    for number in range(12):
        for name in "ab":
            save(np.zeros((100, 200), np.uint8), tmp_path / f"{number}/{name}.png")
    data = fj.load_data(tmp_path)
    assert (len(data.task.classes), data.schema.shape) == (12, (48, 96, 1))


@pytest.mark.slow
def test_the_command_trains_a_cnn_and_predicts_from_files(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("fitjax.cli.commands._use_compilation_cache", lambda: None)
    folder, out = write_classes(tmp_path / "shades", 20), tmp_path / "run"
    flags = "--epochs 5 --batch_size 8 --augment flip shift=0.2 --augment.contrast 0.1"
    assert cli.main(f"fit {folder} --out {out} {flags}".split()) == 0
    assert "40 images of 8 x 10 x 3" in capsys.readouterr().out
    run = fj.load(out)
    assert isinstance(run.model, fj.CNN)
    assert run.recipe.augment == {"flip": 0.5, "shift": 0.2, "contrast": 0.1}
    assert run.evaluate(folder)["accuracy"] == 1

    new = save(np.full((30, 20), 130, np.uint8), tmp_path / "new/other size.jpg")
    assert cli.main(["predict", str(out), str(new.parent)]) == 0
    (row,) = pd.read_csv(io.StringIO(capsys.readouterr().out)).itertuples()
    assert (row.prediction, row.file) == ("light", str(new))
    assert run.predict(new).tolist() == run.predict([str(new)]).tolist() == ["light"]

    (new.parent / "empty.png").touch()
    with pytest.raises(fj.InputError, match=r"empty\.png"):
        run.predict(new.parent)
    with pytest.raises(fj.InputError, match="another scale"):
        run.predict(fj.load_data(folder).inputs[:] / 255)


def test_arrays_are_scaled_by_channel_and_bytes_train_as_floats_do():
    pixels = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)
    options = {"epochs": 2, "validation": None, "augment": {"brightness": 0.3}}
    as_bytes, as_floats = (
        fj.fit(fj.Linear(), x, np.arange(40) % 2, **options) for x in (pixels, pixels / 255)
    )
    assert_allclose(as_bytes.transform(pixels), (pixels - pixels.mean()) / pixels.std(), atol=1e-5)
    assert_allclose(as_bytes.outputs(pixels[..., None]), as_floats.outputs(pixels / 255), atol=1e-4)


@pytest.mark.slow
def test_studies_take_each_augmentation_as_a_setting(tmp_path):
    data, options = fj.load_data(write_classes(tmp_path, 24)), {"epochs": 2, "cv": 2, "repeats": 1}
    ablation = fj.ablate(
        fj.Linear(), data, augment=["flip", lambda key, image: 1 - image], patience=None, **options
    )
    assert ablation.summary().variant.tolist()[1:3] == [
        "without augment.flip",
        "without augment.function",
    ]
    assert ablation.summary().train_loss.nunique() == 4
    comparison = fj.compare(fj.Linear(), data, **options)
    assert {"augmentation", "reference: linear"} <= set(comparison.summary().remedy)
    search = fj.tune(fj.Linear(), data, trials=3, **options)
    assert search.summary()["augment.shift"].nunique() == 3


@pytest.mark.parametrize(
    "parents", [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test")]
)
def test_the_usual_archives_are_understood_and_test_images_shape_nothing(tmp_path, parents):
    write_classes(tmp_path / parents[0], 1)
    for name in ("dark/a", "dark/b", "light/c", "unknown/d"):
        save(np.zeros((40, 30), np.uint8), tmp_path / parents[1] / f"{name}.png")
    with pytest.warns(fj.DataWarning, match="unknown"):
        data = fj.load_data(tmp_path)
    assert (data.task.classes, data.inputs.shape) == (("dark", "light"), (5, 8, 10, 3))
    assert sorted(data.roles["split"]) == ["test"] * 3 + ["train"] * 2


def test_what_is_unclear_about_images_is_refused(tmp_path):
    write_classes(tmp_path / "monday", 1), write_classes(tmp_path / "friday", 1)
    with pytest.raises(fj.InputError, match="unclear which are the classes"):
        fj.load_data(tmp_path)
    x, y = np.random.default_rng(0).integers(256, size=(4, 8, 8), dtype=np.uint8), [0, 1] * 2
    for train, validation in ((x, x / 255), (x / 255, x)):
        with pytest.raises(fj.InputError, match="another scale"):
            fj.fit(fj.Linear(), train, y, validation=(validation, y))
    assert fj.load_data(x - 99.0, y).schema.kind == "table"  # eight steps of eight features


def test_class_names_stay_as_they_are_spelled(tmp_path):
    run = fj.fit(
        fj.Linear(), write_classes(tmp_path, 4, ("01", "1", "NA")), validation=None, epochs=1
    )
    assert run.evaluate(tmp_path)["loss"] == pytest.approx(run.history.train_loss[0], 1e-4)
