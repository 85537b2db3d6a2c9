"""Usage: with_fitjax.py REVIEWS.parquet"""

import json
import resource
import sys

import fitjax as fj

model = fj.MLP((16, 16), initializer="glorot_uniform")
settings = {"optimizer": "rmsprop", "batch_size": 512, "epochs": 20, "patience": 20}
run = fj.fit(model, sys.argv[1], target="label", split="split", validation=0.4, **settings)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([run.results["test"]["accuracy"], run.best_epoch, peak]))
