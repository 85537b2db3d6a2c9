"""How good is the model that `compare` or `tune` hands over, and which way to make it is best?

Usage: shipping.py [--command compare|tune] [--splits N] [--log FILE] TABLE[=TARGET]...

Each split locks a fifth of the rows away. Scores are log losses or RMSEs on those, averaged over
the splits, and divided by that of scikit-learn's linear model (for `compare`) or its default
HistGradientBoosting (for `tune`), which learn from the same rows. Finished splits are read back
from the log.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import boosted_trees, linear_model
from sklearn import metrics, model_selection

import fitjax as fj

WAYS = ("average", "average, calibrated", "refit", "refit, calibrated")


def one_split(command, data, seed):
    classes = data.task.classes
    train, test = model_selection.train_test_split(
        np.arange(len(data)),
        test_size=0.2,
        random_state=seed,
        stratify=data.labels if classes else None,
    )
    parts = np.where(np.isin(np.arange(len(data)), test), "test", "train")
    start = time.perf_counter()
    study = getattr(fj, command)(fj.MLP(), data, split=parts, seed=seed)
    results = study.results
    scores = {"seconds": time.perf_counter() - start, "best": results["best"]}

    metric = "loss" if classes else "rmse"
    for way in WAYS if classes else WAYS[::2]:
        make = getattr(study, way.split(",")[0])
        scores[way] = make(calibrate="calibrated" in way).results["test"][metric]
    for name, build in {"linear": linear_model, "trees": boosted_trees}.items():
        peer = build(data, results).fit(data.take(train), data.labels.iloc[train])
        x, y = data.take(test), data.labels.iloc[test]
        scores[name] = (
            metrics.log_loss(y, peer.predict_proba(x), labels=peer.classes_)
            if classes
            else metrics.root_mean_squared_error(y, peer.predict(x))
        )
    return scores


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--command", choices=("compare", "tune"), default="compare")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--log", type=Path, default=Path("shipping.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", fj.DataWarning)
    args.log.touch()
    logged = [json.loads(line) for line in args.log.read_text().splitlines()]

    peer = "linear" if args.command == "compare" else "trees"
    print(f"| Table | Linear | Trees | {' | '.join(f'{way} / {peer}' for way in WAYS)} |")
    print("|---|" + "--:|" * (2 + len(WAYS)))
    for table in args.tables:
        source, _, target = table.partition("=")
        data, rows = fj.load_data(source, target=target or None), []
        for seed in range(args.splits):
            key = {"command": args.command, "table": data.name, "seed": seed}
            row = next((row for row in logged if key.items() <= row.items()), None)
            if row is None:
                row = key | one_split(args.command, data, seed)
                with args.log.open("a") as log:
                    print(json.dumps(row), file=log)
            rows.append(row)
        means = pd.DataFrame(rows).mean(numeric_only=True)
        ratios = [f"{means[way] / means[peer]:.3f}" if way in means else "" for way in WAYS]
        cells = [data.name, f"{means['linear']:.4g}", f"{means['trees']:.4g}", *ratios]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
