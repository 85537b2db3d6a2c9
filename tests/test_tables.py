"""Tables as people save them give the clean table's result, or a message."""

import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets
from sklearn.utils import Bunch
from written import read

import fitjax as fj
from fitjax.data import lines
from fitjax.data.layout import fit_layout
from fitjax.data.readers import read_source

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
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "no last newline": CLEAN.rstrip(),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "all in single quotes": re.sub(r"[^,\n]+", r"'\g<0>'", CLEAN),
    "a space before quotes": CLEAN.replace(",", ", ").replace("1250.75", '"1,250.75"'),
    "a separator in single quotes": CLEAN.replace("1250.75", "'1,250.75'"),
    "spaces around names": CLEAN.replace("price", " price ").replace("yes", " yes"),
    "european thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "percent": CLEAN.replace("2.5", "2.5%").replace("-0.5", "\u22120.5 %"),
    "an accountant's minus": CLEAN.replace("-0.5", "(€0.50)"),
    "a title with a comma": "Prices, by city, 2024\n" + CLEAN,
    "a title in the second cell": ",Prices,,\n" + CLEAN,
    "a comment as wide as the table": "# a, b, c, d\n" + CLEAN,
    "a header as NumPy writes it": "# " + CLEAN.replace(",,", ",nan,").replace(",", " "),
    "two trailing separators": CLEAN.replace("\n", ",,\n"),
    "two files with a BOM each": "\ufeff" + CLEAN.replace("3,1250", f"\ufeff{HEADER}\n3,1250"),
    "a repeated header": CLEAN.replace("3,1250", f"{HEADER}\n3,1250"),
    "aligned, with decimal commas": CLEAN.replace(",,", ",NA,")
    .replace(",", "  ")
    .replace(".", ","),
    "grouped by spaces": CLEAN.replace("1250.75", "1 250.75 kr"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    **{f"missing as {word}": CLEAN.replace(",,", f",{word},") for word in ("NA", "N/A", "null")},
}


def assert_is_clean_table(data):
    assert list(data.inputs) == ["size", "price", "city"]
    assert_array_equal(
        data.inputs[["size", "price"]].T, [[1, 2, 3, 4], [2.5, np.nan, 1250.75, -0.5]]
    )
    assert data.inputs.city.tolist() == ["Köln", "Oslo", "Köln", "Bern"]
    assert data.labels.tolist() == ["yes", "no", "yes", "no"]


@pytest.mark.filterwarnings("ignore:The file was read as")
@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_table(tmp_path, form):
    assert_is_clean_table(read(tmp_path, FORMS[form]))


def test_workbooks_and_json_give_the_clean_table(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    for name, by_line in (("t.jsonl", True), ("t.json", False)):
        assert_is_clean_table(read(tmp_path, frame.to_json(orient="records", lines=by_line), name))
    with pytest.raises(fj.InputError, match=r"Line 2 .* is not JSON"):
        read(tmp_path, '{"a": 1}\n{"a": \n', "t.jsonl")
    with pytest.raises(fj.InputError, match="one object"):
        read(tmp_path, frame.to_json(), "t.json")
    assert_is_clean_table(fj.load_data(frame.to_dict("records")))

    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame(["A note"]).to_excel(book, sheet_name="Note", index=False, header=False)
        frame.to_excel(book, sheet_name="Prices", index=False, startrow=3, startcol=1)
        book.sheets["Prices"]["B1"] = "Prices, 2024"
    assert_is_clean_table(fj.load_data(path))
    with pd.ExcelWriter(path, mode="a") as book:
        frame.head(2).to_excel(book, sheet_name="Old")
    with pytest.raises(fj.InputError, match=r"Prices, Old\. Name one as `sheet`"):
        fj.load_data(path)
    assert_is_clean_table(fj.load_data(path, sheet="prices"))


@pytest.mark.parametrize(
    ("charset", "words"),
    [
        ("cp1252", ["año", "crème", "£5 fee"]),
        ("cp1251", ["город", "Москва", "Казань"]),
        ("cp1253", ["πόλη", "Αθήνα", "Πάτρα"]),
        ("cp932", ["都市", "東京です", "おおさか"]),
    ],
)
def test_a_code_page_is_read_named_and_remembered(tmp_path, charset, words):
    name, *levels = words
    text = f"x,{name},y\n" + "".join(f"{i}.5,{levels[i % 2]},{levels[i % 2]}\n" for i in range(6))
    with pytest.warns(fj.DataWarning, match=f"read as {charset}"):
        data = read(tmp_path, text.encode(charset), f"{name}.csv")
    assert (list(data.inputs), set(data.task.classes)) == (["x", name], set(levels))
    (tmp_path / "new.csv").write_bytes(f"1.5,{levels[0][:1]}\n".encode(charset))
    assert read_source(tmp_path / "new.csv", like=data.schema).inputs[1][0] == levels[0][:1]
    polish = "x,y\n1,Łódź\n2,a\n".encode("cp1250")
    assert read(tmp_path, polish, charset="Windows-1250").labels[0] == "Łódź"


def test_what_comes_late_in_a_long_file_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2**16)
    rows = "".join(f'{i},{i % 7},"two\r\nlines",{i % 2}\r\n' for i in range(50_000))
    head = "a,b,note,y\r\n" + rows
    with pytest.warns(fj.DataWarning):
        data = read(tmp_path, f"{head}1.5, ?,Köln,1\r\n".encode("cp1252"))
    assert (len(data), data.inputs.a.iloc[-1], data.inputs.note.iloc[-1]) == (50_001, 1.5, "Köln")
    assert_array_equal(data.inputs.b, [*np.arange(50_000) % 7, np.nan])
    assert set(data.inputs.note) == {"two\nlines", "Köln"}
    for late, message in [
        ("1,1O,a,1", "'b' .* row 50001 has '1O'"),
        ("1,2,a", "Line 100002 .* 4 cells"),
        ('1,2,a,"1\n1,2,a,1', "Line 100002 .* quote"),
        ('1,2,"a,1\n1,2,"b,1', "Line 100002 .* quote"),
    ]:
        with pytest.raises(fj.InputError, match=message):
            read(tmp_path, head + late)


def test_one_column_settles_the_decimal_mark_of_another(tmp_path):
    german = read(tmp_path, "a;b;y\n1.250;0,5;u\n950;1,25;v\n")
    assert german.inputs.a.tolist() == [1250, 950]
    assert read(tmp_path, 'a,b,y\n"1,250",0.5,u\n950,1.25,v\n').inputs.a.tolist() == [1250, 950]
    for row, expected in (
        ("1.500;2", [1500, 2]),
        ("1.5;2", [1.5, 2]),
        ('"1,500";0.25', [1500, 0.25]),
    ):
        (tmp_path / "new.csv").write_text(f"a;b\n{row}\n")
        new = read_source(tmp_path / "new.csv", like=german.schema)
        assert german.schema.conform(new.inputs, new.format).iloc[0].tolist() == expected


def test_answers_are_numbers_and_levels_that_look_missing_are_kept(tmp_path):
    data = read(
        tmp_path,
        "a,b,c,tick,region,fee,job,y\n"
        "yes,TRUE,Yes,1,NA,None,?,Yes\nNo,false,No,,EU,Low,cook,no\n"
        "?,True,None,1,APAC,High,NA,YES\nYES,,Yes,,NA,None,N/A,Yes\n",
    )
    assert_array_equal(data.inputs[["a", "b"]].T, [[1, 0, np.nan, 1], [1, 0, 1, np.nan]])
    assert data.task.classes == ("Yes", "no")
    assert fit_layout(data, np.arange(4))[0].levels == {
        "c": ("no", "none", "yes"),
        "tick": ("1",),
        "region": ("apac", "eu", "na"),
        "fee": ("high", "low", "none"),
        "job": ("cook",),
    }


def test_codes_keep_their_zeros_and_long_ids_their_digits(tmp_path):
    text = "zip,who,y\n007,90071992547409921,a\n7,90071992547409922,b\n"
    data = read(tmp_path, text, categorical="zip", groups="who")
    assert (data.inputs.zip.tolist(), data.roles["groups"].tolist()) == (["007", "7"], [0, 1])


def test_a_row_of_totals_is_left_out(tmp_path):
    body = "".join(f"{i},{i % 7}.5\n" for i in range(20))
    with pytest.warns(fj.DataWarning, match="total of the others"):
        data = read(tmp_path, f"x,y\n{body}Total,67\n")
    assert data.inputs.x.tolist() == list(range(20))
    assert len(read(tmp_path, f"x,y\n{body}20,60\n")) == 21


def test_json_is_known_by_its_start_in_a_text_file_and_must_hold_rows(tmp_path):
    assert list(read(tmp_path, '{"x":1,"y":0}\n{"x":2,"y":1}\n', "t.txt").inputs) == ["x"]
    with pytest.raises(fj.InputError, match="one object"):
        read(tmp_path, '{"data":[{"x":1,"y":0},{"x":2,"y":1}]}', "t.json")


def test_names_that_are_numbers_and_labels_that_look_missing_are_told_apart(tmp_path):
    rows = "".join(f"land {i},{1900 + i * i},{3000 - i},{2000 + i}\n" for i in range(40))
    assert read(tmp_path, "country,2019,2020,2021\n" + rows).target == "2021"
    assert read(tmp_path, "x,y\n1,TRUE\n2,FALSE\n3,NA\n").task.classes == ("FALSE", "TRUE")
    assert read(tmp_path, "x,y\n1,None\n2,1\n3,2\n").task.classes == ("1", "2", "None")
    assert read(tmp_path, "v,y\n1.1,a\n1.10,b\n", categorical="v").inputs.v.nunique() == 2
    rows = '{"x": 1, "m": {"a": 2}, "price": 1.5}\n{"x": 2, "z": 1, "m": {"a": 3}, "price": 2.5}\n'
    assert read(tmp_path, rows, "t.jsonl").schema.columns == ("x", "z", "m.a", "price")


def test_a_column_of_50000_categories_takes_100_inputs():
    frame = pd.DataFrame({"shop": [f"s{i % 50_000}" for i in range(150_000)], "y": [0, 1] * 75_000})
    layout, encoded = fit_layout(fj.load_data(frame), np.arange(150_000))
    assert (layout.shape(), encoded.codes.nbytes) == ((100,), 150_000)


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
        ("a;b\n1.500;x\n950;y\n", "decimals or thousands"),
        ('a,b,y\n1.125,"1,2",x\n2.250,"2,3",y\n', "decimals or thousands"),
        ("name,price,label\nu,0,05,0\nv,1,25,1\n", "names 3 columns"),
        ("u,1\n" + "v,1,2,3\nw,2,3,4\n" * 3, "Line 1 "),
        ("a,y\n" + "1,\n" * 11 + "2,u\n3,v\n" * 4 + "x,u\n", "row 20 has 'x'"),
        (
            "a,y\n" + "".join(f"{i / 7 if i % 8 else '<0.1'},{i % 2}\n" for i in range(80)),
            "has '<0.1'",
        ),
        ("", "no rows"),
        (bytes(range(256)) * 9, "not a text table"),
        (np.random.default_rng(0).bytes(5000), "not a text table"),
        ("a,y\n" + "".join(f"{i}.5,name {i}\n" for i in range(50)), "nearly one a row"),
        ("a," * 100_001 + "\n" + "1," * 100_001, "over 100,000 columns"),
    ],
    ids=lambda value: repr(value)[:30],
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


def test_a_header_is_told_from_a_first_row_by_all_its_columns(tmp_path):
    rows = "".join(f"{100 + i},{i / 10},{20 + i},{i % 2}\n" for i in range(30))
    assert len(read(tmp_path, "A/5 1,0.5,31,1\n" + rows, categorical=0)) == 31
    assert list(read(tmp_path, "4000,4100,4200,label\n" + rows).inputs) == ["4000", "4100", "4200"]
    with pytest.raises(fj.InputError, match="row 1 has 'about 7'"):
        read(tmp_path, "105,0.5,about 7,1\n" + rows)


def test_odd_labels_are_read_as_meant(tmp_path):
    assert fj.load_data(np.zeros((3, 1)), ["a", np.nan, "b"]).task.classes == ("a", "b")
    grades = "x,y\n" + "0.5,1\n0.1,2\n" * 20 + "0.2,3+\n"
    assert read(tmp_path, grades, task="classification").task.classes == ("1", "2", "3+")
