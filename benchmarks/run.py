"""Time fitjax beside its peers, and plain JAX as the limit, and print Markdown.

Whole processes start cold, imports and compiling included, and the tools take turns so that a
drift in the machine's speed falls on all alike. A step is that of one network once compiled; tools
that train one at a time get every core for it. `first call` is what compiling adds.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from jobs import JOBS
from processes import HERE, plain_copy, spread, timed

SOURCES = {"pima": "openml:37", "imdb": "tfds:imdb_reviews", "fashion": "tfds:fashion_mnist"}


def file_for(job, sources, folder):
    if job.data == "pets":
        return sources["pets"]
    if isinstance(job.data, str):
        return plain_copy(sources[job.data], folder)
    x = np.random.default_rng(0).integers(256, size=job.data, dtype=np.uint8)
    y, held = np.arange(len(x)) % 10, slice(job.batch_size)
    np.savez(path := Path(folder, "random.npz"), x_train=x, y_train=y, x_val=x[held], y_val=y[held])
    return path


def measure(args, name, job, file):
    tools = [tool for tool in ("fitjax", *job.peers) if tool in (args.tools or [tool])]

    def run(tool, mode, **options):
        return timed(HERE / "one.py", args.device, name, tool, file, mode, **options)

    def warm(tool):
        with tempfile.TemporaryDirectory() as caches:
            return [run(tool, "whole", caches=caches) for _ in range(2)][1]

    whole = {tool: [] for tool in tools if job.is_whole}
    for tool in [*whole] * args.runs:
        whole[tool].append(warm(tool) if args.warm else run(tool, "whole"))
    steady = {
        tool: run(tool, "steady").printed for tool in tools if job.steady_epochs and not args.warm
    }
    seconds = {tool: statistics.median(r.seconds for r in runs) for tool, runs in whole.items()}
    steps = {tool: found["step"] for tool, found in steady.items()}

    def ratio(times, tool):
        peers = [time for peer, time in times.items() if peer not in ("fitjax", "jax")]
        return f"{min(peers) / times[tool]:.2f}x" if peers and tool in ("fitjax", "jax") else ""

    for tool in tools:
        cells = [""] * 7
        if runs := whole.get(tool):
            accuracy = statistics.median(r.printed["accuracy"] for r in runs)
            peak = f"{statistics.median(r.peak for r in runs) / 1e9:.2f}"
            cells[:4] = (
                spread([r.seconds for r in runs]),
                ratio(seconds, tool),
                peak,
                f"{accuracy:.3f}".replace("nan", ""),
            )
        if found := steady.get(tool):
            cells[4:] = f"{found['first']:.1f}", spread(found["steps"], 1e-6), ratio(steps, tool)
        print(f"| {name} | {tool} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=JOBS, default="cpu")
    parser.add_argument("--jobs", nargs="+", help="default: all, but `pets` only if it has data")
    parser.add_argument("--tools", nargs="+", help="default: fitjax and each job's peers")
    parser.add_argument(
        "--data", nargs="+", default=[], help="local copies: pima=FILE pets=FOLDER ..."
    )
    parser.add_argument("--runs", type=int, default=3, help="of each whole process")
    parser.add_argument(
        "--warm", action="store_true", help="time whole processes with their caches full"
    )
    args = parser.parse_args()
    sources, jobs = SOURCES | dict(pair.split("=", 1) for pair in args.data), JOBS[args.device]

    print(
        "| Job | Tool | Whole, s | Ratio | Peak, GB | Accuracy | First call, s | Step, us | Ratio |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in args.jobs or [name for name in jobs if name != "pets" or name in sources]:
        with tempfile.TemporaryDirectory() as folder:
            measure(args, name, jobs[name], file_for(jobs[name], sources, folder))


if __name__ == "__main__":
    main()
