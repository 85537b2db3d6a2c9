"""Timing whole processes from cold, on the Pima diabetes table."""

import contextlib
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

HERE = Path(__file__).parent


def timed(*words):
    """The seconds that Python takes with these arguments, and the JSON that it prints."""
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    start = time.perf_counter()
    process = subprocess.run([sys.executable, *map(str, words)], env=cold, capture_output=True)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{words} failed:\n{process.stderr.decode()}")
    return seconds, json.loads(process.stdout)


@contextlib.contextmanager
def pima_table(source):
    """A copy that every tool can read: numbers, with the label last."""
    data = fj.load_data(source)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "pima.csv")
        labels = data.labels == data.task.classes[1]
        np.savetxt(table, np.column_stack([data.inputs, labels]), "%g", ",")
        yield table


def print_rows(job, tools, turns, peers):
    """`turns` holds, for each turn and tool, the seconds and the score."""
    runs = dict(zip(tools, np.swapaxes(turns, 0, 1), strict=True))
    medians = {tool: statistics.median(rows[:, 0]) for tool, rows in runs.items()}
    fastest = min((medians[peer] for peer in peers & runs.keys()), default=np.nan)
    for tool, rows in runs.items():
        seconds = f"{medians[tool]:.1f} ({rows[:, 0].min():.1f} to {rows[:, 0].max():.1f})"
        cells = f"{seconds} | {rows[:, 1].mean():.3f} | {fastest / medians[tool]:.1f}x"
        print(f"| {job} | {tool} | {cells} |", flush=True)
