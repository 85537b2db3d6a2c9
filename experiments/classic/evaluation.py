"""How far do a hold-out, ten folds and repeated folds move with the seed, on Pima's 8-12-8-1?"""

import common
import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit

import fitjax as fj

args = common.arguments(__doc__, "openml:37")
shuffles, repeats, epochs = (4, 2, 2) if args.is_quick else (100, 5, 150)
model = fj.MLP((12, 8), initializer="uniform")
options = {"epochs": epochs, "batch_size": 10, "patience": None, "standardize": False}


def accuracies(**folds):
    """Of each member: on its held-out rows, and on its training rows."""
    study = fj.cross_validate(model, args.data, **folds, **options)
    trained_on = study.history.groupby("member").train_accuracy.last()
    return 100 * np.array([study.scores.accuracy, trained_on])


in_folds = accuracies(cv=10, repeats=shuffles)
estimates = {
    "33% hold-out": accuracies(cv=StratifiedShuffleSplit(shuffles, test_size=0.33, random_state=0)),
    "10 folds": in_folds.reshape(2, -1, 10).mean(axis=-1),
    f"10 folds x {repeats}": in_folds.reshape(2, -1, 10 * repeats).mean(axis=-1),
}
common.print_table([
    {
        "Estimate": name,
        "Seeds": len(held_out),
        "Accuracy, %": common.over_seeds(held_out, 1),
        "Deviation over seeds": f"{held_out.std(ddof=1):.2f}",
        "Range": f"{held_out.min():.1f} to {held_out.max():.1f}",
        "Training rows flatter by": common.over_seeds(train - held_out, 1),
    }
    for name, (held_out, train) in estimates.items()
])  # fmt: skip

(axes,) = common.panels(("Each dot is one seed", "accuracy, %", ""))
for place, both in enumerate(estimates.values()):
    jitter = np.random.default_rng(0).uniform(-0.12, 0.12, both.shape[1])
    for side, (name, values) in enumerate(zip(("held out", "training rows"), both, strict=True)):
        height = place + 0.35 * side - 0.17 + jitter
        axes.plot(values, height, ".", color=f"C{side}", alpha=0.6, label=None if place else name)
axes.set_yticks(range(3), list(estimates))
axes.invert_yaxis()
common.save(axes, args.figure)
