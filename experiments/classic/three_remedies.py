"""Do L2, early stopping and dropout help an 8-32-1 network on the Pima diabetes table?"""

import common

import fitjax as fj

args = common.arguments(__doc__, "openml:37")
ARMS = {
    "plain": {},
    "L2 0.01": {"l2": [{"Dense_0/kernel": 0.01}]},
    "early stopping": {"patience": [3]},
    "dropout 0.5": {"dropout": [0.5]},
}
study = fj.sweep(
    fj.MLP((32,), initializer="glorot_uniform"),
    args.data,
    recipe=fj.Recipe(epochs=3 if args.is_quick else 150, batch_size=10, patience=None),
    grid=list(ARMS.values()),
    **({"cv": 2} if args.is_quick else {"cv": 10, "repeats": 5}),
)

summary = study.summary()
common.print_table([
    {
        "Arm": name,
        "Loss": common.over_folds(row, "loss"),
        "Against plain": common.over_folds(row, "difference") if place else "",
        "Accuracy": common.over_folds(row, "accuracy"),
        "Training loss": f"{row.train_loss:.3f}",
        "Epoch kept": f"{row.best_epoch:.0f}",
    }
    for name, (place, row) in zip(ARMS, summary.iterrows(), strict=True)
])  # fmt: skip

left, right = common.panels(
    ("Held out, and training (dashed)", "epoch", "log loss"),
    ("Against plain", "difference in log loss", ""),
)
train, held_out = (common.by_setting(study, column) for column in ("train_loss", "val_loss"))
for place, name in enumerate(ARMS):
    if "patience" not in ARMS[name]:
        colour = common.curve(left, held_out[place], name)
        common.curve(left, train[place], None, color=colour, linestyle="--")
others = summary[1:]
common.forest(right, [*ARMS][1:], others.difference, others.difference_high - others.difference)
right.axvline(0, color="grey")
common.save(left, args.figure)
