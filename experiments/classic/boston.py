"""What error does a 64-64-1 network reach on Boston housing, by four folds?

One column of this table is derived from each town's racial make-up, on the assumption that
segregation raises prices. It is here only to compare with a published figure.
"""

import common

import fitjax as fj

args = common.arguments(__doc__, "openml:531")
data = fj.load_data(args.data)
study = fj.cross_validate(
    fj.MLP((64, 64), initializer="glorot_uniform"),
    data,
    recipe=fj.Recipe(optimizer="rmsprop", batch_size=1, epochs=2 if args.is_quick else 100),
    patience=None,
    cv=4,
    repeats=1 if args.is_quick else 5,
)
row = study.summary().iloc[0]
common.print_table(
    [
        {
            "Network": "64-64-1",
            **{name: common.over_folds(row, name, 2) for name in ("mae", "rmse", "r2")},
        }
    ]
)

(axes,) = common.panels(("Boston housing", "epoch", "mean absolute error, $1,000"))
for part, name in (("val", "held out"), ("train", "training")):
    common.curve(axes, common.by_setting(study, f"{part}_mae")[0], name)
common.save(axes, args.figure)
