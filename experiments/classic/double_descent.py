"""Does the test error peak where a model first interpolates, and does L2 flatten it?

Random Fourier features of digits under a squared loss, as in Belkin et al. (2019). They solve for
the smallest weights that fit. Descent from zero tends to the same, but slowly near the peak.
"""

import common
import numpy as np

import fitjax as fj

args = common.arguments(__doc__, "tfds:mnist:train[:5000]", common.WITH_REDUCED)
rows, steps = {"full": (500, 12_000), "reduced": (150, 6_000), "quick": (10, 3)}[args.scale]
shares = (0.5, 1) if args.is_quick else (0.1, 0.3, 0.6, 0.85, 1, 1.2, 2, 4, 10)
data, rng = fj.load_data(args.data), np.random.default_rng(0)
order = rng.permutation(len(data))[: 7 * rows]
pixels = np.asarray(data.inputs).reshape(len(data), -1)[order] / 255
targets = data.labels.to_numpy()[order, None] == np.array(data.task.classes)[None]
# Five training sets with no row in common, and one test set.
folds = [(np.arange(rows) + i * rows, np.arange(5 * rows, 7 * rows)) for i in range(5)]


def error(outputs, targets, mask):
    return ((outputs.argmax(axis=1) != targets.argmax(axis=1)) * mask).sum() / mask.sum()


widths, summaries = [round(share * rows) for share in shares], []
for width in widths:
    angles = pixels @ rng.normal(0, 1 / 5, (pixels.shape[1], width)) + rng.uniform(
        0, 2 * np.pi, width
    )
    features = np.cos(angles) * np.sqrt(2 / width)
    centred = features - features.mean(axis=0)
    # The bias's curvature is 1, so the features are scaled to have no more.
    scale = 0.8 * np.sqrt(len(centred)) / np.linalg.norm(centred, 2)
    study = fj.sweep(
        fj.Linear(),
        centred * scale,
        targets.astype(float),
        task="regression",
        recipe=fj.Recipe(optimizer="sgd", learning_rate=2.5, momentum=0.999, nesterov=True),
        grid={"l2": [0, 1e-4 * scale**2]},
        cv=folds,
        metrics=[fj.Metric("error", error, "min")],
        **{"epochs": steps, "batch_size": rows, "patience": None, "standardize": False},
    )
    summaries.append(study.scores[["error", "loss", "train_loss"]].to_numpy().reshape(2, 5, 3))

error_of, loss, train = np.transpose(summaries, (3, 1, 2, 0))
common.print_table([
    {
        "Features": width,
        "Error, %": common.over_seeds(100 * error_of[0, :, i], 1),
        "Training loss": f"{train[0, :, i].mean():.1e}",
        "Error with L2, %": common.over_seeds(100 * error_of[1, :, i], 1),
    }
    for i, width in enumerate(widths)
])  # fmt: skip

each = common.panels(
    ("Test error", "features", "%"), ("Test loss", "features", "mean squared error")
)
for axes, values in zip(each, (100 * error_of, loss), strict=True):
    for name, own in zip(("no penalty", "L2"), values, strict=True):
        common.band(axes, widths, *common.spread(own), name, marker=".")
    axes.axvline(rows, color="grey", linestyle=":")
    axes.set_xscale("log")
each[1].set_yscale("log")
common.save(each[0], args.figure)
