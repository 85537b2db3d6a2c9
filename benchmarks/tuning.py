"""Time `fitjax.tune` beside Optuna driving scikit-learn: 64 trials over 5 folds of Pima.

Both search the rate and L2, and both prune. Times are whole processes from cold.
"""

import argparse
import tempfile

import numpy as np
from processes import HERE, plain_copy, spread, timed
from tune.jobs import JOBS

TOOLS = ("fitjax", "sklearn")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="openml:37", help="Pima's table, or a local copy of it")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    print("| Job | Tool | Seconds: median (range) | Best loss | Against scikit-learn |")
    print("|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        table, scripts = plain_copy(args.data, folder), [HERE / f"tune/with_{t}.py" for t in TOOLS]
        for job in args.jobs:
            turns = [[timed(one, table, job, seed) for one in scripts] for seed in range(args.runs)]
            seconds = np.array([[run.seconds for run in turn] for turn in turns]).T
            for tool, own, runs in zip(TOOLS, seconds, zip(*turns, strict=True), strict=True):
                loss, ratio = (
                    np.mean([r.printed["loss"] for r in runs]),
                    np.median(seconds[1]) / np.median(own),
                )
                print(f"| {job} | {tool} | {spread(own)} | {loss:.3f} | {ratio:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
