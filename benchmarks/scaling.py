"""Time against members, rows and devices, as one figure, and an estimate for many accelerators.

Times are of a second call, so they leave compiling out. The devices are virtual ones on a CPU,
with a core each as far as there are cores.
"""

import argparse
import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from processes import timed

import fitjax as fj

LINK_BYTES_A_SECOND = {8: 400e9, 32: 50e9, 256: 50e9}  # assumed: NVLink in a host, else 400 Gb/s
HOP_SECONDS = 5e-6  # assumed


def seconds(members, rows, mesh=None):
    x = np.random.default_rng(0).normal(size=(rows, 8)).astype(np.float32)
    data, cv = fj.load_data(x, x[:, 0] > 0), [np.split(np.arange(rows), [rows * 9 // 10])]
    for epochs in (1, 20):
        start = time.perf_counter()
        options = {"epochs": epochs, "batch_size": 32, "patience": None, "mesh": mesh}
        fj.cross_validate(fj.MLP((12, 8)), data, cv=cv, seeds=members, **options).summary()
    return time.perf_counter() - start


def bytes_summed(folder):
    """In one step of a mini-Xception whose batch is divided over devices, and in how many calls."""
    x = np.zeros((8, 8, 8, 3), np.uint8)
    fj.fit(fj.MiniXception(), x, np.arange(8) % 2, epochs=1, validation=None, mesh=(1, 2))
    (compiled,) = Path(folder).glob("*jit_advance*after_optimizations.txt")
    sums = re.findall(r"= (.*) all-reduce(?:-start)?\(", compiled.read_text())
    shapes = [shape for each in sums for shape in re.findall(r"f32\[([\d,]*)\]", each)]
    return 4 * sum(int(np.prod([int(n) for n in shape.split(",") if n])) for shape in shapes), len(
        sums
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", default="scaling.png")
    parser.add_argument("--step", type=float, default=0.02, help="a mini-Xception's, in seconds")
    args = parser.parse_args()

    def on_devices(count, *words):
        os.environ["JAX_NUM_CPU_DEVICES"] = str(count)
        return timed(__file__, *words).printed

    lines = {
        "members, of 768 rows": {n: seconds(n, 768) for n in (1, 10, 100, 1_000, 10_000)},
        "rows, for 10 members": {n: seconds(10, n) for n in (1_000, 10_000, 100_000, 1_000_000)},
        "devices, for 1,000 members": {n: on_devices(n, "members", n)[0] for n in (1, 2, 4, 8)},
    }
    figure = Figure((11, 3.1), layout="constrained")
    for axes, (name, times) in zip(figure.subplots(1, 3, sharey=True), lines.items(), strict=True):
        axes.loglog([*times], [*times.values()], "o-")
        axes.set(xlabel=name)
        axes.grid(alpha=0.25)
        print(f"{name}: {', '.join(f'{n:,}: {took:.2f} s' for n, took in times.items())}")
    figure.axes[0].set_ylabel("seconds for 20 epochs")
    figure.axes[2].set_xticks([1, 2, 4, 8], "1248")
    figure.axes[2].minorticks_off()
    figure.savefig(args.figure, dpi=100)

    size, calls = on_devices(2, "bytes")
    print(
        f"\nA step sums {size / 1e6:.1f} MB in {calls} calls. Estimated, with nothing overlapped:"
    )
    for count, speed in LINK_BYTES_A_SECOND.items():
        lost = 2 * size * (count - 1) / count / speed + calls * 2 * np.log2(count) * HOP_SECONDS
        efficiency = args.step / (args.step + lost)
        print(f"{count} accelerators: {lost * 1e3:.1f} ms, or {efficiency:.0%} efficiency")


if sys.argv[1:2] == ["members"]:
    print(json.dumps([seconds(1_000, 768, (int(sys.argv[2]), 1))]))
elif sys.argv[1:2] == ["bytes"]:
    os.environ["XLA_FLAGS"] = (
        f"--xla_dump_to={os.environ['XDG_CACHE_HOME']} --xla_dump_hlo_module_re=jit_advance"
    )
    print(json.dumps(bytes_summed(os.environ["XDG_CACHE_HOME"])))
elif __name__ == "__main__":
    main()
