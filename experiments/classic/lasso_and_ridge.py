"""On the Advertising table, does L1 remove `newspaper` where L2 only shrinks it?

The table is on the site of "An Introduction to Statistical Learning", statlearning.com.
"""

import common
import numpy as np

import fitjax as fj

args = common.arguments(__doc__, "Advertising.csv")
strengths = {"l1": np.geomspace(0.002, 2, 13), "l2": np.geomspace(0.01, 100, 13)}
epochs, resamples = (5, 2) if args.is_quick else (400, 20)
found = []


def keep(epoch):
    if epoch.stage == "study" and epoch.epoch == epochs:
        found.extend(epoch.params(i)["Dense_0"]["kernel"][:, 0] for i in epoch.members.index)


each = common.panels(
    *[(f"{name.upper()}", "strength", "standardised coefficient") for name in strengths],
    sharey=True,
)
rows = []
for axes, (name, values) in zip(each, strengths.items(), strict=True):
    found.clear()
    study = fj.sweep(
        fj.Linear(),
        args.data,
        recipe=fj.Recipe(optimizer="sgd", learning_rate=0.009, momentum=0.9, batch_size=1000),
        grid={name: values},
        proximal=name == "l1",
        epochs=epochs,
        patience=None,
        cv=2 if args.is_quick else 5,
        resamples=resamples,
        callbacks=keep,
    )
    features = study.results["features"]
    paths = np.reshape(found, (len(values), -1, len(features)))
    low, median, high = np.quantile(paths, [0.025, 0.5, 0.975], axis=1)
    for i, feature in enumerate(features):
        axes.semilogx(values, median[:, i], label=feature)
        axes.fill_between(values, low[:, i], high[:, i], alpha=0.15, lw=0)
    rows += [
        {"Penalty": f"{name.upper()} {values[at]:.2g}"}
        | {
            f: f"{median[at, i]:.3f} ({low[at, i]:.3f} to {high[at, i]:.3f})"
            for i, f in enumerate(features)
        }
        | {f"{features[-1]} is 0 in": f"{(paths[at, :, -1] == 0).mean():.0%}"}
        for at in (0, 6, 8)
    ]
common.print_table(rows)
common.save(each[0], args.figure)
