"""Usage: with_keras.py REVIEWS.parquet"""

import json
import os
import resource
import sys

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

os.environ["KERAS_BACKEND"] = "jax"
import keras

reviews = pd.read_parquet(sys.argv[1]).sample(frac=1, random_state=0)
known, test = (reviews[reviews.split == part] for part in ("train", "test"))
train, validation = known[:15_000], known[15_000:]
words = CountVectorizer(max_features=10_000, binary=True, dtype=np.uint8)
x_train = words.fit_transform(train.text).toarray()
x_validation, x_test = (words.transform(part.text).toarray() for part in (validation, test))

layers = [keras.layers.Dense(*layer) for layer in [(16, "relu"), (16, "relu"), (1, "sigmoid")]]
model = keras.Sequential([keras.Input((10_000,)), *layers])
model.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
best = keras.callbacks.EarlyStopping(patience=20, restore_best_weights=True)
model.fit(
    x_train,
    train.label.to_numpy(),
    validation_data=(x_validation, validation.label.to_numpy()),
    batch_size=512,
    epochs=20,
    callbacks=[best],
    verbose=0,
)
_, accuracy = model.evaluate(x_test, test.label.to_numpy(), batch_size=512, verbose=0)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([accuracy, best.best_epoch + 1, peak]))
