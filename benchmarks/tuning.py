"""Time `fitjax.tune` beside Optuna driving scikit-learn: 64 trials over 5 folds of Pima.

Both search the rate and L2, and both prune. Times are whole processes from cold.
"""

import argparse

from processes import HERE, pima_table, print_rows, timed
from tune.jobs import JOBS

TOOLS = ("fitjax", "sklearn")


def run_once(tool, table, job, seed):
    seconds, printed = timed(HERE / "tune" / f"with_{tool}.py", table, job, seed)
    return seconds, printed["loss"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="openml:37", help="Pima's table, or a local copy of it")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    print("| Job | Tool | Seconds: median (range) | Best loss | Against scikit-learn |")
    print("|---|---|--:|--:|--:|")
    with pima_table(args.data) as table:
        for job in args.jobs:
            turns = [[run_once(t, table, job, seed) for t in TOOLS] for seed in range(args.runs)]
            print_rows(job, TOOLS, turns, {"sklearn"})


if __name__ == "__main__":
    main()
