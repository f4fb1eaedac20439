"""Show that memory stays flat over a long training run, and how much `recompute` saves.

Sizes are read from /proc.
"""

import argparse
import functools
import pathlib
import sys

import paddle
from paddle import nn
from paddle.distributed.fleet.utils import recompute

import dy2st
from benchmarks.children import measured_apart
from benchmarks.scale import megabytes, status
from examples.adaptive_computation import BATCH, BITS, Ponderer, train

WARM_UP = 500
ALLOWED_MEGABYTES = 5

BLOCKS, ROWS, WIDTH = 16, 16384, 64
ALLOWED_SHARE = 0.4  # of the peak without `recompute`
BACKENDS = ("paddle", "native")


def abandoned_forwards():
    """Calls whose gradients are wanted but never taken."""
    model = dy2st.to_static(Ponderer())
    while True:
        yield model(paddle.randn([BATCH, BITS]))


def growth(steps, count):
    """Megabytes gained over `count` steps, after a warm-up."""
    for _ in range(WARM_UP):
        next(steps)
    start = megabytes()
    for _ in range(count):
        next(steps)
    return megabytes() - start


def stays_flat(count):
    runs = {
        "optimizer steps": train(convert=True),
        "forwards never backpropagated": abandoned_forwards(),
    }
    found = {name: growth(steps, count) for name, steps in runs.items()}
    for name, gained in found.items():
        print(f"{name:44}{gained:+6.1f} MB over {count} steps")
    return max(found.values()) <= ALLOWED_MEGABYTES


class FeedForward(nn.Layer):
    """A transformer's second half, with both of its dropouts."""

    def __init__(self):
        super().__init__()
        wide, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        steps = nn.LayerNorm(WIDTH), wide, nn.GELU(), nn.Dropout(0.1), narrow, nn.Dropout(0.1)
        self.steps = nn.Sequential(*steps)

    def forward(self, x):
        return x + self.steps(x)


class Deep(nn.Layer):
    def __init__(self, recomputes):
        super().__init__()
        self.recomputes = recomputes
        self.blocks = nn.LayerList(FeedForward() for _ in range(BLOCKS))

    def forward(self, x):
        for block in self.blocks:
            x = recompute(block, x) if self.recomputes else block(x)
        return x.square().mean()


def peak(backend, recomputes):
    """The most megabytes that two steps add to a process, compiling included."""
    model, x = Deep(recomputes), paddle.randn([ROWS, WIDTH])
    x.stop_gradient = False
    if backend != "eager":
        model = dy2st.to_static(model, backend=backend)
    start = megabytes()
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    for _ in range(2):
        model(x).backward()
    return status("VmHWM") / 1024 - start


def recompute_saves():
    shares = {}
    for backend in ("eager", *BACKENDS):
        runs = (functools.partial(peak, backend, recomputes) for recomputes in (False, True))
        plain, saving = (measured_apart(run, seconds=600) for run in runs)
        shares[backend] = share = saving / plain
        print(f"{backend:8}peak {plain:5.0f} MB, with recompute {saving:5.0f} MB: {share:.0%}")
    return max(shares[backend] for backend in BACKENDS) <= ALLOWED_SHARE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--only", choices=["recompute", "growth"])
    options = parser.parse_args()
    checks = {"recompute": recompute_saves, "growth": lambda: stays_flat(options.steps)}
    passed = [check() for name, check in checks.items() if options.only in (None, name)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
