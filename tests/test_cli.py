import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fitjax as fj
from fitjax import cli
from fitjax.api.call import Call
from fitjax.cli.options import parse

CONFIGS = sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))


@pytest.fixture
def fitjax(capsys, tmp_path, monkeypatch):
    """The command in this process, in an empty folder: (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fitjax.cli.commands._use_compilation_cache", lambda: None)
    return lambda line: (cli.main(line.split()), *capsys.readouterr())


def write_table(path, binary):
    x, y = binary
    frame = (
        pd.DataFrame(x).add_prefix("x").assign(id=range(len(y)), sick=np.where(y, "[red]yes", "no"))
    )
    frame.to_csv(path, index=False)
    return frame


@pytest.mark.slow
def test_compare_then_predict_and_evaluate_in_real_processes(python, tmp_path, binary):
    frame = write_table(tmp_path / "my table.csv", binary)

    def fitjax(*words):
        process = python("-m", "fitjax", *words, cwd=tmp_path)
        assert process.returncode == 0, process.stderr
        return process

    flags = "--model linear --epochs 20 --learning-rate 5e-2 --cv 3 --json"
    process = fitjax("compare", "my table.csv", *flags.split())
    (out,) = (tmp_path / "runs").iterdir()
    assert process.stdout == (out / "results.json").read_text()
    results = json.loads(process.stdout)
    assert (results["task"], results["rows"], results["features"]) == (
        "binary",
        160,
        list(frame)[:5],
    )
    assert results["diagnosis"]["subject"] == "plain"
    assert results["diagnosis"]["winner"]["subject"] == results["best"]["remedy"]
    assert results["shipped"]["networks"] == 10
    assert results["validation"]["accuracy"] > 0.7 < results["test"]["accuracy"]
    for words in (
        "Left out as id-like: id",
        "[red]yes",
        "Skipped dropout",
        "Winner:",
        "'my table.csv'",
    ):
        assert words in process.stderr
    assert "\x1b" not in process.stderr  # no progress bar off a terminal

    predicted = pd.read_csv(io.StringIO(fitjax("predict", out, "my table.csv").stdout))
    assert list(predicted) == ["prediction", "probability_[red]yes", "probability_no"]
    scores = json.loads(fitjax("evaluate", out, "my table.csv", "--json").stdout)
    assert scores["accuracy"] == (predicted.prediction == frame.sick).mean()


def test_importing_starts_no_back_end_and_help_imports_no_jax(python):
    script = """
import contextlib, sys
from fitjax.cli import main
with contextlib.suppress(SystemExit):
    main(["compare", "--help"])
assert main(["fit", "x.csv", "--dropout", "2"]) == 2
assert not {"jax", "numpy", "pandas"} & sys.modules.keys()

import jax, flax.linen, optax, fitjax as fj
options = dict(jax.config.values)
[getattr(fj, name) for name in fj.__all__ if name != "load"]
assert options.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 2)  # raises once a back end has started
fj.cross_validate(fj.Linear(), [[0.0], [1.0]] * 9, [0, 1] * 9, epochs=1).summary()
heavy = {"jinja2", "matplotlib", "optuna", "orbax.checkpoint", "sklearn"}
assert not heavy & sys.modules.keys()
"""
    process = python("-c", script)
    assert process.returncode == 0, process.stderr
    assert "--weight_decay" in process.stdout


def test_fit_with_an_own_model_and_optimizer(fitjax, tmp_path, binary):
    frame = write_table("t.csv", binary)
    Path("my_models.py").write_text("import flax.linen as nn\nnet = nn.Dense(1)\n")
    status, out, _ = fitjax(
        "fit t.csv --model my_models:net --optimizer optax:lion --out a --epochs 9"
    )
    assert (status, "Completed 9 epochs" in out, "--model my_models:net" in out) == (0, True, True)
    assert fitjax("predict a t.csv")[0] == 2
    assert fitjax("predict a t.csv --model my_models:net --output t.csv")[0] == 2
    assert fitjax("predict a t.csv --model my_models:net --output p.csv") == (0, "", "")
    assert len(pd.read_csv("p.csv")) == len(frame) == len(pd.read_csv("t.csv").sick)


@pytest.mark.slow
def test_sweep_and_cv_print_tables_and_a_diverged_fit_fails(fitjax):
    status, out, _ = fitjax(
        "sweep sklearn:iris --model linear --grid l2=0,1e-1 patience=none,3 --epochs 5"
    )
    assert (status, "l2=0.1 patience=3" in out, "patience=None" in out, "Best: l2=0 " in out) == (
        0,
        True,
        True,
        True,
    )
    status, out, _ = fitjax("cv sklearn:diabetes --model linear --epochs 5")
    assert (status, "regression" in out, "rmse" in out) == (0, True, True)
    for command in ("fit", "cv"):
        line = f"{command} sklearn:diabetes --model linear --optimizer sgd --learning_rate 1e9"
        status, out, err = fitjax(line)
        assert (status, "learning_rate" in out + err) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare missing.csv", "no file 'missing.csv'"),
        ("compare sklearn:iris --target nope", "no column 'nope'"),
        ("compare sklearn:iris --dropuot 0.5", "Did you mean '--dropout'"),
        ("compare sklearn:iris --dropout 1.5", "`dropout` must be"),
        ("compare sklearn:iris --l2 strong", "`l2` must be"),
        ("compare sklearn:iris --cv many", "cv"),
        ("compare sklearn:iris --model vit", "no model 'vit'"),
        ("compare sklearn:iris --model cnn", "reads images"),
        ("fit sklearn:iris --augment rotation=30", "share of a turn"),
        ("compare sklearn:iris --model nowhere:net", "Cannot import"),
        ("compare sklearn:iris --config missing.yaml", "Cannot read the config"),
        ("compare", "Name the data"),
        ("sweep sklearn:iris", "--grid"),
        ("train sklearn:iris", "no command 'train'"),
        ("diagnose nowhere", "no file"),
        ("report .", "not a finished run"),
        ("predict nowhere sklearn:iris", "not a saved run"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(fitjax, tmp_path, line, message):
    status, out, err = fitjax(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_flags_overrule_a_config(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text(
        "data: a.csv\nl2: 1e-3\nl1: {Dense_0/*: 1e-2}\nmodel: {hidden: [4]}\npatience: 3",
        "utf-8-sig",
    )
    options = parse(
        "fit",
        [
            "b.csv",
            "--config",
            str(config),
            "--patience",
            "None",
            "--model.hidden",
            "8,2",
            "--proximal",
        ],
    )
    assert options == {
        "data": "b.csv",
        "l2": 1e-3,
        "l1": {"Dense_0/*": 0.01},
        "model.hidden": [8, 2],
        "patience": None,
        "proximal": True,
    }
    for text in ("augment: {flip: 1, zoom: 0.3}", "augment.flip: 1\naugment.zoom: 0.3"):
        config.write_text(f"{text}\nextra.a: 1\nextra.b: 1\ndata: a.csv")
        for flags, augment in [
            ("--augment.zoom 0.1 --extra.a=5", {"flip": 1, "zoom": 0.1}),
            ("--augment zoom=0.1 --extra a=5", {"zoom": 0.1}),
        ]:
            options = parse("fit", [*flags.split(), "--config", str(config)])
            del options["data"]
            assert fj.Recipe().replace(**options) == fj.Recipe(
                augment=augment, extra={"a": 5, "b": 1}
            )
    for text, message in [
        ("dropuot: 1", "Did you mean"),
        ("l2: [", "not valid YAML"),
        ("l2: &a [*a, *a]", "expands|valid"),
    ]:
        config.write_text(text)
        with pytest.raises(fj.InputError, match=message):
            parse("fit", ["b.csv", "--config", str(config)])


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
def test_every_shipped_config_is_accepted_up_to_training(fitjax, config, monkeypatch):
    class Accepted(Exception):
        pass

    def stop(*_):
        raise Accepted

    monkeypatch.setattr("fitjax.engine.loop.train", stop)
    # A set that would be downloaded is replaced by images of its size.
    np.savez("images.npz", x=np.zeros((10, 180, 180, 3), np.uint8), y=np.arange(10) % 2)
    data = "images.npz" * ("data: tfds:" in config.read_text())
    with pytest.raises(Accepted):
        fitjax(f"{config.name.split('_')[0]} {data} --config {config}")


@pytest.mark.slow
def test_each_study_ends_with_a_verdict_whose_command_can_be_pasted(fitjax, binary):
    write_table("t.csv", binary)
    for line in (
        "ablate t.csv --l1 0.01 --l2 0.01 --ingredients l1 l2",
        "curve t.csv --over l2 --values 0,0.1 1 --resamples 2",
        "tune t.csv --trials 5 --space l2=1e-4..1 l1=0,0.1 --calibrate",
    ):
        short = "--model linear --learning_rate 0.02 --schedule constant --epochs 4 --cv 2"
        status, out, _ = fitjax(f"{line} {short} --out {line[:4]}")
        assert (status, "still_improving" in out) == (0, True)
        advice = out.splitlines()[-1]
        assert fitjax(f"diagnose {line[:4]}")[1].splitlines()[-1] == advice
        _, command, *words = shlex.split(advice)
        assert parse(command, words)["epochs"] == 12
    assert fitjax("report tune --figures figures --format svg")[0] == 0
    assert Path("figures/search.svg").exists()
    status, out, _ = fitjax("diagnose tune/model/history.csv --json")
    assert (status, out) == (2, "")  # ten networks' histories


def test_a_printed_call_parses_back_to_its_options():
    for command, options in {
        "fit": {
            "drop": ["a b", "-c"],
            "target": "it's",
            "l2": {"Dense_0/*": 1e-5},
            "patience": None,
        },
        "cv": {
            "model.hidden": [8, 4],
            "seeds": [3],
            "class_weight": [1, 2],
            "proximal": True,
            "l1": 1,
        },
        "sweep": {"grid": {"model.hidden": [[8], [4, 4]], "patience": [None, 3]}, "mesh": [1, 1]},
        "curve": {
            "over": "capacity",
            "values": [[2], [4, 4]],
            "baseline": -0.5,
            "model.name": "a:b",
        },
        "tune": {"space": {"l2": ["1e-6..1"], "optimizer": ["adam", "sgd"]}, "shuffle": False},
    }.items():
        _, _, *words = shlex.split(str(Call(command, options, "my table.csv", in_shell=True)))
        assert parse(command, words) == {"data": "my table.csv", **options}


def test_usual_spellings_of_options(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text("keep:\nmodel:\nout: 2024\nmax_norm: none\ntest: null\ntarget: none")
    line = (
        f"a.csv --config {config} --drop a --drop b --grid l2=0,.1 --grid patience=none --seeds 0,1"
    )
    assert parse("sweep", [*line.split(), "--model.width", "4", "--validation=none"]) == {
        "data": "a.csv", "out": "2024", "max_norm": None, "test": None, "target": "none",
        "drop": ["a", "b"], "grid": {"l2": [0, 0.1], "patience": [None]}, "seeds": [0, 1],
        "model.width": 4, "validation": None,
    }  # fmt: skip
