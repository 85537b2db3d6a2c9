import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import fitjax as fj
from fitjax.api.posing import pose
from fitjax.data.splits import hold_out, make_folds


def dataset(labels, **roles):
    return fj.load_data(np.zeros((len(labels), 1)), labels, **roles), np.arange(len(labels))


def test_a_hold_out_of_sorted_rows_is_stratified_and_shuffled():
    labels = np.repeat([0, 1], [80, 20])
    data, rows = dataset(labels)
    held = [hold_out(data, rows, 0.2, seed)[1] for seed in range(5)]
    assert all(np.bincount(labels[these]).tolist() == [16, 4] for these in held)
    assert len(np.unique(held, axis=0)) == 5


def test_training_keeps_a_row_of_every_class():
    labels = np.repeat([0, 1, 2], [7, 2, 1])
    train, _ = hold_out(*dataset(labels), 0.6, 0)
    assert set(labels[train]) == {0, 1, 2}


@pytest.mark.parametrize("labels", [np.arange(11) % 2, np.linspace(0, 1, 11)])
def test_every_row_is_scored_once_in_each_repeat(labels):
    folds = make_folds(*dataset(labels), cv=5, repeats=2, seed=0)
    for repeat in (folds[:5], folds[5:]):
        assert_array_equal(np.sort(np.concatenate([scored for _, scored in repeat])), np.arange(11))
    assert all(sorted([*train, *scored]) == list(range(11)) for train, scored in folds)
    assert any(set(a[1]) != set(b[1]) for a, b in zip(folds[:5], folds[5:], strict=True))


def test_folds_are_stratified():
    labels = np.repeat([0, 1, 2], [50, 30, 20])
    for _, scored in make_folds(*dataset(labels), cv=10, repeats=1, seed=0):
        assert np.bincount(labels[scored]).tolist() == [5, 3, 2]


@pytest.mark.parametrize("cv", [4, GroupKFold(4)], ids=str)
def test_no_group_is_on_both_sides(cv):
    rng = np.random.default_rng(0)
    groups = rng.choice(list("abcdefghijklmnop"), 200)
    data, rows = dataset(rng.integers(2, size=200), groups=groups)
    for train, held in [*make_folds(data, rows, cv, 1, 0), hold_out(data, rows, 0.25, 0)]:
        assert not set(groups[train]) & set(groups[held])
        assert 25 < len(held) < 75


def test_held_out_rows_are_later_than_training_rows_even_with_equal_times():
    days = np.random.default_rng(0).integers(19_720, 19_750, size=200).astype("datetime64[D]")
    data, rows = dataset(np.arange(200) % 2, time=days.astype(str))
    for train, held in [*make_folds(data, rows, 4, 1, 0), hold_out(data, rows, 0.2, 0)]:
        assert days[train].max() < days[held].min()
        assert 25 < len(held) < 60


def test_a_hold_out_favours_no_class():
    labels = np.repeat(np.arange(100), 3)
    _, held = hold_out(*dataset(labels), 0.2, 0)
    assert 20 < (labels[held] >= 50).sum() < 40


def test_own_positions_count_the_users_rows_though_some_are_unlabelled_or_locked():
    labels = np.where(np.arange(12) == 1, np.nan, np.arange(12) % 2)
    data, _ = dataset(labels)
    source_row = np.flatnonzero(data.labelled)
    unlocked = np.flatnonzero(source_row != 7)
    ((train, scored),) = make_folds(data, unlocked, [(np.arange(6), np.arange(6, 12))], 1, 0)
    assert (source_row[train].tolist(), source_row[scored].tolist()) == (
        [0, 2, 3, 4, 5],
        [6, 8, 9, 10, 11],
    )


def test_a_time_series_splitter_orders_the_test_rows_too():
    x, y = np.zeros((50, 1)), np.arange(50) % 2
    problem = pose(fj.Linear(), x, y, None, validation=0.2, test=0.2, cv=TimeSeriesSplit(3))
    assert_array_equal(problem.test, np.arange(40, 50))
    assert_array_equal(problem.set_aside(np.arange(20))[1], np.arange(16, 20))
