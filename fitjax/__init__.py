"""Find out which regulariser helps your network, with honest error bars."""

import importlib
from typing import TYPE_CHECKING, Any

from fitjax.collector import collector_paused
from fitjax.config import Recipe
from fitjax.errors import DataWarning, InputError, TrainingError
from fitjax.version import __version__

if TYPE_CHECKING:
    from fitjax import regularize, trackers
    from fitjax.analysis.diagnosis import Diagnosis
    from fitjax.api.ablate import ablate
    from fitjax.api.callbacks import Epoch
    from fitjax.api.compare import compare
    from fitjax.api.curve import curve
    from fitjax.api.diagnose import diagnose
    from fitjax.api.fit import fit
    from fitjax.api.run import Run
    from fitjax.api.saved import load
    from fitjax.api.study import Study
    from fitjax.api.sweep import cross_validate, sweep
    from fitjax.api.tune import tune
    from fitjax.data.dataset import Dataset
    from fitjax.data.loading import load_data
    from fitjax.hosts import connect
    from fitjax.metrics import Metric
    from fitjax.models.convolutional import CNN, MiniXception, ResNet
    from fitjax.models.dense import MLP, Linear
    from fitjax.tasks import Task

__all__ = [
    "CNN",
    "MLP",
    "DataWarning",
    "Dataset",
    "Diagnosis",
    "Epoch",
    "InputError",
    "Linear",
    "Metric",
    "MiniXception",
    "Recipe",
    "ResNet",
    "Run",
    "Study",
    "Task",
    "TrainingError",
    "__version__",
    "ablate",
    "compare",
    "connect",
    "cross_validate",
    "curve",
    "diagnose",
    "fit",
    "load",
    "load_data",
    "regularize",
    "sweep",
    "trackers",
    "tune",
]

# Imported on first use, so that `fitjax --help` and config errors need not wait for JAX.
_HOMES = {
    "CNN": "models.convolutional",
    "Dataset": "data.dataset",
    "Diagnosis": "analysis.diagnosis",
    "Epoch": "api.callbacks",
    "Linear": "models.dense",
    "MLP": "models.dense",
    "Metric": "metrics",
    "MiniXception": "models.convolutional",
    "ResNet": "models.convolutional",
    "Run": "api.run",
    "Study": "api.study",
    "Task": "tasks",
    "ablate": "api.ablate",
    "compare": "api.compare",
    "connect": "hosts",
    "cross_validate": "api.sweep",
    "curve": "api.curve",
    "diagnose": "api.diagnose",
    "fit": "api.fit",
    "load": "api.saved",
    "load_data": "data.loading",
    "sweep": "api.sweep",
    "tune": "api.tune",
}


@collector_paused()
def __getattr__(name: str) -> Any:
    if name in ("regularize", "sklearn", "trackers"):
        return importlib.import_module(f"fitjax.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"fitjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fitjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
