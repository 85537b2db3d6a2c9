"""Tables as people save them give the clean table's result, or a message."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.utils import Bunch

import fitjax as fj
from fitjax.data.columns import find_levels
from fitjax.data.layout import fit_layout
from fitjax.data.readers import read_source
from fitjax.report.tables import csv_bytes

CLEAN = "size,price,city,label\n1,2.5,Köln,yes\n2,,Oslo,no\n3,1250.75,Köln,yes\n4,-0.5,Bern,no\n"
HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": " " + CLEAN.replace(",,", ",NA,").replace(",", "   ").replace("\n", " \n  "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "quotes": CLEAN.replace("yes", "'yes'").replace("Oslo", '"Oslo"'),
    "title": "Prices, 2024\n\n" + CLEAN,
    "padded title": "Prices,,,\n,,,\n" + CLEAN,
    "comment": "# by hand\n# twice\n" + CLEAN,
    "empty rows": f"\n{HEADER}\n\n,,,\n{BODY},,,\n  \n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "missing word": CLEAN.replace(",,", ",?,"),
    "currency and thousands": CLEAN.replace("1250.75", '"$1,250.75"'),
    "label in another case": CLEAN.replace("3,1250.75,Köln,yes", "3,1250.75,Köln,yes ")
    + "5,1,Bern,?\n",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
}


def read(tmp_path, content, name="table.csv", **keywords):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return fj.load_data(path, **keywords)


def assert_is_clean_table(data):
    assert list(data.inputs) == ["size", "price", "city"]
    assert_array_equal(
        data.inputs[["size", "price"]].T, [[1, 2, 3, 4], [2.5, np.nan, 1250.75, -0.5]]
    )
    assert data.inputs.city.tolist() == ["Köln", "Oslo", "Köln", "Bern"]
    assert data.labels.tolist() == ["yes", "no", "yes", "no"]


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_table(tmp_path, form):
    assert_is_clean_table(read(tmp_path, FORMS[form]))


def test_gzip_parquet_and_frames_give_the_clean_table(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    assert_is_clean_table(read(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz"))
    assert_is_clean_table(read(tmp_path, frame.to_parquet(), "table.parquet"))
    assert_is_clean_table(fj.load_data(frame))
    assert_is_clean_table(fj.load_data(frame.convert_dtypes().set_axis([9, 7, 5, 3])))
    assert_is_clean_table(fj.load_data(frame.drop(columns="label"), frame.label))


def test_a_table_without_a_header_keeps_its_first_row(tmp_path):
    data = read(tmp_path, BODY, target=3, drop=[1])
    assert (len(data), list(data.inputs)) == (4, ["0", "2"])


def test_labels_in_another_case_are_one_class_and_none_is_a_class(tmp_path):
    data = read(tmp_path, "x,pain\n1,None\n2,Mild\n3,MILD\n4,Mild\n5,NA\n")
    assert data.labels.tolist() == ["None", "Mild", "Mild", "Mild"]
    assert data.labelled.tolist() == [True] * 4 + [False]


def test_npz_files_name_their_labels_and_parts(tmp_path):
    x, y = np.arange(20.0).reshape(10, 2), np.arange(10) % 2
    np.savez(tmp_path / "a.npz", X=x, y=y)
    np.savez(tmp_path / "b.npz", x_train=x[:7], y_train=y[:7], x_test=x[7:], y_test=y[7:])
    assert_array_equal(fj.load_data(tmp_path / "a.npz").inputs, x)
    assert fj.load_data(tmp_path / "b.npz").roles["split"].tolist() == ["train"] * 7 + ["test"] * 3


def test_openml_goes_through_scikit_learn(monkeypatch):
    frame, asked = pd.read_csv(io.StringIO(CLEAN)).astype({"label": "category"}), []

    def fetch(**keywords):
        asked.append(keywords)
        return Bunch(data=frame.drop(columns="label"), target=frame.label)

    monkeypatch.setattr(datasets, "fetch_openml", fetch)
    assert_is_clean_table(fj.load_data("openml:prices"))
    assert_is_clean_table(fj.load_data("openml:37"))
    assert [k.get("name") or k["data_id"] for k in asked] == ["prices", 37]


@pytest.mark.parametrize(
    ("labels", "task", "kind"),
    [
        (np.arange(40) % 10, None, "multiclass"),
        (np.arange(40) % 11, None, "regression"),
        (np.arange(40) % 2 + 0.5, None, "regression"),
        (np.arange(40) % 11, "classification", "multiclass"),
        (np.arange(40) % 3, "regression", "regression"),
    ],
)
def test_the_task_follows_from_the_labels(labels, task, kind):
    assert fj.load_data(np.zeros((40, 1)), labels, task=task).task.kind == kind


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "5,1,Bern\n6,1,Bern,no\n", "Line 6 .* 4 cells"),
        ("Title\n\n" + CLEAN + "5,1,Bern,no,extra\n", "Line 8 .* 4 cells"),
        (CLEAN.replace("2.5", "2.5x"), "'price' .* row 1 has '2.5x'"),
        (CLEAN.replace("2.5", "inf"), "'price' .* row 1 has 'inf'"),
        (CLEAN.replace("size", "price"), "More than one column is called price"),
        ("a;b\n1,234;x\n5,678;y\n", "decimals or thousands"),
        (HEADER, "no rows"),
        ("", "no rows"),
        (bytes(range(256)) * 9, "not a text table"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(tmp_path, content, message):
    with pytest.raises(fj.InputError, match=message):
        read(tmp_path, content)


def test_id_like_columns_are_left_out_unless_kept():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({
        "": np.arange(1, 101),
        "CustomerId": rng.integers(10**9, size=100),
        "name": [f"person {i}" for i in range(100)],
        "blank": np.nan,
        "year": np.arange(1900, 2000),
        "income": rng.integers(10**6, size=100),
        "store_id": rng.integers(5, size=100),
        "target": np.arange(100) % 2,
    })  # fmt: skip
    layout, _ = fit_layout(fj.load_data(frame), np.arange(80))
    assert layout.features == ["year", "income", "store_id"]
    assert list(layout.left_out) == ["Unnamed: 0", "CustomerId", "name", "blank"]
    assert "name" in fit_layout(fj.load_data(frame, keep="name"), np.arange(80))[0].features


def test_prediction_reads_new_rows_as_training_did(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=80), "code": rng.choice(["01", "1", "Two", "Six"], 80)}
    )
    frame = frame.assign(target=np.where(frame.code == "01", "hit", "miss"), b=rng.normal(size=80))
    frame.loc[3, "a"], frame.loc[5, "target"] = np.nan, None
    run = fj.fit(fj.Linear(), frame, learning_rate=0.1)
    assert (run.results["rows"], run.results["unlabelled_rows"]) == (79, 1)
    expected = run.predict_proba(frame)
    assert len(expected) == 80
    assert run.evaluate(frame)["accuracy"] == 1

    reordered = frame.iloc[:, ::-1].assign(extra="x", code=frame.code.str.upper())
    assert_array_equal(run.predict_proba(reordered.rename(columns=str.upper)), expected)
    row = frame.index[frame.code == "01"][0]  # alone, its code would pass for the number 1
    for header in (True, False):
        frame.loc[[row], ["a", "code", "b"]].to_csv(
            tmp_path / "row.csv", index=False, header=header
        )
        assert_allclose(run.predict_proba(tmp_path / "row.csv"), expected[[row]], rtol=1e-5)
    assert_array_equal(run.transform(frame.assign(code="new"))[:, 2:], 0)
    with pytest.raises(fj.InputError, match="column 'b'"):
        run.predict(frame.drop(columns="b"))


def test_text_never_becomes_a_formula():
    table = pd.DataFrame({"=name": ["=1+1", "@cmd", "-2+3", "-1", "+", "<=50K"], "n": -1})
    cells = [line.split(",")[0] for line in csv_bytes(table).decode().splitlines()]
    assert cells == ["'=name", "'=1+1", "'@cmd", "'-2+3", "-1", "+", "<=50K"]


def test_a_header_is_told_from_a_first_row_by_all_its_columns(tmp_path):
    rows = "".join(f"{100 + i},{i / 10},{20 + i},{i % 2}\n" for i in range(30))
    assert len(read(tmp_path, "A/5 1,0.5,31,1\n" + rows, categorical=0)) == 31
    assert list(read(tmp_path, "4000,4100,4200,label\n" + rows).inputs) == ["4000", "4100", "4200"]
    with pytest.raises(fj.InputError, match="row 1 has 'about 7'"):
        read(tmp_path, "105,0.5,about 7,1\n" + rows)


def test_new_rows_are_matched_to_the_columns_of_training(tmp_path):
    def conform(schema, text):
        (tmp_path / "new.csv").write_text(text)
        return schema.conform(read_source(tmp_path / "new.csv", like=schema).inputs).to_numpy()

    years = read(tmp_path, "label,2019,2020\n0,1000,2000\n1,3000,4000\n", header=True).schema
    assert_array_equal(conform(years, "2020,2019\n2000,1000\n"), [[1000, 2000]])
    assert_array_equal(conform(years, "1000,\n"), [[1000, np.nan]])
    with pytest.raises(fj.InputError, match="Add a header"):
        conform(years, "1,1000,\n")

    frame = pd.DataFrame(np.arange(12.0).reshape(3, 4))
    numbered = fj.load_data(frame[[2, 0]], [0, 1, 0]).schema
    assert_array_equal(numbered.conform(frame), frame[[2, 0]])


def test_a_level_is_found_however_a_reader_spelled_it():
    values = pd.Series(["01", "1.500", "2", "e\u0301", "?", None])
    assert find_levels(values, ["01", "02", "1.5", "\u00e9"]).tolist() == [0, 2, 1, 3, -1, -1]


def test_odd_labels_are_read_as_meant(tmp_path):
    assert fj.load_data(np.zeros((3, 1)), ["a", np.nan, "b"]).task.classes == ("a", "b")
    grades = "x,y\n" + "0.5,1\n0.1,2\n" * 20 + "0.2,3+\n"
    assert read(tmp_path, grades, task="classification").task.classes == ("1", "2", "3+")
