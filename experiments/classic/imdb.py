"""When does a network start to overfit IMDB's reviews, and what do size and regularisers change?"""

import common
import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit

import fitjax as fj

args = common.arguments(__doc__, "tfds:imdb_reviews")
epochs, seeds = (2, 2) if args.is_quick else (20, 3)
ARMS = {
    "16-16": {},
    "4-4": {"model.hidden": [(4, 4)]},
    "512-512": {"model.hidden": [(512, 512)]},
    "L1 0.001": {"l1": [{"Dense_[01]/kernel": 0.001}]},
    "L2 0.001": {"l2": [{"Dense_[01]/kernel": 0.001}]},
    "dropout 0.5": {"dropout": [0.5]},
    "dropout 0.75": {"dropout": [0.75]},
}
data, model = fj.load_data(args.data), fj.MLP((16, 16), initializer="glorot_uniform")
recipe = fj.Recipe(optimizer="rmsprop", batch_size=512, epochs=epochs, patience=None)
held_out = StratifiedShuffleSplit(1, test_size=0.4, random_state=0)
study = fj.sweep(model, data, recipe=recipe, grid=list(ARMS.values()), cv=held_out, seeds=seeds)

train, loss, accuracy, penalty = (
    common.by_setting(study, column)
    for column in ("train_loss", "val_loss", "val_accuracy", "penalty")
)
best = loss.argmin(axis=-1)
common.print_table([
    {
        "Arm": name,
        "Best epoch": f"{best[i].min() + 1} to {best[i].max() + 1}",
        "Its loss": common.over_seeds(loss[i].min(axis=-1)),
        "Its accuracy, %": common.over_seeds(100 * accuracy[i, range(seeds), best[i]], 1),
        "Last loss": common.over_seeds(loss[i, :, -1], 2),
        "With the penalty": f"{(loss + penalty)[i, :, -1].mean():.2f}" * bool(penalty[i].any()),
    }
    for i, name in enumerate(ARMS)
])  # fmt: skip

kept = int(np.median(best[0])) + 1
runs = [
    fj.fit(model, data, recipe=recipe, epochs=kept, validation=None, seed=s) for s in range(seeds)
]
tested = common.over_seeds([100 * run.results["test"]["accuracy"] for run in runs], 1)
print(f"16-16 on all training rows for {kept} epochs: {tested}% on the test rows.")

sizes, remedies = common.panels(
    ("Size", "epoch", "validation loss"), ("Regularisers", "epoch", ""), sharey=True
)
for i, name in enumerate(ARMS):
    for axes in [sizes] * (i < 3) + [remedies] * (i == 0 or i > 2):
        axes.plot(np.arange(epochs) + 1, loss[i].mean(axis=0), label=name, color=f"C{i}")
        axes.locator_params("x", integer=True)
sizes.plot(np.arange(epochs) + 1, train[0].mean(axis=0), "C0--", label="16-16, training")
common.save(sizes, args.figure)
