"""Its plain MLP, with every extra turned off. It trains all folds as one batch of networks."""

import numpy as np
from pytabkit import RealMLP_TD_S_Classifier

TRAINS_TOGETHER = True


def fits(job, file, tool, is_steady):
    table = np.loadtxt(file, delimiter=",", dtype=np.float32)
    x, y = table[:, :-1], table[:, -1].astype(int)

    def train(epochs):
        model = RealMLP_TD_S_Classifier(
            hidden_sizes=list(job.model), n_cv=job.folds, n_epochs=epochs, act="relu",
            batch_size=job.batch_size, add_front_scale=False, use_ls=False, random_state=0,
        )  # fmt: skip
        model.fit(x, y)
        return float("nan")  # it does not report its folds' accuracies

    return job.folds * (len(x) * (1 - 1 / job.folds) // job.batch_size), train
