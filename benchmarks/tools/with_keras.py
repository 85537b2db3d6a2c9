"""On JAX, with an epoch's steps in one call where that is faster."""

import os
from pathlib import Path

import numpy as np
from tools.rows import in_turn

os.environ["KERAS_BACKEND"] = "jax"


def xception(job, x):
    from keras import layers

    def separable(x, width):
        return layers.BatchNormalization()(layers.SeparableConv2D(width, 3, padding="same")(x))

    x = layers.RandomRotation(0.1)(layers.RandomFlip("horizontal")(layers.Rescaling(1 / 255)(x)))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(128, 3, 2, "same")(x)))
    for width in (256, 512, 728):
        main = separable(layers.ReLU()(separable(layers.ReLU()(x), width)), width)
        x = layers.MaxPooling2D(3, 2, "same")(main) + layers.Conv2D(width, 1, 2, "same")(x)
    x = layers.GlobalAveragePooling2D()(layers.ReLU()(separable(x, 1024)))
    return layers.Dropout(job.dropout)(x)


def network(job, l2, x, y, held_x, held_y):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    keras.config.set_dtype_policy("float32" if job.precision == "float32" else "mixed_bfloat16")
    penalty = keras.regularizers.L2(l2) if l2 else None
    hidden = inputs = keras.Input(x.shape[1:])
    if job.model == "xception":
        hidden = xception(job, hidden)
    for width in () if job.model == "xception" else job.model:
        hidden = keras.layers.Dense(width, "relu", kernel_regularizer=penalty)(hidden)
        hidden = keras.layers.Dropout(job.dropout)(hidden) if job.dropout else hidden
    is_binary = y.max() == 1
    last = keras.layers.Dense(
        1 if is_binary else int(y.max()) + 1, kernel_regularizer=penalty, dtype="float32"
    )
    model, losses = keras.Model(inputs, last(hidden)), keras.losses
    loss = losses.BinaryCrossentropy if is_binary else losses.SparseCategoricalCrossentropy
    together = 1 if job.data in ("imdb", "pets") else -(-len(x) // job.batch_size)
    model.compile(job.optimizer, loss(from_logits=True), steps_per_execution=together)

    def train(epochs):
        watched = (held_x, held_y) if job.data in ("imdb", "pets") else None
        model.fit(x, y, job.batch_size, epochs, verbose=0, validation_data=watched)
        logits = model.predict(held_x, job.batch_size, verbose=0)
        return float(np.mean((logits[:, 0] > 0 if is_binary else logits.argmax(-1)) == held_y))

    return train


def fits(job, file, tool, is_steady):
    if job.data != "pets":
        return in_turn(network, job, file, is_steady)
    from concurrent.futures import ThreadPoolExecutor

    from PIL import Image

    def decoded(part):
        paths = sorted(Path(file, part).glob("*/*"))
        with ThreadPoolExecutor() as pool:
            images = pool.map(
                lambda p: np.asarray(Image.open(p).convert("RGB").resize((180, 180))), paths
            )
        return np.stack([*images]), np.unique([p.parent.name for p in paths], return_inverse=True)[
            1
        ]

    return 1, network(job, 0, *decoded("train"), *decoded("validation"))
