"""What must hold for any table, split and config. Each case is drawn from its seed."""

import csv
import gzip
import shlex

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax.api.call import Call
from fitjax.cli.options import parse
from fitjax.data.layout import fit_layout
from fitjax.data.scaler import fit_scaler
from fitjax.data.splits import hold_out, make_folds

WORDS = ["red", "a, b", 'say "hi"', "Zürich", "O'Neil", "x;y", "two\nlines", "None", "#1", "a|b"]


def random_table(rng):
    rows = rng.integers(30, 120)
    makers = [
        lambda: (rng.normal(size=rows) * 10.0 ** rng.integers(-2, 6)).round(4),
        lambda: rng.integers(-50, 50, size=rows).astype(float),
        lambda: rng.choice(rng.choice(WORDS, 3, replace=False), rows),
    ]
    frame = pd.DataFrame({f"c {i}": makers[rng.integers(3)]() for i in range(rng.integers(2, 6))})
    return frame.mask(rng.random(frame.shape) < 0.05).assign(label=rng.choice(["cat", "dog"], rows))


@pytest.mark.filterwarnings("ignore:The file was read as")
@pytest.mark.parametrize("seed", range(40))
def test_a_table_saved_in_any_way_is_encoded_as_the_frame_is(seed, tmp_path):
    frame = random_table(rng := np.random.default_rng(seed))
    separator = str(rng.choice(list(",;\t|")))
    text = frame.to_csv(
        index=bool(rng.integers(2)),
        sep=separator,
        decimal="," if separator == ";" and rng.integers(2) else ".",
        na_rep=str(rng.choice(["", "?", "NA", "null"])),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=str(rng.choice(["\n", "\r\n"])),
    )
    raw = (rng.choice(["", "A title\n\n", "# a comment\n"]) + text).encode(
        rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    )
    path = tmp_path / rng.choice(["t.csv", "t.txt.gz"])
    path.write_bytes(gzip.compress(raw) if path.suffix == ".gz" else raw)

    rows = np.arange(len(frame))
    (layout, found), (clean, expected) = (fit_layout(fj.load_data(s), rows) for s in (path, frame))
    assert (layout.features, layout.levels) == (clean.features, clean.levels)
    assert_array_equal(found.numbers, expected.numbers)
    assert_array_equal(found.codes, expected.codes)


@pytest.mark.parametrize("seed", range(10))
def test_scaled_rows_give_their_values_back(seed):
    frame = random_table(rng := np.random.default_rng(seed)).assign(
        n=lambda f: rng.normal(size=len(f))
    )
    data = fj.load_data(frame, target="n")
    rows = np.sort(rng.choice(len(data), 25, replace=False))
    layout, encoded = fit_layout(data, rows)
    targets = frame.n.to_numpy(np.float32)
    scaler = fit_scaler(layout, data.task, encoded, targets, rows, True, None)
    names = layout.schema.named("number")
    scaled = scaler.inputs(layout.encode(layout.schema.conform(frame.iloc[:, ::-1])))[
        :, : len(names)
    ]
    assert_allclose(scaled[rows].mean(axis=0), 0, atol=1e-5)
    assert_allclose(scaled[rows].std(axis=0), 1, rtol=1e-4)
    filled = frame[names].fillna(frame[names].iloc[rows].mean()).to_numpy()
    assert_allclose((scaled / scaler.scale + scaler.center - filled) * scaler.scale, 0, atol=1e-5)
    assert_allclose(scaler.outputs(scaler.standardized(targets)), targets, atol=1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_splits_cover_the_rows_and_keep_to_their_rule(seed):
    rng = np.random.default_rng(seed)
    count, k, role = rng.integers(40, 300), rng.integers(2, 6), [None, "groups", "time"][seed % 3]
    y, units = rng.choice(3, count, p=[0.6, 0.3, 0.1]), rng.integers(20, size=count)
    data = fj.load_data(np.zeros((count, 1)), y, **({role: units} if role else {}))
    rest, test = hold_out(data, np.arange(count), rng.uniform(0.1, 0.4), seed)
    folds = make_folds(data, rest, k, 1, seed)
    assert_array_equal(np.sort([*rest, *test]), np.arange(count))
    for train, scored in [(rest, test), *folds]:
        assert not np.isin(scored, train).any()
        if role == "time":
            assert units[train].max() < units[scored].min()
        elif role == "groups":
            assert not np.isin(units[scored], units[train]).any()
        else:
            shares = np.bincount(y[[*train, *scored]], minlength=3) / (len(train) + len(scored))
            assert_allclose(np.bincount(y[scored], minlength=3), shares * len(scored), atol=1.5)
    if role != "time":
        assert_array_equal(np.sort(np.concatenate([scored for _, scored in folds])), rest)


@pytest.mark.parametrize("seed", range(20))
def test_a_recipe_is_the_same_as_a_config_and_as_flags(seed, tmp_path):
    rng = np.random.default_rng(seed)
    every = {
        "l2": float(f"1e-{rng.integers(1, 9)}"),
        "l1": {"Dense_*/kernel": rng.random()},
        "dropout": rng.random(),
        "epochs": int(rng.integers(1, 999)),
        "patience": None,
        "shuffle": bool(rng.integers(2)),
        "class_weight": {"Köln": 2.0},
        "extra": {"strength": rng.normal()},
        "freeze": ["Dense_0/*"],
    }
    asked = {name: every[name] for name in map(str, rng.choice([*every], 4, replace=False))}
    text = yaml.safe_dump({"data": r"C:\data\é.csv", **asked}, allow_unicode=True).replace(
        "1.0e", "1e"
    )
    charset = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    (tmp_path / "c.yaml").write_bytes(text.replace("\n", "\r\n").encode(charset))
    assert parse("fit", ["--config", str(tmp_path / "c.yaml")]) == {
        "data": r"C:\data\é.csv",
        **asked,
    }

    call = Call("fit", asked, "t.csv", True)
    assert parse("fit", shlex.split(str(call))[2:]) == {"data": "t.csv", **asked}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a: &a [1, 1]\n"
            + "".join(
                f"{chr(98 + i)}: &{chr(98 + i)} [{f'*{chr(97 + i)},' * 9}]\n" for i in range(12)
            ),
            "expands",
        ),
        ("l2: &a [*a]", "expands"),
        ("l2: " + "[" * 50_000, "nests"),
        ("l2: 1\nl1: 1\nl2: 2", "'l2' twice"),
        ('data: "C:\\data"', "single quotes"),
        ("\0\1\2" * 99, "no config"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_config_without_bound_or_sense_is_refused(text, message, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(fj.InputError, match=message):
        parse("fit", ["--config", str(tmp_path / "c.yaml")])
