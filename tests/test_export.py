"""An artefact, fed as its contract says, predicts as the run does."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose

import fitjax as fj
from fitjax import cli

ELSEWHERE = """
import sys
sys.modules["fitjax"] = sys.modules["flax"] = None
import json, pathlib, jax, pandas as pd

folder, rows = pathlib.Path(sys.argv[1]), pd.read_csv(sys.argv[2])
numbers, categories = json.loads((folder / "contract.json").read_text())["inputs"].values()
x = (rows[numbers["columns"]] - numbers["subtract"]).to_numpy("float32")
codes = [pd.Index(v).get_indexer(rows[k].str.lower()) for k, v in categories["levels"].items()]
model = jax.export.deserialize(bytearray((folder / "model.jax").read_bytes()))
print([model.call(x[:n], pd.DataFrame(codes).T.to_numpy("int32")[:n]).tolist() for n in (1, 9)])
"""


def exported(run, folder):
    run.export(folder)
    contract = json.loads((folder / "contract.json").read_text())
    return jax.export.deserialize(bytearray((folder / "model.jax").read_bytes())).call, contract


@pytest.mark.slow
def test_an_average_of_tables_predicts_without_fitjax_or_flax(binary, tmp_path, python):
    x, y = binary
    frame = pd.DataFrame(
        {"a": np.where(x[:, 2] > 1, np.nan, x[:, 0]), "t": 1e9 + x[:, 1].astype(float)}
    )
    frame = frame.assign(kind=np.where(x[:, 3] > 0, "Up", "Down"), y=y)
    study = fj.cross_validate(
        fj.MLP((4,), batch_norm=True),
        frame,
        cv=2,
        epochs=3,
        bins=3,
        dropout=0.2,
        mc_dropout=2,
        calibrate=True,
    )
    run = study.average(tmp_path / "run")
    assert cli.main(["export", str(run.path)]) == 0
    frame.to_csv(tmp_path / "rows.csv")
    process = python("-c", ELSEWHERE, run.path / "export", tmp_path / "rows.csv")
    assert process.returncode == 0, process.stderr
    for found in json.loads(process.stdout):
        assert_allclose(found, run.predict_proba(frame)[: len(found)], rtol=1e-4)


class Mean(nn.Module):
    @nn.compact
    def __call__(self, ids):
        return nn.Dense(1)(nn.Embed(8, 3)(ids).reshape(len(ids), -1))


@pytest.mark.parametrize("encoding", ["multi_hot", "tfidf", "sequence"])
def test_words_are_given_as_the_contract_lists_them(encoding, tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdefghij"), 5)) for _ in range(40)]
    model = Mean() if encoding == "sequence" else fj.MLP((3,))
    run = fj.fit(model, texts, np.arange(40) % 2, encoding=encoding, max_words=8, epochs=1)
    call, contract = exported(run, tmp_path)
    (words,) = (part["words"] for part in contract["inputs"].values())
    if encoding == "sequence":
        rows = np.int32(
            [[words.index(w) + 2 if w in words else 1 for w in t.split()] for t in texts]
        )
    else:
        rows = np.float32([[text.count(word) for word in words] for text in texts])
    assert_allclose(call(rows), run.predict_proba(texts), rtol=1e-5)


def test_images_are_given_as_pixels(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    run = fj.fit(fj.CNN((3,), head=0), images, np.arange(20) * 1.5, epochs=1)
    call, contract = exported(run, tmp_path)
    assert_allclose(call(np.float32(images)) + contract["output"]["add"], run.predict(images), 1e-4)


def test_predicting_other_lengths_compiles_nothing(binary, compilations):
    run = fj.fit(fj.Linear(), *binary, epochs=1)
    run.predict(binary[0][:1]), run.predict(binary[0])
    compilations.clear()
    for rows in range(1, 160, 7):
        run.predict(binary[0][:rows])
    assert not compilations
