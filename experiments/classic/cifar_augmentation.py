"""What does each augmentation add to a small CNN on 10,000 images of CIFAR-10?"""

import common

import fitjax as fj

SCALES = {
    "full": (fj.CNN(), {"epochs": 40, "cv": 5}),
    "reduced": (fj.CNN((8, 16), head=128), {"epochs": 25, "cv": 3, "learning_rate": 3e-3}),
    "quick": (fj.CNN((3,), head=0), {"epochs": 1, "cv": 2}),
}
args = common.arguments(__doc__, "tfds:cifar10:train[:10000]", common.WITH_REDUCED)
model, settings = SCALES[args.scale]
augment = {"flip": 0.5, "shift": 0.125, "cutout": 0.5, "mixup": 0.2}
ingredients = [f"augment.{name}" for name in augment]
study = fj.ablate(model, args.data, augment=augment, ingredients=ingredients, repeats=1, **settings)
summary = study.summary()
names = summary.variant.str.replace("augment.", "")
common.print_table([
    {
        "Variant": names[place],
        "Loss": common.over_folds(row, "loss"),
        "Against all on": common.over_folds(row, "difference") if place else "",
        "Accuracy": common.over_folds(row, "accuracy"),
        "Best epoch": f"{row.best_epoch:.0f}",
    }
    for place, row in summary.iterrows()
])  # fmt: skip

(axes,) = common.panels(("Against all on", "difference in log loss", ""))
others = summary[1:]
common.forest(axes, names[1:], others.difference, others.difference_high - others.difference)
axes.axvline(0, color="grey")
common.save(axes, args.figure)
