"""Is dropout far better than penalties, and does max-norm add to it (Srivastava et al., 2014)?

Each arm has two strengths. The strength and the epoch are chosen on a tenth of the training rows,
and the error is that on the test rows: the data's own, or else a fifth of it.
"""

import common
import numpy as np
from sklearn.model_selection import train_test_split

import fitjax as fj

args = common.arguments(__doc__, "tfds:mnist", common.WITH_REDUCED)
data = fj.load_data(args.data)
if "split" in data.roles:
    fold = [np.flatnonzero(data.roles["split"] == part) for part in ("train", "test")]
    data = fj.load_data(np.asarray(data.inputs), data.labels)
else:
    fold = train_test_split(
        np.arange(len(data)), test_size=0.2, stratify=data.labels, random_state=0
    )
# What the widths are divided by, and how many images each network sees in all.
narrower, seen = {"full": (1, 1_200_000), "reduced": (4, 360_000), "quick": (128, 0)}[args.scale]
epochs = int(np.clip(seen // len(fold[0]), 1, 100))
recipe = fj.Recipe(
    optimizer="sgd", momentum=0.95, learning_rate=0.02, schedule="cosine", batch_size=100,
    epochs=epochs, patience=epochs, monitor="accuracy", standardize=False,
    precision="bfloat16" if args.scale == "full" else "float32",
)  # fmt: skip
DROP = {"input_dropout": [0.2], "dropout": [0.5]}
GAUSSIAN = {"input_dropout": [0.2], "gaussian_dropout": [0.5]}
TABLES = {
    (1024, 1024, 2048): {
        "none": {},
        "L2": {"l2": [1e-4, 1e-3]},
        "L2 + L1": {"l2": [1e-4], "l1": [1e-6, 1e-5]},
        "max-norm": {"max_norm": [2, 1]},
        "dropout + L2": {**DROP, "l2": [1e-5, 1e-4]},
        "dropout + max-norm": {**DROP, "max_norm": [2, 1]},
        "dropout alone": DROP,
    },
    (1024, 1024): {
        "Bernoulli": {**DROP, "max_norm": [2]},
        "Gaussian": {**GAUSSIAN, "max_norm": [2]},
    },
}

errors = {}
for hidden, arms in TABLES.items():
    model = fj.MLP([width // narrower for width in hidden], initializer="glorot_uniform")
    study = fj.sweep(
        model, data, recipe=recipe, grid=list(arms.values()), cv=[fold], seeds=3, validation=0.1
    )
    watched = common.by_setting(study, "val_accuracy").max(axis=-1).mean(axis=1)
    tested, first = 100 * (1 - study.scores.accuracy.to_numpy().reshape(len(watched), -1)), 0
    for name, grid in arms.items():
        count = max(map(len, grid.values()), default=1)
        errors[name] = tested[first + watched[first : first + count].argmax()]
        first += count

common.print_table(
    [{"Arm": name, "Error, %": common.over_seeds(e, 2)} for name, e in errors.items()]
)
(axes,) = common.panels((data.name if data.name != "data" else "", "test error, %", ""))
common.forest(axes, list(errors), *common.spread(np.transpose(list(errors.values()))))
common.save(axes, args.figure)
