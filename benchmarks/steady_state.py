"""Microseconds per member and step once compiled, for fitjax and for Keras on the same device.

The time of a short run is taken from that of a long one, which leaves out all set-up. fitjax's
time includes measuring the training and validation rows after each epoch; Keras' does not.
The rows are random numbers in the shape of each job, which does not affect the time.
"""

import argparse
import os
import time

import jax
import numpy as np

import fitjax as fj

os.environ["KERAS_BACKEND"] = "jax"
# name: rows, features, classes, hidden widths, dropout, batch size, epochs, members
JOBS = {
    "pima": (690, 8, 2, (12, 8), 0.0, 10, 150, (1, 10, 4096)),
    "dropout-mlp": (20_000, 784, 10, (1024, 1024), 0.5, 100, 20, (1, 16)),
}


def seconds_per_epoch(train, epochs):
    def timed(count):
        start = time.perf_counter()
        train(count)
        return time.perf_counter() - start

    timed(1)  # compiles
    return np.median([(timed(1 + epochs) - timed(1)) / epochs for _ in range(3)])


def with_fitjax(x, y, hidden, dropout, batch_size, members):
    rows = np.arange(len(x))
    data = fj.load_data(np.concatenate([x, x[:80]]), np.concatenate([y, y[:80]]))
    folds = [(rows, len(x) + rows[:80])]
    settings = {"dropout": dropout, "batch_size": batch_size, "patience": None}
    return lambda epochs: fj.cross_validate(
        fj.MLP(hidden), data, cv=folds, seeds=members, epochs=epochs, **settings
    )


def with_keras(x, y, hidden, dropout, batch_size):
    import keras

    layers = [keras.Input(x.shape[1:])]
    for width in hidden:
        layers += [keras.layers.Dense(width, "relu"), keras.layers.Dropout(dropout)]
    binary = y.max() == 1
    last = keras.layers.Dense(*((1, "sigmoid") if binary else (int(y.max()) + 1, "softmax")))
    model = keras.Sequential([*layers, last])
    loss = "binary_crossentropy" if binary else "sparse_categorical_crossentropy"
    model.compile("adam", loss, steps_per_execution=len(x) // batch_size)
    return lambda epochs: model.fit(x, y, batch_size=batch_size, epochs=epochs, verbose=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--no-keras", action="store_true")
    args = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n")
    print("| Job | Members | fitjax, us | Keras, us | Ratio |\n|---|--:|--:|--:|--:|")
    for job in args.jobs:
        rows, features, classes, hidden, dropout, batch_size, epochs, counts = JOBS[job]
        rng = np.random.default_rng(0)
        x, y = (
            rng.normal(size=(rows, features)).astype(np.float32),
            rng.integers(classes, size=rows),
        )
        shared, per_step = (x, y, hidden, dropout, batch_size), 1e6 * batch_size / rows
        peer = (
            np.nan if args.no_keras else per_step * seconds_per_epoch(with_keras(*shared), epochs)
        )
        for members in counts:
            ours = per_step * seconds_per_epoch(with_fitjax(*shared, members), epochs) / members
            print(
                f"| {job} | {members} | {ours:.3g} | {peer:.3g} | {peer / ours:,.1f}x |", flush=True
            )


if __name__ == "__main__":
    main()
