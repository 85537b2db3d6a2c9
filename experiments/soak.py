"""Kill runs at random moments, run them again, and check that they end as unbroken ones do.

A fit saves so often that many kills fall within a save. A study gets SIGTERM, on which it saves,
and SIGKILL soon after. Of two hosts on this machine's loopback, one is killed. Weights, histories
and scores must all be equal bit for bit.
"""

import argparse
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax

import fitjax as fj

RECIPE = "sklearn:digits --dropout 0.2 --model.batch_norm --patience 500"
# name: the command, and how many hosts run it
JOBS = {
    "fit": (f"fit {RECIPE} --epochs 60 --checkpoint_every 3", 1),
    "sweep": (f"sweep {RECIPE} --epochs 60 --cv 3 --grid l2=0,0.01", 1),
    "two hosts": (f"fit {RECIPE} --epochs 40 --batch_size 256 --checkpoint_every 2", 2),
}


def start(job, out):
    """Returns once training is planned, or the run is found to be finished."""
    command, hosts = JOBS[job]
    with socket.create_server(("127.0.0.1", 0)) as server:
        joining = f"--coordinator 127.0.0.1:{server.getsockname()[1]} --hosts {hosts} --host"
    words = [sys.executable, "-m", "fitjax", *command.split(), "--out", out]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(words + f"{joining} {host}".split() * (hosts > 1), **options)
        for host in range(hosts)
    ]
    any(line.startswith("Plan:") for line in processes[0].stderr)
    return processes


def finish(processes):
    """Whether all ended well. None may hang, or end in a traceback."""
    for process in processes:
        errors = process.communicate(timeout=300)[1]
        # A host that loses another within a save is ended by JAX, and Orbax logs its own failure.
        if "Traceback" in errors and "stopped sending heartbeats" not in errors:
            sys.exit(errors)
    return not any(process.returncode for process in processes)


def contents(out):
    run = fj.load(out)
    tables = sorted(Path(out).rglob("*.csv"))
    return [leaf.tobytes() for leaf in jax.tree.leaves((run.params, run.state))], [
        *map(Path.read_bytes, tables)
    ]


def soak(job, kills, rng, folder):
    processes, started = start(job, folder / "unbroken"), time.monotonic()
    if not finish(processes):
        sys.exit(f"The unbroken {job} failed.")
    seconds, expected, killed = time.monotonic() - started, contents(folder / "unbroken"), 0
    runs = 0
    while killed < kills:
        runs += 1
        while processes := start(job, folder / str(runs)):
            victim = rng.choice(processes)
            if killed < kills:
                time.sleep(rng.uniform(0, seconds / 2))
                if job == "sweep":
                    victim.send_signal(signal.SIGTERM)
                    time.sleep(rng.uniform(0, 0.5))
                victim.kill()
            if finish(processes):
                break
            if (killed := killed + 1) > kills:
                sys.exit(f"The {job} failed by itself.")
        if contents(folder / str(runs)) != expected:
            sys.exit(f"Run {runs} of the {job} differs from the unbroken one.")
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", nargs=3, type=int, default=[28, 14, 8], help="for each job")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    for job, kills in zip(JOBS, args.kills, strict=True):
        if kills:
            with tempfile.TemporaryDirectory() as folder:
                runs = soak(job, kills, rng, Path(folder))
            print(f"{job}: {kills} kills in {runs} runs, all equal to the unbroken one", flush=True)


if __name__ == "__main__":
    main()
