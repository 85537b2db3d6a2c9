"""Time fitjax beside Keras on the IMDB reviews, from raw text, as whole processes from cold.

Each trains 10000-16-16-1 with RMSprop, at batch 512, for 20 epochs on 15,000 reviews, measures
10,000 more after each epoch, and scores the best epoch's weights on the 25,000 test reviews.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from processes import HERE, timed

import fitjax as fj

TOOLS = ("fitjax", "keras")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", default="tfds:imdb_reviews", help="or a table with a split column"
    )
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    data = fj.load_data(args.data)
    labels = (data.labels == data.task.classes[1]).to_numpy(int)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "imdb.parquet")
        data.inputs.assign(label=labels, split=data.roles["split"]).to_parquet(table)
        scripts = [HERE / "imdb" / f"with_{tool}.py" for tool in TOOLS]
        turns = [[np.append(*timed(script, table)) for script in scripts] for _ in range(args.runs)]

    print("| Tool | Seconds: median (range) | Test accuracy | Best epoch | Peak memory, GB |")
    print("|---|--:|--:|--:|--:|")
    for tool, runs in zip(TOOLS, np.swapaxes(turns, 0, 1), strict=True):
        seconds, accuracy, epoch, peak = np.median(runs, axis=0)
        times = f"{seconds:.1f} ({runs[:, 0].min():.1f} to {runs[:, 0].max():.1f})"
        print(f"| {tool} | {times} | {accuracy:.3f} | {epoch:.0f} | {peak * 1024 / 1e9:.2f} |")


if __name__ == "__main__":
    main()
