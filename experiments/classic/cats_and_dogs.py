"""What do a flip, a rotation of 0.1 and dropout of 0.5 do for a mini-Xception on cats and dogs?

Both arms train for all the epochs, keep the best by a fifth of the training images, and are scored
on images that had no say in that. The full scale needs a GPU.
"""

import common
import numpy as np

import fitjax as fj

SCALES = {
    "full": (180, fj.MiniXception(), {"batch_size": 128, "epochs": 50, "precision": "bfloat16"}),
    "reduced": (48, fj.MiniXception((16, 32, 64, 96)), {"batch_size": 32, "epochs": 30}),
    "quick": (8, fj.MiniXception((5,)), {"batch_size": 8, "epochs": 2}),
}
ARMS = {
    "plain": {"dropout": [0.0]},
    "flip, rotation and dropout": {"dropout": [0.5], "augment": ["flip rotation=0.1"]},
}
args = common.arguments(
    __doc__, "tfds:cats_vs_dogs:train[:2000],validation=train[2000:3000]", common.WITH_REDUCED
)
side, model, settings = SCALES[args.scale]
data = fj.load_data(args.data, image_size=side)
fold = [np.flatnonzero(data.roles["split"] == part) for part in ("train", "validation")]
study = fj.sweep(
    model,
    data,
    grid=list(ARMS.values()),
    cv=[fold],
    seeds=3,
    patience=settings["epochs"],
    **settings,
)

loss, accuracy, best = (
    study.scores[c].to_numpy().reshape(2, -1) for c in ("loss", "accuracy", "best_epoch")
)
train, watched = (common.by_setting(study, column) for column in ("train_loss", "val_loss"))
common.print_table([
    {
        "Arm": name,
        "Loss": common.over_seeds(loss[i]),
        "Against plain": common.over_seeds(loss[i] - loss[0]) * bool(i),
        "Accuracy, %": common.over_seeds(100 * accuracy[i], 1),
        "Best epoch": f"{best[i].min():.0f} to {best[i].max():.0f}",
        "Last watched loss": common.over_seeds(watched[i, :, -1], 2),
    }
    for i, name in enumerate(ARMS)
])  # fmt: skip

each = common.panels(*[(name, "epoch", "log loss") for name in ARMS], sharey=True)
for axes, *curves in zip(each, train, watched, strict=True):
    for side, (name, members) in enumerate(zip(("training", "validation"), curves, strict=True)):
        epochs = np.arange(members.shape[1]) + 1
        axes.plot(epochs, members.T, color=f"C{side}", alpha=0.25, lw=0.8)
        axes.plot(epochs, np.median(members, axis=0), color=f"C{side}", label=name)
    axes.set_ylim(0, 2.5)
common.save(each[0], args.figure)
