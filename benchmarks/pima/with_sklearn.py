"""Usage: with_sklearn.py TABLE L2..."""

import json
import sys

import numpy as np
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

table, *strengths = sys.argv[1:]
rows = np.loadtxt(table, delimiter=",", dtype=np.float32)
network = MLPClassifier((12, 8), batch_size=10, max_iter=150, n_iter_no_change=150, random_state=0)
search = GridSearchCV(
    make_pipeline(StandardScaler(), network),
    # Its penalty is alpha / (2 * batch size) * sum w^2.
    {"mlpclassifier__alpha": [20 * float(strength) for strength in strengths]},
    cv=StratifiedKFold(10, shuffle=True, random_state=0),
    scoring=["neg_log_loss", "accuracy"],
    refit=False,
    n_jobs=-1,
)
means = search.fit(rows[:, :-1], rows[:, -1]).cv_results_
loss, accuracy = -means["mean_test_neg_log_loss"], means["mean_test_accuracy"]
print(json.dumps({"loss": loss.tolist(), "accuracy": accuracy.tolist()}))
