"""What both tools search."""

from typing import NamedTuple

TRIALS = 64
SPACE = {"learning_rate": (3e-4, 3e-2), "l2": (1e-5, 1e-1)}


class Job(NamedTuple):
    hidden: tuple[int, ...]
    batch_size: int
    epochs: int
    patience: int | None


JOBS = {
    "8-12-8-1, 150 epochs": Job((12, 8), 10, 150, None),
    "8-64-64-1, early stopping": Job((64, 64), 32, 200, 10),
}
