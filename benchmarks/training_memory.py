"""Show that memory stays flat over a long training run. It is read from /proc."""

import argparse
import sys

import paddle

import dy2st
from benchmarks.scale import megabytes
from examples.adaptive_computation import BATCH, BITS, Ponderer, train

WARM_UP = 500
ALLOWED_MEGABYTES = 5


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    count = parser.parse_args().steps
    runs = {
        "optimizer steps": train(convert=True),
        "forwards never backpropagated": abandoned_forwards(),
    }
    found = {name: growth(steps, count) for name, steps in runs.items()}
    for name, gained in found.items():
        print(f"{name:44}{gained:+6.1f} MB over {count} steps")
    return int(max(found.values()) > ALLOWED_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
