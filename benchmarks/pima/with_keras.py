"""Usage: with_keras.py TABLE L2..."""

import json
import os
import sys

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

os.environ["KERAS_BACKEND"] = "jax"


def score_fold(x, y, train, scored, l2):
    import keras

    penalty = keras.regularizers.L2(l2) if l2 else None
    layers = [(12, "relu"), (8, "relu"), (1, "sigmoid")]
    model = keras.Sequential(
        [keras.Input(x.shape[1:])]
        + [keras.layers.Dense(*layer, kernel_regularizer=penalty) for layer in layers]
    )
    model.compile("adam", "binary_crossentropy", steps_per_execution=-(-len(train) // 10))
    x = StandardScaler().fit(x[train]).transform(x)
    model.fit(x[train], y[train], batch_size=10, epochs=150, verbose=0)
    probability = np.asarray(model(x[scored]))[:, 0]
    return log_loss(y[scored], probability), accuracy_score(y[scored], probability > 0.5)


table, *strengths = sys.argv[1:]
rows = np.loadtxt(table, delimiter=",", dtype=np.float32)
x, y = rows[:, :-1], rows[:, -1]
folds = list(StratifiedKFold(10, shuffle=True, random_state=0).split(x, y))
scores = Parallel(-1)(delayed(score_fold)(x, y, *f, float(l2)) for l2 in strengths for f in folds)
loss, accuracy = np.reshape(scores, (len(strengths), len(folds), 2)).mean(axis=1).T
print(json.dumps({"loss": loss.tolist(), "accuracy": accuracy.tolist()}))
