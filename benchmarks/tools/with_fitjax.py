"""It also measures the training rows, and the held-out ones, after every epoch."""

import numpy as np

import fitjax as fj

TRAINS_TOGETHER = True


def fits(job, file, tool, is_steady):
    models = {"cnn": lambda: fj.CNN(head=0), "xception": fj.MiniXception}
    model = models.get(job.model, lambda: fj.MLP(job.model, initializer="glorot_uniform"))()
    data = fj.load_data(file, image_size=180 if job.data == "pets" else None)
    recipe = fj.Recipe(
        optimizer=job.optimizer,
        batch_size=job.batch_size,
        dropout=job.dropout,
        precision=job.precision,
        augment="flip rotation=0.1" if job.augments else None,
        patience=None,
    )
    if job.folds > 1:
        cv, rows = job.folds, len(data) * (1 - 1 / job.folds)
    else:
        train, held = (
            np.flatnonzero(data.roles["split"] == part) for part in ("train", "validation")
        )
        if not len(held):
            train, held = np.split(np.random.default_rng(0).permutation(train), [15_000])
        cv, rows = [(train, held)], len(train)

    def train_for(epochs):
        grid = {"l2": job.strengths}
        study = fj.sweep(model, data, recipe=recipe, grid=grid, cv=cv, epochs=epochs)
        return is_steady or study.summary().accuracy.max()

    return np.ceil(rows / job.batch_size) * job.folds * len(job.strengths), train_for
