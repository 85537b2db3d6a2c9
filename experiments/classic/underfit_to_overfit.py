"""On Pima: bias and variance by width; more rows against more L2; how much noise is too much."""

import common

import fitjax as fj

args = common.arguments(__doc__, "openml:37")
model, data = fj.MLP((64, 64)), fj.load_data(args.data)
options = {
    "patience": None,
    **({"epochs": 2, "cv": 2, "repeats": 1} if args.is_quick else {"epochs": 100}),
}
capacity, rows, noise = common.panels(
    ("Capacity", "width of both layers", "log loss"),
    ("More rows, or more L2", "training rows", ""),
    ("Input noise", "deviation, on scaled inputs", ""),
)


def show(axes, summary, x, name="loss", label=None):
    mean = summary[name]
    common.band(axes, summary[x], mean, summary[f"{name}_high"] - mean, label, marker=".")


def table(summary, x, *names):
    common.print_table(
        [
            {x: f"{row[x]:g}"} | {n: common.over_folds(row, n) for n in names}
            for _, row in summary.iterrows()
        ]
    )


widths = [2, 8] if args.is_quick else [1, 2, 4, 8, 16, 32, 64, 128]
summary = fj.curve(
    model, data, over="width", values=widths, resamples=6, **options | {"repeats": 1}
).summary()
for name in ("loss", "bias", "variance"):
    show(capacity, summary, "width", name, name)
capacity.set_xscale("log", base=2)
table(summary, "width", "loss", "bias", "variance")

by_l2 = {
    l2: fj.curve(model, data, over="rows", l2=l2, **options).summary() for l2 in (1e-4, 1e-3, 1e-2)
}
for l2, summary in by_l2.items():
    show(rows, summary, "rows", label=f"L2 {l2:g}")
rows.set_yscale("log")
by_rows = [{"rows": count} for count in summary.rows]
for l2, own in by_l2.items():
    for place, row in own.iterrows():
        by_rows[place][f"L2 {l2:g}"] = common.over_folds(row, "loss")
common.print_table(by_rows)

values = [0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.2, 1.6, 2.4, 3.2]
summary = fj.curve(model, data, over="input_noise", values=values, **options).summary()
show(noise, summary, "input_noise")
table(summary, "input_noise", "loss", "accuracy")
common.save(capacity, args.figure)
