"""Time each feature through each way in, on a small table and on a large one that is made up."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from processes import plain_copy, spread, timed

import fitjax as fj

READ = "import json, sys, time, psutil, pandas, {imports}; m = psutil.Process().memory_info().rss; t = time.time(); {code}; print(json.dumps([time.time() - t, m]))"  # noqa: E501
READERS = {
    "pandas.read_csv": READ.format(imports="os", code="pandas.read_csv(sys.argv[1])"),
    "fitjax, read and prepared": READ.format(
        imports="fitjax.api.posing as p",
        code="p.pose(None, sys.argv[1], None, None, validation=0.2, test=0.2)",
    ),
}


def clock(name, function, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        found = function()
    print(f"| {name} | {(time.perf_counter() - start) / calls:.3g} |", flush=True)
    return found


def reading(table, folder):
    for rows in (100_000, 1_000_000):
        from pyarrow import Table, csv

        rng, path = np.random.default_rng(0), folder / "large.csv"
        frame = pd.DataFrame(rng.normal(size=(rows, 49)).round(5)).add_prefix("x")
        csv.write_csv(Table.from_pandas(frame.assign(label=rng.integers(2, size=rows))), path)
        runs = [[timed("-c", code, path) for code in READERS.values()] for _ in range(3)]
        for name, own in zip(READERS, zip(*runs, strict=True), strict=True):
            memory = max(run.peak - run.printed[1] for run in own) / (rows * 50 * 4)
            seconds = spread([run.printed[0] for run in own])
            print(f"| {name}, {rows:,} x 50, in {memory:.1f} times its float32 size | {seconds} |")
    fj.fit(None, frame[:1000], np.arange(1000) % 2, epochs=1, out=folder / "wide")
    run = timed("-m", "fitjax", "predict", folder / "wide", path, "--output", folder / "out.csv")
    print(f"| `fitjax predict` on that file, in {run.peak / 1e9:.2f} GB | {run.seconds:.1f} |")


def python(table, folder):
    from flax import nnx

    x = np.loadtxt(table, delimiter=",")[:, :-1]
    run = clock("`fit`, first call", lambda: fj.fit(None, table))
    clock("`fit`, again", lambda: fj.fit(None, table, seed=1))

    def own(rngs):
        return nnx.Sequential(
            nnx.Linear(x.shape[1], 64, rngs=rngs), nnx.relu, nnx.Linear(64, 1, rngs=rngs)
        )

    clock("`fit` of an NNX model, first call", lambda: fj.fit(own, table))
    clock("`fit` of it, again", lambda: fj.fit(own, table, seed=1))
    clock("The verdict", lambda: run.diagnosis)
    clock("The report", lambda: run.report(folder / "report.html"))
    clock("`save`", lambda: run.save(folder / "run"))
    clock("`load`", lambda: fj.load(folder / "run"))
    clock("`export`", lambda: run.export(folder / "export"))
    clock("`predict`, first call", lambda: run.predict(x[:1]))
    clock("`predict`, one row", lambda: run.predict(x[:1]), 1000)
    clock("`predict`, a million rows", lambda: run.predict(np.resize(x, (10**6, x.shape[1]))))
    for study in ("cross_validate", "curve", "tune", "compare"):
        clock(f"`{study}`, first call", lambda study=study: getattr(fj, study)(None, table).results)


def commands(table, folder):
    """In turn, and so with the compilation cache that the first `fit` leaves."""
    for line in (
        "--help",
        "fit TABLE --l2 -1",
        "fit TABLE --out RUN",
        "fit TABLE --seed 1 --out RUN-2",
        "fit TABLE --out RUN",
        "predict RUN TABLE",
        "report RUN",
        "diagnose RUN",
    ):
        words = [w.replace("TABLE", str(table)).replace("RUN", f"{folder}/r") for w in line.split()]
        run = timed("-c", "import fitjax.cli; fitjax.cli.main()", *words, caches=folder)
        print(f"| `fitjax {line}` | {run.seconds:.2f} |")


def estimators(table, folder):
    ways = ["fitjax defaults", "fitjax same", "sklearn defaults", "sklearn-2 defaults"]
    turns = [[timed(__file__, "search", table, *w.split()).printed for w in ways] for _ in range(2)]
    for way, (seconds, accuracy) in zip(ways, np.transpose(turns, (1, 2, 0)), strict=True):
        print(f"| `GridSearchCV`: {way}, accuracy {accuracy[0]:.3f} | {spread(seconds)} |")


def search(table, tool, work):
    """Twelve strengths by five folds, and the refit. `same` does `MLPClassifier`'s work."""
    from sklearn.model_selection import GridSearchCV
    from sklearn.neural_network import MLPClassifier

    rows, strengths = np.loadtxt(table, delimiter=","), np.geomspace(1e-5, 0.1, 12)
    x, y = (rows[:, :-1] - rows[:, :-1].mean(axis=0)) / rows[:, :-1].std(axis=0), rows[:, -1]
    estimator, grid = MLPClassifier(), {"alpha": 400 * strengths}
    if tool == "fitjax":
        same = {"model": fj.MLP((100,)), "epochs": 200, "batch_size": 200, "validation": None}
        estimator, grid = fj.sklearn.Classifier(**same if work == "same" else {}), {"l2": strengths}
    start = time.perf_counter()
    found = GridSearchCV(estimator, grid, n_jobs=2 if tool.endswith("2") else None).fit(x, y)
    print(json.dumps([time.perf_counter() - start, found.best_score_]))


def main():
    parts = {part.__name__: part for part in (reading, commands, estimators, python)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="openml:37", help="Pima's table, or a local copy of it")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    print("| What | Seconds |\n|---|--:|")
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](plain_copy(args.data, folder), Path(folder))


if __name__ == "__main__":
    search(*sys.argv[2:]) if sys.argv[1:2] == ["search"] else main()
