"""Usage: with_fitjax.py TABLE L2..."""

import json
import sys

import fitjax as fj

table, *strengths = sys.argv[1:]
study = fj.sweep(
    fj.MLP(hidden=(12, 8)),
    fj.load_data(table),
    grid={"l2": [float(strength) for strength in strengths]},
    cv=10,
    epochs=150,
    batch_size=10,
    learning_rate=1e-3,
    patience=None,
)
print(json.dumps(study.summary()[["loss", "accuracy"]].to_dict("list")))
