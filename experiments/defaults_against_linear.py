"""Do the default model and recipe keep up with a scaled linear model, on the same folds?

Usage: defaults_against_linear.py [--seeds N] TABLE[=TARGET]...

Prints a Markdown row for each table: the ratio of the mean cross-validated losses, over N
shufflings of five folds, and the score with the labels shuffled (AUC, or R2).
"""

import argparse

import numpy as np
from peers import linear_model
from sklearn import metrics, model_selection

import fitjax as fj


def linear_loss(data, results, folds):
    model = linear_model(data, results)
    method = "predict_proba" if data.task.classes else "predict"
    loss = metrics.log_loss if data.task.classes else metrics.mean_squared_error
    outputs = model_selection.cross_val_predict(
        model, data.inputs, data.labels, cv=folds, method=method
    )
    return loss(data.labels, outputs)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    print("| Table | Rows | Loss / linear: mean | worst | Shuffled labels |\n|---|--:|--:|--:|--:|")
    for table in args.tables:
        source, _, target = table.partition("=")
        data = fj.load_data(source, target=target or None)
        splitter = model_selection.StratifiedKFold if data.task.classes else model_selection.KFold
        ratios = []
        for seed in range(args.seeds):
            folds = splitter(5, shuffle=True, random_state=seed)
            results = fj.cross_validate(fj.MLP(), data, cv=folds, seed=seed).results
            ratios.append(results["validation"]["loss"] / linear_loss(data, results, folds))
        shuffled = np.random.default_rng(0).permutation(data.labels)
        metric = "roc_auc" if data.task.classes else "r2"
        chance = fj.cross_validate(fj.MLP(), data.inputs, shuffled).results["validation"][metric]
        cells = f"{len(data):,} | {np.mean(ratios):.3f} | {max(ratios):.3f} | {metric} {chance:.2f}"
        print(f"| {data.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
