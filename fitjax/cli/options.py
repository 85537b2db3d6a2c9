"""Flags and YAML configs. Nothing heavy is imported, so help and mistakes come back at once."""

import argparse
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import jsonargparse
import yaml

from fitjax.augmentations import read_augment
from fitjax.config import Recipe, is_setting
from fitjax.errors import InputError, unknown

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
}
WORDS: dict[str, Any] = {"nargs": "+", "action": "extend"}
SWITCH: dict[str, Any] = {"nargs": "?", "const": True, "type": bool}
Flags = dict[str, tuple[dict[str, Any], str]]


def _value(text: Any, source: str = "") -> Any:
    """YAML in which `1e-3` is a number."""
    try:
        value = jsonargparse.get_loader("yaml")(text) if isinstance(text, str) else text
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{source or text} is not valid YAML: {reason}") from error
    return value if source else _nulls(value)


def _nulls(value: Any) -> Any:
    """`none` is how people spell YAML's `null`."""
    if isinstance(value, dict):
        return {key: _nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_nulls, value))
    return None if value in ("none", "None") else value


DATA: Flags = {
    "target": ({"type": str}, "the column to predict: a name, or a position from 0"),
    "task": ({"type": str}, "classification or regression, to overrule the guess"),
    "drop": (WORDS, "columns to leave out"),
    "keep": (WORDS, "columns to use although they look like ids"),
    "categorical": (WORDS, "columns to read as categories although they hold numbers"),
    "text": (WORDS, "columns to read as words although they are short"),
    "encoding": ({"type": str}, "of words: multi_hot (the default), tfidf or sequence"),
    "max_words": ({"type": int}, "how many of the commonest words are used (default: 10000)"),
    "max_length": ({"type": int}, "of a sequence (default: the longest, up to 256)"),
    "image_size": ({"nargs": "+", "type": int}, "a side, or a height and a width, to resize to"),
    "groups": ({"type": str}, "a column whose groups stay on one side of every split"),
    "time": ({"type": str}, "a column by which held-out rows are later than training rows"),
    "split": ({"type": str}, "a column that says train, validation or test; or TFDS splits"),
    "sample_weight": ({"type": str}, "a column of weights for the training loss"),
    "header": (SWITCH, "whether the first row names the columns, to overrule the guess"),
    "decimal": ({"type": str}, "the decimal mark, where the numbers do not show it"),
    "validation": ({"type": _value}, "share that early stopping watches (default: 0.2)"),
    "test": ({"type": _value}, "share locked away (default: 0.2 in compare and tune, else none)"),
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
    "out": ({"type": str}, "the folder to save in (default: a new one under runs/)"),
    "metrics": (WORDS, "more metrics to record each epoch"),
    "calibrate": (SWITCH, "fit a temperature, so that the probabilities are honest"),
    **JSON,
}
HARDWARE: Flags = {
    "mesh": ({"nargs": 2, "type": int}, "devices for members, and for each batch"),
    "memory": (
        {"type": _value},
        "data larger than this, as in 4GB, is streamed (default: a quarter)",
    ),
    "shard_weights": (SWITCH, "divide the weights over a batch's devices (default: if they must)"),
    "distributed": (SWITCH, "join the other hosts, as Slurm, Open MPI or a TPU pod names them"),
    "coordinator": ({"type": str}, "or name them yourself: the address and a free port of host 0"),
    "hosts": ({"type": int}, "how many processes there are"),
    "host": ({"type": int}, "which this one is, from 0"),
}
OWN_MODEL: Flags = {"model.name": ({"type": str}, "or --model: your own, as package.module:name")}


class Help(jsonargparse.DefaultHelpFormatter):
    """The help as written, without the parser's own notes on types."""

    _get_help_string = argparse.HelpFormatter._get_help_string  # type: ignore[assignment]
    _expand_help = argparse.HelpFormatter._expand_help  # type: ignore[assignment]


class Parser(jsonargparse.ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:  # type: ignore[override]
        flags = [flag for flag in self._option_string_actions if "-" not in flag[2:]]
        if stray := re.match(r"[Uu]nrecognized arguments: (--[^\s=]+)", message):
            raise unknown("option", stray[1], flags)
        raise InputError(f"{' '.join(message.split())}. See `{self.prog} --help`.")


def parse(command: str, words: list[str]) -> dict[str, Any]:
    """The options that the user set, by their names in Python. Flags overrule the config."""
    reads_run, uses_run = command in ("diagnose", "report"), command in ("predict", "evaluate")
    parser = Parser(
        prog=f"fitjax {command}",
        description=COMMANDS[command],
        usage=f"%(prog)s {'RUN' if reads_run else 'RUN DATA' if uses_run else 'DATA'} [options]",
        allow_abbrev=False,
        formatter_class=Help,
    )
    groups = _groups(command)
    if reads_run or uses_run:
        log = ", or a CSV log with loss and val_loss" * (command == "diagnose")
        parser.add_argument("run", help=f"a folder that a training command saved{log}")
        if uses_run:
            parser.add_argument("data", help="the rows to read")
    else:
        parser.add_argument(
            "data",
            nargs="?",
            help="a table, a folder of images, an .npz, sklearn:NAME, openml:NAME or tfds:NAME",
        )
        groups["output"] = {"config": ({"type": str}, "a YAML file of these options"), **OUTPUT}
        # A user's own model may have any fields.
        own = [found[1] for word in words if (found := re.match(r"--(model\.\w+)", word))]
        groups["model"] = dict.fromkeys(own, ({"type": _value}, "")) | MODEL
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for name, (kind, help) in flags.items():
            spellings = dict.fromkeys([name, name.replace("_", "-")])
            shown: Any = {} if name == "json" else {"metavar": name.rpartition(".")[2].upper()}
            names = [f"--{spelling}" for spelling in spellings]
            group.add_argument(*names, **kind, **shown, default=argparse.SUPPRESS, help=help)

    words = [re.sub(r"^--model(?==|$)", "--model.name", word) for word in words]
    # `--augment.zoom 0.2` is `--augment zoom=0.2`.
    words = (
        re.sub(r"(^|\0)--augment\.(\w+)[=\0]", r"\1--augment=\2=", "\0".join(words)).split("\0")
        if words
        else []
    )
    if nested := [word for word in words if word.startswith(("--grid.", "--space."))]:
        raise InputError(f"Write {nested[0]} as in `--grid l2=0,1e-3`.")
    options = dict(parser.parse_args(words).items())
    if reads_run:
        return options
    if options["data"] is None:
        del options["data"]
    for name in {"grid", "space"} & options.keys():
        options[name] = _grid(options[name])
    if "augment" in options:
        options["augment"] = _augment(options["augment"])
    if "values" in options:
        values = _value(f"[{','.join(options['values'])}]")
        options["values"] = values[0] if len(values) == 1 else values
    for name in {"model.hidden", "seeds"} & options.keys():
        text = ",".join(options[name])
        is_count = name == "seeds" and text.isdigit()
        options[name] = _value(text if is_count else f"[{text.strip('[]()')}]")
    if "config" in options:
        known = {"data": ({"type": str}, "")} | {
            k: v for g in groups.values() for k, v in g.items()
        }
        options = read_config(Path(options.pop("config")), known) | options
    if "data" not in options:
        raise InputError(f"Name the data, as in `fitjax {command} table.csv --target COLUMN`.")
    if command == "sweep" and "grid" not in options:
        raise InputError("A sweep needs values to try, as in `--grid l2=0,1e-3 dropout=0,0.5`.")
    # What a name imports is checked once it is imported.
    Recipe().replace(
        **with_imports({k: v for k, v in options.items() if is_setting(k)}, lambda _: print)
    )
    return options


def with_imports(options: dict[str, Any], load: Callable[[str], Any]) -> dict[str, Any]:
    """The options, with a function in place of each `package.module:name` in the recipe."""

    def loaded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: loaded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(loaded, value))
        return load(value) if isinstance(value, str) and ":" in value else value

    functions = options.keys() & {"optimizer", "schedule", "augment"}
    return options | {name: loaded(options[name]) for name in functions}


def read_config(path: Path, known: Flags) -> dict[str, Any]:
    try:
        config = _value(path.read_text("utf-8-sig"), str(path))
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot read the config {path}: {error}. Give a YAML file in UTF-8."
        ) from error
    if not isinstance(config, dict):
        raise InputError(f"{path} must map options to values, as in `l2: 1e-3`.")
    model = config.pop("model", {})
    fields = model if isinstance(model, dict) else {"name": model}
    config |= {f"model.{name}": value for name, value in fields.items()}
    options = {}
    for name, value in config.items():
        if name == "config" or not (name in known or str(name).startswith(("model.", "augment."))):
            raise InputError(f"In {path}: {unknown('option', name, known.keys() - {'config'})}")
        kind = known[name][0].get("type") if name in known else None
        if value is not None or kind is _value:  # else the key was left blank
            options[name] = str(value) if kind is str else _nulls(value)
    return options


def _groups(command: str) -> dict[str, Flags]:
    if command == "predict":
        return {"output": {"output": ({"type": str}, "a CSV file (default: stdout)"), **OWN_MODEL}}
    if command == "evaluate":
        return {"output": JSON | OWN_MODEL}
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
    kind = SWITCH if field.type is bool else WORDS if field.name == "augment" else {"type": _value}
    default = "" if field.default is None else f" (default: {field.default})"
    return kind, field.metadata["help"].replace("%", "%%") + default


def _augment(words: list[str]) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for word in words:
        if word.startswith("{") or word in ("none", "None", "true", "false"):
            given = _value(word)
            found |= given if isinstance(given, dict) else read_augment(given) or {}
            continue
        for name, _, value in (each.partition("=") for each in word.split(",")):
            found |= {"function": name} if ":" in name else {name: _value(value or "true")}
    return found or None


def _grid(words: list[str]) -> Any:
    if words[0].startswith(("{", "[")):
        return _value(" ".join(words))
    pairs = [word.partition("=") for word in words]
    return {name: _value(f"[{values}]") for name, _, values in pairs}
