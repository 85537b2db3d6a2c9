"""What does waiting longer buy: patience against Prechelt's rules, over several tables?"""

import common
import numpy as np

import fitjax as fj

TABLES = ["openml:37", "openml:31", "openml:531", "openml:40498", "openml:310"]
args = common.arguments(f"{__doc__} Write TABLE=TARGET to name a target.", TABLES, nargs="+")
RULES = {
    "patience": [1, 3, 10, 30],
    "stop_rule": ["GL1", "GL5", "GL20", "PQ0.5", "PQ3", "UP2", "UP3", "UP6"],
}
names = [f"patience {p}" for p in RULES["patience"]] + RULES["stop_rule"]
options = {"epochs": 3, "cv": 2} if args.is_quick else {"epochs": 300, "cv": 5, "repeats": 2}

losses, epochs = [], []
for table in args.data:
    source, _, target = table.partition("=")
    grid = [{name: values} for name, values in RULES.items()]
    scores = fj.sweep(fj.MLP(), source, target=target or None, grid=grid, **options).scores
    loss, spent = (
        scores[c].to_numpy().reshape(len(names), -1).mean(axis=1) for c in ("loss", "epochs_run")
    )
    usual = names.index("patience 10")
    losses.append(100 * (loss / loss[usual] - 1))
    epochs.append(spent / spent[usual])

(loss, half), spent = common.spread(losses), np.exp(np.log(epochs).mean(axis=0))
common.print_table([
    {
        "Rule": name,
        "Loss against patience 10, %": f"{loss[i]:+.1f} ± {half[i]:.1f}",
        "Epochs against it": f"{spent[i]:.2f}",
    }
    for i, name in enumerate(names)
])  # fmt: skip

(axes,) = common.panels(
    ("Against patience 10", "epochs spent, as a ratio", "held-out loss, % more")
)
for family in ("patience", "GL", "PQ", "UP"):
    own = [name.startswith(family) for name in names]
    axes.plot(spent[own], loss[own], "o-", label=family)
axes.set_xscale("log", base=2)
common.save(axes, args.figure)
