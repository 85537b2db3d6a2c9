"""Timing whole processes."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import fitjax as fj

HERE = Path(__file__).parent


class Timed(NamedTuple):
    seconds: float
    printed: Any  # as JSON, on the last line
    peak: float  # bytes, of the process and its children together


def timed(*words, caches=None):
    """Run Python. It starts cold, unless an earlier run has filled the folder `caches`."""
    with tempfile.TemporaryDirectory() as fresh, tempfile.TemporaryFile("w+") as output:
        folders = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"), str(caches or fresh))
        if caches:
            folders |= {
                "JAX_COMPILATION_CACHE_DIR": str(caches),
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
        start, peak = time.perf_counter(), 0
        command = [sys.executable, *map(str, words)]
        process = psutil.Popen(
            command, env=os.environ | folders, stdout=output, stderr=subprocess.STDOUT
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        lines = output.read().splitlines()
    if process.returncode:
        sys.exit("\n".join([f"{words} failed:", *lines[-30:]]))
    printed = [line for line in lines if line.startswith(("{", "[")) and line.endswith(("}", "]"))]
    return Timed(seconds, json.loads(printed[-1]) if printed else None, peak)


def spread(values, unit=1.0):
    """The median and the range."""
    low, middle, high = (float(f"{f(values) / unit:.3g}") for f in (min, statistics.median, max))
    return f"{middle:,g}" + f" ({low:,g} to {high:,g})" * (low < high)


def plain_copy(source, folder):
    """A file that every tool can read."""
    data = fj.load_data(source)
    labels = data.labels.factorize(sort=True)[0]
    if data.schema.kind == "table":
        np.savetxt(
            path := Path(folder, "table.csv"), np.column_stack([data.inputs, labels]), "%g", ","
        )
    elif data.schema.kind == "text":
        table = data.inputs.set_axis(["text"], axis=1).assign(
            label=labels, split=data.roles["split"]
        )
        table.to_parquet(path := Path(folder, "texts.parquet"))
    else:
        x, is_held = np.asarray(data.inputs), data.roles["split"] == "test"
        np.savez(
            path := Path(folder, "images.npz"),
            x_train=x[~is_held],
            y_train=labels[~is_held],
            x_val=x[is_held],
            y_val=labels[is_held],
        )
    return path
