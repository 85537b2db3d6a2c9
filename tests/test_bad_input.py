"""Each mistake gets its cause and cure before anything compiles, and leaves nothing behind."""

import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx
from sklearn.model_selection import KFold

import fitjax as fj

X, Y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2

MISTAKES = [
    ({"data": "nowhere.csv", "y": None}, "no file 'nowhere.csv'"),
    ({"data": "sklearn:irs", "y": None}, "Did you mean 'sklearn:iris'"),
    ({"data": "sklearn:iris", "y": None, "target": "tagret"}, "Did you mean 'target'"),
    ({"y": np.zeros(40)}, "only one class"),
    ({"y": [f"c{i}" for i in range(40)]}, "nearly one a row"),
    ({"y": Y[:5]}, "40 rows but 5 labels"),
    ({"y": np.eye(2)[Y]}, "argmax"),
    ({"y": None}, "needs its labels"),
    ({"data": X[:0], "y": Y[:0]}, "no rows"),
    ({"data": X[:, 0]}, "reshape"),
    ({"data": X * np.inf}, "inf at"),
    ({"learnin_rate": 0.1}, "Did you mean 'learning_rate'"),
    ({"model.hiden": (3,)}, "Did you mean 'model.hidden'"),
    ({"model.hidden": (0,)}, "widths"),
    ({"model.activation": "rleu"}, "Did you mean 'relu'"),
    ({"monitor": "value_loss"}, "Did you mean 'val_loss'.*val_accuracy"),
    ({"metrics": ["rmse"]}, "no binary metric 'rmse'"),
    ({"metrics": [np.mean]}, "direction"),
    ({"metrics": [fj.Metric("m", lambda z, y: 0, "min")]}, "into one number"),
    ({"split": ["train", "test"] * 20, "test": 0.5}, "Both `split` and `test`"),
    ({"dropout": -0.1}, "`dropout` must be"),
    ({"dropout": 1}, "`dropout` must be"),
    ({"dropout": np.nan}, "`dropout` must be"),
    ({"dropout": {"Dropout_9": 0.1}}, "matches nothing.*Dropout_0"),
    ({"l2": {"Dense_9/*": 0.1}}, "matches nothing.*Dense_0/kernel"),
    ({"optimizer": "adma"}, "one of adam"),
    ({"optimizer": lambda: None}, "must take the learning rate"),
    ({"momentum": 0.9}, "no effect without the sgd"),
    ({"min_delta": 0.1, "patience": None}, "no effect without early stopping"),
    ({"patience": 10, "validation": None}, "rows to watch"),
    ({"proximal": True}, "no effect without an `l1`"),
    ({"model": fj.Linear(), "dropout": 0.5}, "input_dropout"),
    ({"y": X[:, 0], "label_smoothing": 0.1}, "regression"),
    ({"class_weight": [1, 2, 3]}, "3 weights"),
    ({"class_weight": {"cat": 2}}, "cat are not among"),
    ({"validation": 20}, "share between 0 and 1"),
    ({"sample_weight": -np.ones(40)}, "0 or more"),
    ({"groups": np.zeros(40)}, "only one row, group or time"),
    ({"model": nn.Dense(3)}, r"shape \(7, 3\) .* needs an array of shape \(7, 1\)"),
    ({"model": fj.MLP}, r"such as `fitjax.MLP\(\)`"),
    ({"model": lambda rngs: nnx.Linear(9, 1, rngs=rngs)}, r"rows of shape \(3,\)"),
    ({"params": {"Dense_0": {"kernel": np.zeros((9, 9))}}}, r"needs \(3, 64\)"),
    ({"mesh": (64, 64)}, "device"),
]


@pytest.mark.parametrize("function", [fj.fit, fj.compare], ids=["fit", "compare"])
@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_explained_at_once(function, mistake, message, tmp_path, compilations):
    if function is fj.compare and "min_delta" in mistake:
        message = "an arm of its own"
    if function is fj.compare and "proximal" in mistake:  # it applies to the L1 arm
        mistake, message = mistake | {"optimizer": optax.adam}, "step size"
    with pytest.raises(fj.InputError, match=message):
        function(**{"model": fj.MLP(), "data": X, "y": Y, "out": tmp_path / "run"} | mistake)
    assert not compilations
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"grid": {"l3": [1]}}, "no setting 'l3'"),
        ({"grid": {"l2": 0.1}}, "one or more values"),
        ({"grid": {"l2": [0.1]}, "l2": 0.2}, "both in the grid"),
        ({"grid": {"l1": range(2000), "l2": range(2000)}}, "4,000,000 members"),
        ({"cv": 1}, "at least 2"),
        ({"cv": 41}, "40 at most"),
        ({"cv": [(np.arange(30), np.arange(20, 40))]}, "other rows to score"),
        ({"cv": [(np.arange(30), np.arange(30, 50))]}, "Cannot divide"),
        ({"cv": KFold}, r"KFold\(5\)"),
        ({"cv": KFold(3), "time": np.arange(40)}, "do not respect `time`"),
        ({"cv": KFold(3), "groups": np.arange(40) % 7}, "do not respect `groups`"),
        ({"patience": None, "validation": 0.1}, "no effect"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"time": np.arange(40), "repeats": 2}, "these are fixed"),
        ({"validation": (X, Y)}, "as `test`"),
    ],
)
def test_a_mistaken_study_is_explained_at_once(mistake, message, compilations):
    with pytest.raises(fj.InputError, match=message):
        fj.sweep(fj.MLP(), X, Y, **{"grid": {}} | mistake)
    assert not compilations
