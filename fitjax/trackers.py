"""Callbacks that log to TensorBoard and to Weights & Biases.

A study gets one curve for each setting: the mean over its folds and seeds.
"""

import collections
import importlib
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fitjax import files, hosts
from fitjax.api.callbacks import Epoch
from fitjax.errors import InputError

ABOUT = ["setting", "fold", "seed", "is_last"]


class Point(NamedTuple):
    curve: str
    metrics: dict[str, float]


class Curves:
    """Turns epochs into points. A stopped member holds its last value, or means would jump.

    A setting whose members train in several waves, or that is trained again, gets numbered curves.
    """

    def __init__(self) -> None:
        self._latest: dict[str, dict[tuple[int, int], np.ndarray]] = {}
        self._epoch, self._count = dict[str, int](), collections.Counter[str]()

    def points(self, epoch: Epoch) -> Iterator[Point]:
        table = epoch.members
        names = table.columns.drop(ABOUT)
        values, who = table[names].to_numpy(), list(zip(table["fold"], table["seed"], strict=True))
        for setting, rows in table.groupby("setting", sort=False).indices.items():
            name = setting or epoch.stage
            if self._epoch.get(name) != epoch.epoch - 1:
                self._latest[name] = {}
                self._count[name] += 1
            self._epoch[name] = epoch.epoch
            self._latest[name] |= {who[row]: values[row] for row in rows}
            means = np.mean([*self._latest[name].values()], axis=0).tolist()
            yield Point(
                name if self._count[name] == 1 else f"{name} ({self._count[name]})",
                {
                    metric: mean
                    for metric, mean in zip(names, means, strict=True)
                    if np.isfinite(mean)
                },
            )


class TensorBoard:
    """Writes a TensorBoard run for each curve, in a folder of its own under `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._writer = _client("tensorboard", "summary.writer.record_writer").RecordWriter
        self._events = _client("tensorboard", "compat.proto.event_pb2")
        if files.is_in_bucket(folder):
            raise InputError(
                f"TensorBoard logs are appended to, which {folder} cannot do. Give a folder."
            )
        self.folder, self._curves = files.path_of(folder).resolve(), Curves()
        self._name = f"events.out.tfevents.{time.time():.0f}.{uuid.uuid4().hex[:8]}"

    def __call__(self, epoch: Epoch) -> None:
        for point in self._curves.points(epoch) if hosts.is_first() else ():
            event = self._events.Event(wall_time=time.time(), step=epoch.epoch)
            for tag, value in point.metrics.items():
                event.summary.value.add(tag=tag, simple_value=value)
            folder = self.folder / _safe(point.curve)
            folder.mkdir(parents=True, exist_ok=True)
            # Opened each time, since a study may have more curves than a process may have files.
            with (folder / self._name).open("ab") as file:
                self._writer(file).write(event.SerializeToString())


class WandB:
    """Logs to one W&B run, against `epoch`. A study's keys are `<metric>/<setting>`.

    Args:
        run: One that you started. Else it starts its own at the first epoch.
        **options: For `wandb.init`, such as `project`.
    """

    def __init__(self, run: Any = None, **options: Any) -> None:
        self._wandb, self._options = _client("wandb"), options
        self.run, self._curves, self._has_axis = run, Curves(), False

    def __call__(self, epoch: Epoch) -> None:
        if not hosts.is_first():
            return
        if not self._has_axis:
            self.run = self.run or self._wandb.init(**self._options)
            self.run.define_metric("*", step_metric="epoch")
            self._has_axis = True
        self.run.log(
            {"epoch": epoch.epoch}
            | {
                metric if point.curve == "fit" else f"{metric}/{_safe(point.curve)}": value
                for point in self._curves.points(epoch)
                for metric, value in point.metrics.items()
            }
        )


def _safe(name: str) -> str:
    """As a folder or a key. A long one keeps a digest of its end."""
    name = re.sub(r"[^\w =+.,()-]", "_", name).lstrip(".")
    return name if len(name) <= 100 else f"{name[:90]}-{zlib.crc32(name.encode()):08x}"


def _client(package: str, module: str = "") -> Any:
    try:
        return importlib.import_module(f"{package}.{module}".rstrip("."))
    except ModuleNotFoundError as error:
        raise InputError(
            f'This tracker needs its client: pip install "fitjax[{package}]".'
        ) from error
