"""Dates in their usual spellings are the same days, and become inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax.data.columns import as_numbers
from fitjax.data.layout import fit_layout

TIMES = pd.Series(
    pd.to_datetime(["1999-12-31 23:05", "2024-03-04 07:30", None, "2024-05-13 12:00"])
)
DAYS = [10_956, 19_786, np.nan, 19_856]
SPELLINGS = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y",
    "%d.%m.%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%b %d %Y", "%A, %d %B %Y", "%d%b%Y",
    "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p",
    "%a, %d %b %Y %H:%M:%S +0000",
]  # fmt: skip


def days_of(cells, **keywords):
    frame = pd.DataFrame({"when": cells, "y": np.arange(len(cells)) % 2})
    data = fj.load_data(frame, **keywords)
    assert data.schema.features == {"when": "date"}
    return as_numbers(data.inputs.when)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_days_since_1970(spelling):
    hours = np.array([23 + 5 / 60, 7.5, 0, 12]) * ("%M" in spelling)
    assert_allclose(days_of(TIMES.dt.strftime(spelling)), DAYS + hours / 24, rtol=0, atol=1e-8)


def test_typed_mixed_and_compact_dates_are_the_same_days(tmp_path):
    for cells in (
        TIMES.dt.normalize(),
        TIMES.dt.date,
        ["31 Dec 1999", "2024-03-04", "?", "13/5/24"],
    ):
        assert_array_equal(days_of(cells), DAYS)
    assert_array_equal(days_of([19991231, 20240304, np.nan, 20240513], dates="when"), DAYS)
    assert_array_equal(days_of(["2024-03-04T02:00+02:00", "2024-03-05T00:00Z"]), [19_786, 19_787])
    pd.DataFrame({"when": TIMES.dt.date, "y": [0, 1, 0, 1]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    assert_array_equal(as_numbers(fj.load_data(tmp_path / "a.xlsx").inputs.when), DAYS)


def test_an_unclear_order_is_asked_for_and_remembered():
    unclear = ["04/03/2024", "05/03/2024"]
    with pytest.raises(fj.InputError, match=r"'04/03/2024' may have .* `day_first`"):
        days_of(unclear)
    assert days_of(unclear, day_first=True).tolist() == [19_786, 19_787]
    assert days_of(unclear, day_first=False).tolist() == [19_816, 19_846]

    data = fj.load_data(pd.DataFrame({"a": unclear, "b": ["13/03/2024"] * 2, "y": [0, 1]}))
    assert as_numbers(data.inputs.a).tolist() == [19_786, 19_787]
    new = data.schema.conform(pd.DataFrame({"a": ["2024-03-04"], "b": ["04/03/2024"]}))
    assert new.apply(as_numbers).iloc[0].tolist() == [19_786, 19_786]
    with pytest.raises(fj.InputError, match=r"row 2 has '03/25/2024'.*`day_first` False"):
        data.schema.conform(pd.DataFrame({"a": ["04/03/2024", "03/25/2024"], "b": None}))
    assert days_of(["04.03.2024"] * 2, day_first=False)[0] == 19_816


def test_a_number_is_a_date_only_if_it_can_be_one():
    assert days_of([1709510400, 1709510400000], dates="when").tolist() == [19_786] * 2
    with pytest.raises(fj.InputError, match="row 2 has '45355'"):
        days_of([20240304, 45355], dates="when")
    assert days_of(["2024-03-04", None] * 2000).count() == 2000


@pytest.mark.parametrize("wrong", ["2024-13-05", "2024-02-30", "soon"])
def test_one_wrong_date_is_named(wrong):
    with pytest.raises(fj.InputError, match=f"row 3 has '{wrong}'"):
        days_of(["2024-01-01", "2024-01-02", wrong, "2024-01-04"])


@pytest.mark.parametrize(
    "cells", [["1.2.3", "1.10.2"], ["10-20", "20-30"], ["May", "June"], ["2019-20", "2020-21"]]
)
def test_what_only_looks_like_a_date_is_a_category(cells):
    data = fj.load_data(pd.DataFrame({"a": cells * 2, "y": [0, 1, 0, 1]}))
    assert data.schema.features == {"a": "category"}


def test_a_linear_model_finds_the_trend_the_season_and_the_weekend():
    when = pd.date_range("2020-01-01", periods=1000)
    season = np.sin(2 * np.pi * when.day_of_year / 365.25)
    sales = np.arange(1000) / 500 + season + (when.day_of_week > 4)
    frame = pd.DataFrame({"when": when.strftime("%d/%m/%Y"), "sales": sales})
    run = fj.fit(fj.Linear(), frame, time=frame.when, learning_rate=0.02)
    assert run.results["validation"]["r2"] > 0.99
    assert (run.results["dates"], run.transform(frame).shape) == (["when"], (1000, 6))

    monthly = frame.assign(when=pd.date_range("1940-01-01", periods=1000, freq="MS"))
    assert fit_layout(fj.load_data(monthly), np.arange(1000))[0].cycles == {"when": ("year",)}
