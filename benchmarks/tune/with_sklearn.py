"""Usage: with_sklearn.py TABLE JOB SEED

Optuna's TPE drives scikit-learn's MLP, from a process per core that share one study. Poor trials
are pruned: at fitjax's epochs where the epochs are fixed, and else after each fold.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import warnings

import numpy as np
import optuna
from jobs import JOBS, SPACE, TRIALS
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

table, name, seed = sys.argv[1:]
job, seed = JOBS[name], int(seed)
rows = np.loadtxt(table, delimiter=",", dtype=np.float32)
x, y = rows[:, :-1], rows[:, -1]
folds = []
for train, scored in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y):
    scaled = StandardScaler().fit(x[train]).transform(x)
    folds.append((scaled[train], y[train], scaled[scored], y[scored]))


def objective(trial):
    rate, l2 = (trial.suggest_float(name, *ends, log=True) for name, ends in SPACE.items())
    networks = [
        MLPClassifier(
            job.hidden,
            learning_rate_init=rate,
            alpha=2 * job.batch_size * l2,  # its penalty is alpha / (2 * batch size) * sum w^2
            batch_size=job.batch_size,
            max_iter=job.epochs,
            early_stopping=job.patience is not None,
            validation_fraction=0.2,
            n_iter_no_change=job.patience or job.epochs,
            warm_start=True,
            random_state=seed,
        )
        for _ in folds
    ]

    def loss(fold, epochs):
        train_x, train_y, scored_x, scored_y = folds[fold]
        network = networks[fold].set_params(max_iter=epochs).fit(train_x, train_y)
        return log_loss(scored_y, network.predict_proba(scored_x))

    def report(value, step):
        trial.report(value, step)
        if trial.should_prune():
            raise optuna.TrialPruned

    if job.patience:
        losses = [loss(0, job.epochs)]
        for fold in range(1, len(folds)):
            report(np.mean(losses), fold)
            losses.append(loss(fold, job.epochs))
        return np.mean(losses)
    done = 0
    for step, epoch in enumerate([8, 24, 72, job.epochs]):
        mean, done = np.mean([loss(fold, epoch - done) for fold in range(len(folds))]), epoch
        if epoch < job.epochs:
            report(mean, 2**step)
    return mean


def study(journal, worker=0):
    return optuna.create_study(
        study_name="pima",
        storage=optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(journal)),
        sampler=optuna.samplers.TPESampler(seed=100 * seed + worker),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        load_if_exists=True,
    )


def work(journal, worker, trials):
    with threadpool_limits(1):
        study(journal, worker).optimize(objective, trials)


warnings.simplefilter("ignore")
optuna.logging.set_verbosity(optuna.logging.ERROR)
with tempfile.TemporaryDirectory() as folder:
    journal, workers = f"{folder}/journal", len(os.sched_getaffinity(0))
    study(journal)
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        shares = [len(range(worker, TRIALS, workers)) for worker in range(workers)]
        pool.starmap(work, [(journal, *pair) for pair in enumerate(shares)])
    print(json.dumps({"loss": study(journal).best_value}))
