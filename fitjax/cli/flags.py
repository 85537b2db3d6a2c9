"""Each command, and its flags by group."""

import dataclasses
from typing import Any

from fitjax.cli.configs import value_of
from fitjax.config import Recipe

COMMANDS = {
    "compare": "find which remedy helps, train the winner, and score it on locked test rows",
    "fit": "train one model, with early stopping",
    "cv": "cross-validate one setting",
    "sweep": "cross-validate a grid of settings",
    "ablate": "turn each ingredient of a recipe off in turn, and measure what it added",
    "curve": "score against the number of rows, the model's capacity, or a strength",
    "tune": "search for the best recipe, and score it on locked test rows",
    "diagnose": "give the verdict on a saved run, or on another trainer's CSV log",
    "report": "write a saved run's report again, or its figures as PDF or SVG",
    "predict": "predict each row of a table, or each image, with a saved run",
    "evaluate": "score a saved run on labelled rows",
    "export": "write a saved run as a jax.export artefact, which predicts without fitjax",
}
WORDS: dict[str, Any] = {"nargs": "+", "action": "extend"}
SWITCH: dict[str, Any] = {"nargs": "?", "const": True, "type": bool}
Flags = dict[str, tuple[dict[str, Any], str]]


FORMAT: Flags = {
    "header": (SWITCH, "whether the first row names the columns, to overrule the guess"),
    "separator": ({"type": str}, "likewise, what stands between the cells: tab, space or a sign"),
    "decimal": ({"type": str}, "the decimal mark, where the numbers do not show it"),
    "day_first": (SWITCH, "whether 03/04/2024 is in April, where the dates do not show it"),
    "charset": ({"type": str}, "of a file that is not Unicode, such as cp1250"),
    "sheet": ({"type": str}, "of a workbook that has several"),
}
DATA: Flags = {
    "target": (WORDS, "the column to predict, or several: a name, or a position from 0"),
    "task": ({"type": str}, "classification, multilabel or regression; or package.module:name"),
    "drop": (WORDS, "columns to leave out"),
    "keep": (WORDS, "columns to use although they look like ids"),
    "categorical": (WORDS, "columns to read as categories although they hold numbers"),
    "text": (WORDS, "columns to read as words although they are short"),
    "dates": (WORDS, "columns to read as dates although they hold numbers"),
    "encoding": ({"type": str}, "of words: multi_hot (the default), tfidf or sequence"),
    "max_words": ({"type": int}, "how many of the commonest words are used (default: 10000)"),
    "max_length": ({"type": int}, "of a sequence (default: the longest, up to 256)"),
    "image_size": ({"nargs": "+", "type": int}, "a side, or a height and a width, to resize to"),
    "groups": ({"type": str}, "a column whose groups stay on one side of every split"),
    "time": ({"type": str}, "a column by which held-out rows are later than training rows"),
    "split": ({"type": str}, "a column that says train, validation or test; or TFDS splits"),
    "sample_weight": ({"type": str}, "a column of weights for the training loss"),
    **FORMAT,
    "validation": ({"type": value_of}, "share that early stopping watches (default: 0.2)"),
    "test": ({"type": value_of}, "share locked away (default: 0.2 in compare and tune, else none)"),
}
MODEL: Flags = {
    "model.name": (
        {"type": str},
        "or --model: mlp, linear, cnn, resnet, mini_xception or package.module:name",
    ),
    "model.hidden": (WORDS, "the width of each hidden layer (default for a table: 64 64)"),
    "model.activation": ({"type": str}, "relu (the default), gelu, silu, tanh, ..."),
    "model.initializer": (
        {"type": str},
        "fan_in_uniform (default), glorot_uniform, he_normal, ...",
    ),
    "model.batch_norm": (SWITCH, "normalise before each activation"),
}
FOLDS: Flags = {
    "cv": ({"type": int}, "number of folds (default: 5; 3 in compare and tune on large data)"),
    "repeats": ({"type": int}, "how many times to shuffle the rows into folds"),
    "seeds": (WORDS, "seeds to train on each fold: a count, or a list such as 3,7"),
    "ship": ({"type": str}, "the model to save: average (default in compare and tune) or refit"),
}
RESAMPLES: Flags = {"resamples": ({"type": int}, "bootstrap samples a fold, for bias and variance")}
ABLATE: Flags = {"ingredients": (WORDS, "those to turn off (default: all that are on)")}
CURVE: Flags = {
    "over": ({"type": str}, "rows (the default), width, depth, capacity, or a setting such as l2"),
    "values": ({"nargs": "+"}, "the points (default: usual ones)"),
}
TUNE: Flags = {
    "trials": ({"type": int}, "settings to try (default: 64); more go on from the same --out"),
    "space": (WORDS, "ranges and choices, as in: l2=1e-6..1e-1 'model.hidden=[8],[64,64]'"),
    "wave": ({"type": int}, "trials that train together (default: 16)"),
}
REPORT: Flags = {
    "output": ({"type": str}, "the HTML file (default: report.html in the run)"),
    "figures": ({"type": str}, "also write each figure into this folder"),
    "format": ({"type": str}, "of those: pdf (the default), svg or png"),
}
GRID: Flags = {"grid": (WORDS, "values to try, as in: l2=0,1e-3 'model.hidden=[8],[64,64]'")}
CHECKPOINTS: Flags = {"checkpoint_every": ({"type": int}, "also keep every N-th epoch")}
JSON: Flags = {"json": ({"action": "store_true"}, "print JSON on stdout, and all else on stderr")}
OUTPUT: Flags = {
    "out": ({"type": str}, "the folder to save in (default: under runs/, named for the run)"),
    "metrics": (WORDS, "more metrics to record each epoch"),
    "callbacks": (WORDS, "your own, as package.module:name, called at each epoch's end"),
    "tensorboard": ({"type": str}, "also log to this folder, for TensorBoard"),
    "wandb": ({"type": str}, "also log to this Weights & Biases project"),
    "calibrate": (SWITCH, "fit a temperature, so that the probabilities are honest"),
    **JSON,
}
HARDWARE: Flags = {
    "mesh": ({"nargs": 2, "type": int}, "devices for members, and for each batch"),
    "memory": (
        {"type": value_of},
        "data larger than this, as in 4GB, is streamed (default: a quarter)",
    ),
    "shard_weights": (SWITCH, "divide the weights over a batch's devices (default: if they must)"),
    "distributed": (SWITCH, "join the other hosts, as Slurm, Open MPI or a TPU pod names them"),
    "coordinator": ({"type": str}, "or name them yourself: the address and a free port of host 0"),
    "hosts": ({"type": int}, "how many processes there are"),
    "host": ({"type": int}, "which this one is, from 0"),
}
OWN_MODEL: Flags = {"model.name": ({"type": str}, "or --model: your own, as package.module:name")}
OWN_TASK: Flags = {"task": ({"type": str}, "your own, likewise")}
PREDICT: Flags = {
    "output": ({"type": str}, "a CSV file (default: stdout)"),
    "id": (WORDS, "columns to copy beside the predictions"),
}
EXPORT: Flags = {"output": ({"type": str}, "a folder (default: export in the run)")}


def groups_of(command: str) -> dict[str, Flags]:
    if command == "predict":
        return {"output": PREDICT | OWN_MODEL, "data": FORMAT}
    if command == "evaluate":
        return {"output": JSON | OWN_MODEL | OWN_TASK, "data": FORMAT}
    if command == "export":
        return {"output": EXPORT | OWN_MODEL}
    if command in ("diagnose", "report"):
        return {"output": JSON if command == "diagnose" else REPORT}
    own = {
        "fit": CHECKPOINTS,
        "cv": FOLDS | RESAMPLES,
        "sweep": GRID | FOLDS | RESAMPLES,
        "ablate": ABLATE | FOLDS,
        "curve": CURVE | FOLDS | RESAMPLES,
        "tune": TUNE | FOLDS,
    }.get(command, FOLDS)
    recipe = {field.name: _flag(field) for field in dataclasses.fields(Recipe)}
    return {"data": DATA, command: own, "model": MODEL, "recipe": recipe, "hardware": HARDWARE}


def _flag(field: dataclasses.Field[Any]) -> tuple[dict[str, Any], str]:
    # The recipe checks the values, and says more about a wrong one than a parser could.
    kind = (
        SWITCH
        if field.type is bool
        else WORDS
        if field.name in ("augment", "extra", "freeze")
        else {"type": value_of}
    )
    default = "" if field.default in (None, ()) else f" (default: {field.default})"
    return kind, field.metadata["help"].replace("%", "%%") + default
