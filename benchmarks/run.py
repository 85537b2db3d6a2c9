"""Time fitjax beside scikit-learn and Keras on the Pima diabetes table, and print Markdown.

Each tool cross-validates an 8-12-8-1 network (Adam, batch 10, 150 epochs, 10 folds) for one L2
strength and for twelve. Times are whole processes from cold, imports and compiling included.
The tools take turns, so that a drift in the machine's speed falls on all alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fitjax as fj

JOBS = {
    "10 fits": [0],
    "120 fits": [0, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
}
TOOLS = ("fitjax", "command", "sklearn", "keras")
PEERS = {"sklearn", "keras"}


def run_once(tool, table, strengths):
    """The seconds taken, and the best mean accuracy reached."""
    with tempfile.TemporaryDirectory() as out:
        if tool == "command":  # also trains the winner, saves it, and draws the curves
            words = ["-m", "fitjax", "sweep", table, "--out", out, "--json"]
            words += ["--grid", f"l2={','.join(map(str, strengths))}", "--model.hidden", "12,8"]
            words += ["--cv", 10, "--epochs", 150, "--batch_size", 10, "--patience", "none"]
        else:
            words = [Path(__file__).parent / "pima" / f"with_{tool}.py", table, *strengths]
        cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        start = time.perf_counter()
        process = subprocess.run([sys.executable, *map(str, words)], env=cold, capture_output=True)
        seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{tool} failed:\n{process.stderr.decode()}")
    printed = json.loads(process.stdout)
    if tool == "command":
        return seconds, max(row["accuracy"] for row in printed["summary"])
    return seconds, max(printed["accuracy"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="openml:37", help="Pima's table, or a local copy of it")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    data = fj.load_data(args.data)
    print("| Job | Tool | Seconds: median (range) | Accuracy | Against the fastest peer |")
    print("|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "pima.csv")
        labels = data.labels == data.task.classes[1]
        np.savetxt(table, np.column_stack([data.inputs, labels]), "%g", ",")
        for job in args.jobs:
            turns = [[run_once(t, table, JOBS[job]) for t in args.tools] for _ in range(args.runs)]
            runs = dict(zip(args.tools, np.swapaxes(turns, 0, 1), strict=True))
            medians = {tool: statistics.median(rows[:, 0]) for tool, rows in runs.items()}
            fastest = min((medians[peer] for peer in PEERS & runs.keys()), default=np.nan)
            for tool, rows in runs.items():
                seconds = f"{medians[tool]:.1f} ({rows[:, 0].min():.1f} to {rows[:, 0].max():.1f})"
                cells = f"{seconds} | {rows[:, 1].mean():.3f} | {fastest / medians[tool]:.1f}x"
                print(f"| {job} | {tool} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
