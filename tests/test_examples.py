"""The worked examples run, and so does each classic study at its quick scale."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def run(name):
    path = ROOT / "examples" / f"{name}.py"
    assert len(path.read_text().splitlines()) < 40
    return runpy.run_path(str(path))


@pytest.mark.slow
def test_a_new_regulariser_is_swept_against_l2_in_one_program(programs):
    summary = run("new_regularizer")["study"].summary()
    assert (len(programs), summary.loss.nunique()) == (1, 6)
    assert (summary.loss_low < summary.loss).all()


@pytest.mark.slow
def test_a_transformer_learns_and_is_ablated(programs):
    summary = run("transformer")["study"].summary()
    assert (len(programs), len(summary), summary.accuracy[0] > 0.9) == (1, 7, True)


def test_a_loop_of_ones_own_keeps_the_best_weights():
    found = run("own_loop")
    assert found["stop"].epoch == found["stop"].best_epoch + 10
    held_out = found["loss"](found["best"], found["X"][300:], found["y"][300:])
    assert float(held_out) == pytest.approx(float(found["stop"].best), 1e-3)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("classic"), np.random.default_rng(0)
    labels, x = np.arange(80) % 2, pd.DataFrame(rng.normal(size=(80, 3)), columns=list("abc"))
    x.assign(y=labels).to_csv(folder / "classes.csv", index=False)
    x.assign(y=x.a + x.b).to_csv(folder / "numbers.csv", index=False)
    texts = [" ".join(rng.choice(list("abcdefgh"), 6)) for _ in labels]
    parts = np.repeat(["train", "test"], 40)
    pd.DataFrame({"text": texts, "label": labels, "split": parts}).to_csv(
        folder / "text.csv", index=False
    )
    images = rng.integers(256, size=(80, 8, 8), dtype=np.uint8)
    np.savez(folder / "images.npz", x=images, y=labels)
    for i, image in enumerate(images[:40]):
        (own := folder / "photos" / ("train", "validation")[i > 29] / f"class{i % 2}").mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(own / f"{i}.png")
    return folder


STUDIES = {
    "three_remedies": "classes.csv",
    "evaluation": "classes.csv",
    "imdb": "text.csv",
    "lasso_and_ridge": "numbers.csv",
    "boston": "numbers.csv",
    "cats_and_dogs": "photos",
    "cifar_augmentation": "images.npz",
    "dropout_table": "images.npz",
    "underfit_to_overfit": "classes.csv",
    "double_descent": "images.npz",
    "when_to_stop": "classes.csv numbers.csv",
}


@pytest.mark.parametrize(
    "path",
    sorted(set(ROOT.glob("experiments/classic/*.py")) - {ROOT / "experiments/classic/common.py"}),
    ids=lambda path: path.stem,
)
@pytest.mark.slow
def test_a_classic_study_gives_its_table_and_figure(path, sources, tmp_path, monkeypatch, capsys):
    data = [str(sources / name) for name in STUDIES[path.stem].split()]
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(
        sys, "argv", ["", "--scale", "quick", "--figure", f"{tmp_path}/f.png", "--data", *data]
    )
    runpy.run_path(str(path))
    printed = capsys.readouterr().out
    assert "|--:|" in printed and "nan" not in printed
    assert Image.open(tmp_path / "f.png").width > 400
