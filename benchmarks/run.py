"""Time fitjax beside scikit-learn and Keras on the Pima diabetes table, and print Markdown.

Each tool cross-validates an 8-12-8-1 network (Adam, batch 10, 150 epochs, 10 folds) for one L2
strength and for twelve. Times are whole processes from cold, imports and compiling included.
The tools take turns, so that a drift in the machine's speed falls on all alike.
"""

import argparse
import tempfile

from processes import HERE, pima_table, print_rows, timed

JOBS = {
    "10 fits": [0],
    "120 fits": [0, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
}
TOOLS = ("fitjax", "command", "sklearn", "keras")
PEERS = {"sklearn", "keras"}


def run_once(tool, table, strengths):
    """The seconds taken, and the best mean accuracy reached."""
    with tempfile.TemporaryDirectory() as out:
        if tool == "command":  # also trains the winner, saves it, and writes the verdict and report
            words = ["-m", "fitjax", "sweep", table, "--out", out, "--json"]
            words += ["--grid", f"l2={','.join(map(str, strengths))}", "--model.hidden", "12,8"]
            words += ["--cv", 10, "--epochs", 150, "--batch_size", 10, "--patience", "none"]
        else:
            words = [HERE / "pima" / f"with_{tool}.py", table, *strengths]
        seconds, printed = timed(*words)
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

    print("| Job | Tool | Seconds: median (range) | Accuracy | Against the fastest peer |")
    print("|---|---|--:|--:|--:|")
    with pima_table(args.data) as table:
        for job in args.jobs:
            turns = [[run_once(t, table, JOBS[job]) for t in args.tools] for _ in range(args.runs)]
            print_rows(job, args.tools, turns, PEERS)


if __name__ == "__main__":
    main()
