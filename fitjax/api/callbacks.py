"""Functions that the host calls at each epoch's end, which can read, log and stop."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitjax.config import FUNCTION, Allowed
from fitjax.engine.evaluate import PART
from fitjax.engine.loop import Ended
from fitjax.engine.population import Job, take
from fitjax.errors import InputError
from fitjax.paths import PyTree
from fitjax.wording import labels_text

Callback = Callable[["Epoch"], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Epoch:
    """What a callback is given. It returns None; True, to stop; or a boolean for each member.

    Attributes:
        stage: `fit`; `study`; or `model`, while a study trains the model that it ships.
    """

    stage: str
    _ended: Ended = dataclasses.field(repr=False)
    _members: Mapping[str, np.ndarray] = dataclasses.field(repr=False)

    @property
    def epoch(self) -> int:
        """From 1."""
        return self._ended.epoch

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """The history's columns, such as `val_loss`. Of several members, their mean."""
        return {name: float(values.mean()) for name, values in self._record.items()}

    @functools.cached_property
    def members(self) -> pd.DataFrame:
        """A row for each that ran this epoch: `setting`, `fold`, `seed`, `is_last` and metrics."""
        about = {name: values[self._ended.jobs] for name, values in self._members.items()}
        return pd.DataFrame(about | {"is_last": self._ended.is_last} | self._record)

    def params(self, member: int = 0) -> PyTree:
        """The weights that this epoch measured, for a row of `members`."""
        return take(self._ended.weights().params, member)

    @property
    def _record(self) -> dict[str, np.ndarray]:
        return {k: values for k, values in self._ended.record.items() if not k.startswith(PART)}


def read_callbacks(given: Any) -> tuple[Callback, ...]:
    Allowed(FUNCTION.words, callable).or_several().check("callbacks", given)
    return (given,) if callable(given) else tuple(given or ())


def watcher(
    callbacks: Sequence[Callback],
    stage: str,
    jobs: Sequence[Job],
    labels: Sequence[Mapping[str, Any]],
) -> Callable[[Ended], np.ndarray] | None:
    """The loop's hook for these callbacks."""
    if not callbacks:
        return None
    members = {
        "setting": np.array(list(map(_name, labels))),
        "fold": np.array([job.split.number for job in jobs]),
        "seed": np.array([job.recipe.seed for job in jobs]),
    }

    def watch(ended: Ended) -> np.ndarray:
        epoch, stops = Epoch(stage, ended, members), np.zeros(len(ended.jobs), bool)
        for callback in callbacks:
            answer = callback(epoch)
            if np.asarray(answer).dtype != bool:  # such as what a logger returns
                continue
            if np.shape(answer) not in ((), stops.shape):
                raise InputError(
                    f"A callback returned {np.size(answer)} booleans for {len(stops)} members. "
                    "Return one for each row of `members`, or one for all."
                )
            stops |= np.asarray(answer)
        return stops

    return watch


def _name(labels: Mapping[str, Any]) -> str:
    return (
        f"{labels_text(labels)} {labels.get('strength', '') if 'remedy' in labels else ''}".strip()
    )
