"""`diagnose`: does it overfit or underfit, how sure is that, and what next?"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fitjax import files
from fitjax.analysis.diagnosis import Diagnosis, judge
from fitjax.analysis.verdict import Curves
from fitjax.data.history import read_history
from fitjax.errors import InputError
from fitjax.report.findings import Reported, Saved

FOR_A_HISTORY = {
    "diverged": "Lower the learning rate to a tenth, or clip the gradients.",
    "overfit": "Stop at epoch {best}, regularise, shrink the network or add rows.",
    "still_improving": "Train for longer.",
    "inconclusive": "Hold the model against a constant and against simple references.",
}


def diagnose(subject: Any) -> Diagnosis:
    """The verdict on a run, with its evidence, checks of the data, and advice.

    Args:
        subject: A `Run`, a `Study`, or a folder that either was saved in. Or a history from
            elsewhere: a Keras `History`, its dictionary, a DataFrame, or a CSV log.

    >>> diagnose({"loss": [0.6, 0.4, 0.3, 0.2], "val_loss": [0.6, 0.5, 0.55, 0.7]}).headline
    'The network overfits after epoch 2.'
    """
    is_path = isinstance(subject, str | os.PathLike)
    if is_path and files.path_of(subject).is_dir():
        subject = Saved(files.path_of(subject))
    if isinstance(subject, Reported):
        return subject.diagnosis
    table = (
        getattr(subject, "history", subject) if not isinstance(subject, pd.DataFrame) else subject
    )
    if not is_path and not isinstance(table, Mapping | pd.DataFrame):
        raise InputError(
            f"Cannot diagnose this {type(subject).__name__}. Give a run, a study, a saved folder, "
            "or a history with the columns loss and val_loss."
        )
    history = read_history(table)
    validation = history["val_loss"].to_numpy()
    curves = Curves(
        train=history["train_loss"].to_numpy(),
        validation=validation[: 0 if np.isnan(validation).all() else None],
        replicates=validation[None],
        accuracy=history["val_accuracy"].to_numpy() if "val_accuracy" in history else None,
        epochs=history.index.to_numpy(),
    )
    found = judge(curves, None, None)
    advice = FOR_A_HISTORY["diverged" if found.reason == "unstable" else found.verdict].format(
        best=found.best_epoch
    )
    return dataclasses.replace(
        found,
        advice=f"{advice} With the data, fitjax can tell more:",
        command="fitjax compare TABLE --target COLUMN" if is_path else "fj.compare(fj.MLP(), X, y)",
    )
