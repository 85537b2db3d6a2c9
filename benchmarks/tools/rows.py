"""The peers' rows, and their networks one after another, a process for each core."""

import numpy as np


def folds_of(job, file):
    """For each fold: scaled training inputs and labels, then held-out ones."""
    if job.data == "pima":
        table = np.loadtxt(file, delimiter=",", dtype=np.float32)
        x, y = table[:, :-1], table[:, -1].astype(np.int32)
        fold = np.empty(len(y), int)
        fold[np.lexsort((np.random.default_rng(0).random(len(y)), y))] = (
            np.arange(len(y)) % job.folds
        )
        for i in range(job.folds):
            scaled = (x - x[fold != i].mean(axis=0)) / x[fold != i].std(axis=0)
            yield scaled[fold != i], y[fold != i], scaled[fold == i], y[fold == i]
    elif job.data == "imdb":
        import pandas as pd
        from sklearn.feature_extraction.text import CountVectorizer

        reviews = pd.read_parquet(file).query("split == 'train'").sample(frac=1, random_state=0)
        train, held = reviews[:15_000], reviews[15_000:]
        words = CountVectorizer(max_features=10_000, binary=True, dtype=np.uint8)
        x = words.fit_transform(train.text).toarray()
        yield x, train.label.to_numpy(), words.transform(held.text).toarray(), held.label.to_numpy()
    else:
        arrays = np.load(file)
        x, held = (arrays[f"x_{part}"] / np.float32(255) for part in ("train", "val"))
        if not isinstance(job.model, str):
            x, held = (part.reshape(len(part), -1) for part in (x, held))
        yield x, arrays["y_train"], held, arrays["y_val"]


def in_turn(network, job, file, is_steady):
    """`network(job, l2, *fold)` returns a function that trains it on, and gives its accuracy."""
    folds = list(folds_of(job, file))
    steps = -(-len(folds[0][0]) // job.batch_size)
    if is_steady or len(folds) == 1:
        return steps, network(job, job.strengths[0], *folds[0])

    def train(epochs):
        from joblib import Parallel, delayed

        def one(l2, fold):
            return network(job, l2, *fold)(epochs)

        found = Parallel(-1)(delayed(one)(l2, fold) for l2 in job.strengths for fold in folds)
        return float(np.reshape(found, (-1, len(folds))).mean(axis=1).max())

    return steps, train
