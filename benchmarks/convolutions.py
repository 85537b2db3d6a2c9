"""Milliseconds per step of the small CNN and the mini-Xception, for fitjax and for PyTorch.

fitjax's time is that of whole epochs, so it includes measuring up to 1,024 rows after each.
PyTorch repeats one batch that is already on the device, channels last, with fused Adam, and is
timed both eager and compiled. The pixels are random, which does not affect the time.
"""

import argparse
import time

import jax
import numpy as np
import torch
from steady_state import seconds_per_epoch
from torch import nn

import fitjax as fj

ON_GPU = jax.default_backend() == "gpu"


class Residual(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        layers = [nn.ReLU(), separable(before, width), nn.ReLU(), separable(width, width)]
        self.main = nn.Sequential(*layers, nn.MaxPool2d(3, 2, 1))
        self.shortcut = nn.Conv2d(before, width, 1, 2)

    def forward(self, x):
        return self.main(x) + self.shortcut(x)


def separable(before, width):
    depthwise = nn.Conv2d(before, before, 3, padding=1, groups=before, bias=False)
    return nn.Sequential(depthwise, nn.Conv2d(before, width, 1), nn.BatchNorm2d(width))


def torch_xception():
    entry = [nn.Conv2d(3, 128, 3, 2, 1), nn.BatchNorm2d(128), nn.ReLU()]
    blocks = [Residual(*widths) for widths in [(128, 256), (256, 512), (512, 728)]]
    head = [separable(728, 1024), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*entry, *blocks, *head, nn.Dropout(0.5), nn.Linear(1024, 10))


def torch_cnn():
    def stage(before, width):
        return nn.Conv2d(before, width, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()

    head = [nn.Flatten(), nn.Dropout(0.5), nn.Linear(7 * 7 * 64, 10)]
    return nn.Sequential(*stage(1, 32), *stage(32, 64), *head)


# name: both models, an image, the batch size, steps an epoch, the precision
JOBS = {
    "cnn": (fj.CNN(head=0), torch_cnn, (28, 28, 1), 128, 96, "float32"),
    "mini-xception": (
        fj.MiniXception(),
        torch_xception,
        (180, 180, 3),
        *((128, 96, "bfloat16") if ON_GPU else (2, 16, "float32")),
    ),
}


def with_fitjax(model, x, y, batch_size, precision):
    data = fj.load_data(x, y)
    settings = {"batch_size": batch_size, "precision": precision, "dropout": 0.5}

    def train(epochs):
        fj.fit(model, data, validation=None, epochs=epochs, **settings)

    return seconds_per_epoch(train, 3 if ON_GPU else 1) / (len(x) / batch_size)


def with_torch(model, x, y, precision, steps):
    device, last = "cuda" if ON_GPU else "cpu", torch.channels_last
    torch.backends.cudnn.benchmark = True
    model = model.to(device, memory_format=last)
    x = (
        torch.tensor(x / 255, dtype=torch.float32)
        .permute(0, 3, 1, 2)
        .to(device, memory_format=last)
    )
    y, optimizer = torch.tensor(y, device=device), torch.optim.Adam(model.parameters(), fused=True)
    times = []
    for count in (3, steps, steps, steps):
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
                loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
        loss.item()
        times.append((time.perf_counter() - start) / count)
    return np.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    args = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}, torch {torch.__version__}\n")
    print("| Job | fitjax, ms | PyTorch eager | compiled | Ratio |\n|---|--:|--:|--:|--:|")
    for job in args.jobs:
        model, build, image, batch_size, steps, precision = JOBS[job]
        x = np.random.default_rng(0).integers(
            256, size=(steps * batch_size, *image), dtype=np.uint8
        )
        y = np.arange(len(x)) % 10
        ours = with_fitjax(model, x, y, batch_size, precision)
        eager, compiled = (
            with_torch(peer, x[:batch_size], y[:batch_size], precision, steps // 2)
            for peer in (build(), torch.compile(build()))
        )
        times = " | ".join(f"{1e3 * seconds:.3g}" for seconds in (ours, eager, compiled))
        print(f"| {job} | {times} | {min(eager, compiled) / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
