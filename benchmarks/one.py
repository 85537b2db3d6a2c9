"""One tool on one job, in a process of its own. Usage: one.py DEVICE JOB TOOL FILE whole|steady

A tool's `fits(job, file)` returns how many steps one epoch takes over all its networks, and a
function that trains them for some epochs and returns the best strength's held-out accuracy.
"""

import importlib
import json
import statistics
import sys
import time

from jobs import JOBS


def steady(train, steps, epochs):
    """A short run's time is taken from a long one's, which leaves out all set-up."""

    def timed(count):
        start = time.perf_counter()
        train(count)
        return time.perf_counter() - start

    cold, each = timed(1), []
    while len(each) < 3:
        short, long = timed(1), timed(1 + epochs)
        if each or long > 1.5 * short:
            each.append((long - short) / epochs / steps)
        else:  # the set-up's noise would drown the steps
            epochs *= 4
    return {"first": cold - short, "step": statistics.median(each), "steps": each}


if __name__ == "__main__":
    device, name, tool, file, mode = sys.argv[1:]
    job, module = JOBS[device][name], importlib.import_module(f"tools.with_{tool.split('-')[0]}")
    if mode == "steady" and not getattr(module, "TRAINS_TOGETHER", False):
        job = job._replace(strengths=job.strengths[:1])
    steps, train = module.fits(job, file, tool, mode == "steady")
    print(
        json.dumps(
            steady(train, steps, job.steady_epochs)
            if mode == "steady"
            else {"accuracy": train(job.epochs)}
        )
    )
