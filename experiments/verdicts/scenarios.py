"""Data whose best possible loss is known, and the kinds of run that are trained on it.

The rule's thresholds are fixed on the `development` kinds. The `report` kinds were written after
that, and run once. Whoever changes the rule after seeing their results must write new ones.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special

FEATURES, CLASSES, SEEDS = 10, 4, 3
TASKS = ("binary", "multiclass", "regression")
VALIDATION_ROWS = (80, 200, 1000)
HEAVY_DROPOUT = 0.5

# Each has a mean near 0 and a deviation near 1 on standard normal inputs.
SIGNALS = {
    "linear": lambda x: x[:, :6] @ [1, -1, 1, -1, 0.5, 0.5] / 2.1,
    "sparse": lambda x: (2 * x[:, 0] - x[:, 3]) / 2.2,
    "product": lambda x: (x[:, 0] * x[:, 1] + 0.6 * x[:, 2]) / 1.2,
    "bowl": lambda x: (x[:, 0] ** 2 + x[:, 1] ** 2 - 2 + x[:, 2]) / 2.2,
    "waves": lambda x: np.sin(2 * x[:, 0]) + np.cos(1.5 * x[:, 1]) - 0.3 + 0.3 * x[:, 2],
    "steps": lambda x: (np.sign(x[:, 0]) * np.sign(x[:, 1] + 0.7) + np.tanh(2 * x[:, 2])) / 1.3,
    "kinks": lambda x: (np.abs(x[:, 0]) - 0.8 + np.maximum(x[:, 1], x[:, 2]) - 0.6) / 1.0,
    "mixed": lambda x: (x[:, 0] - x[:, 4] + 0.7 * (x[:, 1] ** 2 - 1)) / 1.7,
    "saturating": lambda x: np.tanh(x[:, 0] + x[:, 1]) - np.tanh(x[:, 2] - x[:, 5]),
    "crossed": lambda x: (x[:, 0] * np.tanh(2 * x[:, 1]) + np.cos(x[:, 2]) - 0.6) / 0.9,
    "ridge": lambda x: (np.logaddexp(0, 2 * x[:, 0] - x[:, 3]) - 1.2 - 0.7 * x[:, 1]) / 1.5,
    "gated": lambda x: (np.where(x[:, 2] > 0, x[:, 0], -x[:, 1]) + 0.5 * np.sin(x[:, 4])) / 1.05,
}


class Kind(NamedTuple):
    signal: str
    strength: float  # of the signal, against noise of deviation 1
    rows: int
    hidden: tuple[int, ...]
    recipe: dict


def _adam(rate, epochs, **more):
    return {"learning_rate": rate, "epochs": epochs, **more}


def _sgd(rate, epochs, **more):
    return _adam(rate, epochs, optimizer="sgd", **more)


KINDS = {
    "development": {
        "noise, memorised": Kind("linear", 0, 300, (64, 64), _adam(1e-3, 80)),
        "faint": Kind("linear", 0.35, 2000, (16,), _adam(1e-3, 40)),
        "few rows": Kind("linear", 1.5, 300, (64, 64), _adam(3e-3, 80)),
        "few rows, curved": Kind("product", 2, 600, (64, 64), _adam(1e-3, 100)),
        "two units": Kind("bowl", 2, 2000, (2,), _adam(1e-2, 40)),
        "strong L2": Kind("steps", 2, 2000, (16,), _adam(3e-3, 40, l2=0.05)),
        "low rate": Kind("linear", 2, 600, (64, 64), _adam(1e-4, 15)),
        "enough rows": Kind("linear", 1.5, 2000, (16,), _adam(2e-3, 50)),
        "enough rows, curved": Kind("bowl", 2, 4000, (32, 32), _adam(2e-3, 40, l2=3e-4)),
        "wild SGD": Kind("product", 2, 600, (64, 64), _sgd(1.5, 20, momentum=0.9)),
        "noise, many rows": Kind("sparse", 0, 2000, (16,), _adam(3e-3, 50)),
        "faint, curved": Kind("kinks", 0.45, 600, (32, 32), _adam(1e-3, 40)),
        "few rows, wide": Kind("sparse", 1.2, 300, (128,), _adam(1e-2, 60)),
        "few rows, kinked": Kind("kinks", 2, 600, (64, 64), _adam(2e-3, 80)),
        "three units": Kind("waves", 2.5, 2000, (3,), _adam(1e-2, 50)),
        "strong L1": Kind("kinks", 2.5, 2000, (32, 32), _adam(3e-3, 40, l1=0.02)),
        "slow SGD": Kind("sparse", 2, 2000, (16,), _sgd(2e-3, 12)),
        "enough rows, sparse": Kind("sparse", 2, 2000, (32, 32), _adam(1e-3, 30)),
        "enough rows, kinked": Kind("kinks", 1.5, 4000, (32, 32), _adam(2e-3, 30)),
        "wild Adam": Kind("waves", 2, 300, (128,), _adam(3.0, 20)),
        "noise, few rows": Kind("mixed", 0, 300, (64, 64), _adam(3e-3, 40)),
        "faint, mixed": Kind("mixed", 0.4, 2000, (16,), _adam(2e-3, 30)),
        "few rows, mixed": Kind("mixed", 1.5, 300, (128,), _adam(5e-3, 70)),
        "few rows, saturating": Kind("saturating", 2, 600, (64, 64), _adam(3e-3, 60)),
        "two units, crossed": Kind("crossed", 2.5, 2000, (2,), _adam(1e-2, 50)),
        "strong L2, mixed": Kind("mixed", 2, 2000, (16,), _adam(3e-3, 40, l2=0.1)),
        "low rate, saturating": Kind("saturating", 2, 600, (64, 64), _adam(1e-4, 20)),
        "enough rows, saturating": Kind("saturating", 1.5, 2000, (16,), _adam(3e-3, 40)),
        "enough rows, crossed": Kind("crossed", 1.5, 4000, (32, 32), _adam(2e-3, 40, l2=2e-4)),
        "wild SGD, mixed": Kind("mixed", 2, 600, (64, 64), _sgd(2.0, 25, momentum=0.9)),
    },
    "report": {
        "noise, wide": Kind("ridge", 0, 600, (128,), _adam(2e-3, 50)),
        "faint, ridge": Kind("ridge", 0.4, 2000, (32, 32), _adam(1e-3, 30)),
        "few rows, gated": Kind("gated", 1.8, 300, (64, 64), _adam(2e-3, 80)),
        "few rows, ridge": Kind("ridge", 1.5, 600, (128,), _adam(5e-3, 60)),
        "two units, gated": Kind("gated", 2.5, 2000, (2,), _adam(1e-2, 45)),
        "strong L1, ridge": Kind("ridge", 2, 2000, (16,), _adam(3e-3, 40, l1=0.03)),
        "slow SGD, gated": Kind("gated", 2, 600, (64, 64), _sgd(5e-3, 18)),
        "enough rows, ridge": Kind("ridge", 1.5, 2000, (16,), _adam(3e-3, 40)),
        "enough rows, gated": Kind("gated", 1.5, 4000, (32, 32), _adam(2e-3, 40, l2=2e-4)),
        "wild SGD, ridge": Kind("ridge", 2, 600, (64, 64), _sgd(1.8, 20, momentum=0.9)),
    },
}


class Scenario(NamedTuple):
    kind: str
    task: str
    validation_rows: int
    stops_early: bool
    dropout: float
    seed: int


def scenarios(half):
    for (k, kind), (t, task) in itertools.product(enumerate(KINDS[half]), enumerate(TASKS)):
        for rest in itertools.product((True, False), (0.0, HEAVY_DROPOUT), range(SEEDS)):
            yield Scenario(kind, task, VALIDATION_ROWS[(k + t) % 3], *rest)


def draw(kind, task, rows, rng):
    """Inputs, labels, and the mean loss of the function that made them."""
    x = rng.normal(size=(rows, FEATURES)).astype(np.float32)

    def signal(shift):
        return kind.strength * SIGNALS[kind.signal](np.roll(x, shift, axis=1))

    if task == "regression":
        noise = rng.normal(size=rows)
        return x, signal(0) + noise, np.mean(noise**2)
    shifts = range(CLASSES) if task == "multiclass" else ()
    logits = np.column_stack([*map(signal, shifts)] or [np.zeros(rows), signal(0)])
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return x, y, -special.log_softmax(logits, axis=1)[np.arange(rows), y].mean()
