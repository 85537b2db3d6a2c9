"""What saving adds to a fit, for a tiny model and a large one, once compiled and imported.

The clock stops when the last checkpoint is on disk. The verdict and the report come after that.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import fitjax as fj

# name: hidden widths, rows, features, batch size, epochs
JOBS = {"tiny": ((12, 8), 768, 8, 10, 150), "large": ((2048, 2048), 5000, 784, 128, 28)}


def main():
    print("| Model | Weights | Seconds unsaved | Saved |\n|---|--:|--:|--:|")
    for name, (hidden, rows, features, batch_size, epochs) in JOBS.items():
        data = np.random.default_rng(0).normal(size=(rows, features)), np.arange(rows) % 2
        settings = {"batch_size": batch_size, "patience": None}
        with tempfile.TemporaryDirectory() as folder:
            fj.fit(fj.MLP(hidden), *data, epochs=1, out=Path(folder, "warm"), **settings)
            start = time.time()
            run = fj.fit(fj.MLP(hidden), *data, epochs=epochs, **settings)
            unsaved, start = time.time() - start, time.time()
            out = fj.fit(
                fj.MLP(hidden), *data, epochs=epochs, out=Path(folder, "run"), **settings
            ).path
            saved = (out / "checkpoints" / str(epochs)).stat().st_ctime - start
        print(f"| {name} | {run.results['model']['weights']:,} | {unsaved:.2f} | {saved:.2f} |")


if __name__ == "__main__":
    main()
