"""With its data on the device, channels last and fused Adam. Compiled, unless it is `torch-eager`.

On images it measures up to 1,024 training rows after each epoch, as fitjax does.
"""

import functools

import torch
from tools.rows import in_turn
from torch import nn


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


def layers_of(job, inputs, classes):
    if job.model == "xception":
        yield from (nn.Conv2d(inputs, 128, 3, 2, 1), nn.BatchNorm2d(128), nn.ReLU())
        yield from (Residual(*widths) for widths in [(128, 256), (256, 512), (512, 728)])
        yield from (separable(728, 1024), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        yield from (nn.Dropout(job.dropout), nn.Linear(1024, classes))
    elif job.model == "cnn":
        for widths in ((inputs, 32), (32, 64)):
            yield from (nn.Conv2d(*widths, 3, padding=1), nn.MaxPool2d(2), nn.ReLU())
        yield from (nn.Flatten(), nn.Dropout(job.dropout), nn.Linear(7 * 7 * 64, classes))
    else:
        for widths in zip((inputs, *job.model), job.model, strict=False):
            yield from (nn.Linear(*widths), nn.ReLU(), nn.Dropout(job.dropout))
        yield nn.Linear(job.model[-1], classes)


def network(compiles, job, l2, *arrays):
    device, torch.backends.cudnn.benchmark = "cuda" if torch.cuda.is_available() else "cpu", True
    x, y, held_x, held_y = (torch.tensor(array, device=device) for array in arrays)
    model = nn.Sequential(*layers_of(job, x.shape[-1], int(y.max()) + 1)).to(device)
    model = model.to(memory_format=torch.channels_last)
    adam = torch.optim.Adam(model.parameters(), weight_decay=2 * l2, fused=True)

    def forward(x):
        with torch.autocast(device, torch.bfloat16, enabled=job.precision == "bfloat16"):
            return model(x.permute(0, 3, 1, 2) if x.ndim == 4 else x).float()

    def loss(x, y):
        return nn.functional.cross_entropy(forward(x), y.long())

    graphs = device == "cuda" and not isinstance(job.model, str)
    loss = torch.compile(loss, mode="reduce-overhead" if graphs else None) if compiles else loss

    def train(epochs):
        for _ in range(epochs):
            model.train()
            order = torch.randperm(len(x), device=device)[
                : len(x) // job.batch_size * job.batch_size
            ]
            for rows in order.split(job.batch_size):
                adam.zero_grad()
                loss(x[rows], y[rows]).backward()
                adam.step()
            model.eval()
            with torch.no_grad():
                for first in range(0, min(len(x), 1024) if x.ndim == 4 else 0, job.batch_size):
                    loss(*(part[first : first + job.batch_size] for part in (x, y)))
        with torch.no_grad():
            return (forward(held_x).argmax(-1) == held_y).float().mean().item()

    return train


def fits(job, file, tool, is_steady):
    return in_turn(functools.partial(network, tool == "torch"), job, file, is_steady)
