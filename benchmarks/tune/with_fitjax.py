"""Usage: with_fitjax.py TABLE JOB SEED"""

import json
import sys

from jobs import JOBS, SPACE, TRIALS

import fitjax as fj

table, name, seed = sys.argv[1:]
job = JOBS[name]
study = fj.tune(
    fj.MLP(hidden=job.hidden),
    fj.load_data(table),
    trials=TRIALS,
    space=SPACE,
    cv=5,
    test=None,
    epochs=job.epochs,
    batch_size=job.batch_size,
    patience=job.patience,
    schedule="constant",
    seed=int(seed),
)
print(json.dumps({"loss": study.results["validation"]["loss"]}))
