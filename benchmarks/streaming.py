"""Peak memory, time and the result of a fit on memory-mapped images, streamed and resident.

Each fit runs in a process of its own, on random pixels in a temporary file.
"""

import argparse
import json
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import timed

import fitjax as fj

IMAGE, ALLOWED = (64, 64, 3), 400e6


def train(path, memory):
    x = np.memmap(path, np.uint8, "r").reshape(-1, *IMAGE)
    settings = {"epochs": 2, "memory": float(memory), "augment": "flip"}
    run = fj.fit(fj.MLP((16,)), x, np.arange(len(x)) % 2, **settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps([peak, run.history.train_loss.iloc[-1]]))


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Data, GB | Way | Peak memory, GB | Seconds | Training loss |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder, "pixels"), np.random.default_rng(0)
        for times in (2, 10):
            with path.open("ab") as file:
                while file.tell() < times * ALLOWED:
                    file.write(rng.bytes(1000 * np.prod(IMAGE)))
            for way, memory in (("streamed", ALLOWED), ("resident", 1e12)):
                seconds, (peak, loss), _ = timed(__file__, path, memory)
                cells = f"{way} | {peak / 1e9:.2f} | {seconds:.1f} | {loss:.6f}"
                print(f"| {path.stat().st_size / 1e9:.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    train(*sys.argv[1:]) if len(sys.argv) == 3 else main()
