"""Solve the heat equation with a physics-informed network, whose whole training step is converted.

The network learns u(x, t) on the unit square from the equation alone:

    du/dt = DIFFUSIVITY * d²u/dx²,    u(x, 0) = sin(pi x),    u(0, t) = u(1, t) = 0

One program takes both derivatives, the loss, its gradients and Adam's update. The first steps are
also taken eagerly, to compare the losses and the time. The error is against the exact solution.

    python examples/physics_informed.py
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Iterator

import numpy as np
import paddle
from paddle import Tensor, nn

import dy2st

DIFFUSIVITY, WIDTH, POINTS = 0.1, 32, 128
COMPARED_STEPS, TOLERANCE = 100, 1e-3


class Temperature(nn.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        hidden = nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh()
        self.net = nn.Sequential(*hidden, nn.Linear(WIDTH, 1))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.net(paddle.concat([2 * x - 1, 2 * t - 1], axis=1))


def exact(x: Tensor, t: Tensor) -> Tensor:
    return paddle.exp(-DIFFUSIVITY * math.pi**2 * t) * paddle.sin(math.pi * x)


def physics_loss(u: Temperature, x: Tensor, t: Tensor) -> Tensor:
    """How far `u` is from the equation at these points, and from its start and its two ends."""
    start, ends = u(x, paddle.zeros_like(t)) - paddle.sin(math.pi * x), u(x.round(), t)
    x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
    du_dx, du_dt = paddle.grad(u(x, t), [x, t], create_graph=True)
    [d2u_dx2] = paddle.grad(du_dx, x, create_graph=True)
    residual = du_dt - DIFFUSIVITY * d2u_dx2
    return residual.square().mean() + start.square().mean() + ends.square().mean()


def train(steps: int, backend: str | None) -> tuple[Temperature, Iterator[tuple[float, float]]]:
    """A new network, and the loss and the seconds of each step. It is eager without a backend."""
    paddle.seed(0)
    u, random = Temperature(), np.random.default_rng(0)
    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.01, steps)
    optimizer = paddle.optimizer.Adam(rate, parameters=u.parameters())

    def step(x: Tensor, t: Tensor) -> Tensor:
        loss = physics_loss(u, x, t)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
        return loss

    run = dy2st.to_static(step, backend=backend) if backend else step

    def timed() -> tuple[float, float]:
        x, t = map(paddle.to_tensor, random.random((2, POINTS, 1), "float32"))
        start = time.perf_counter()
        return float(run(x, t)), time.perf_counter() - start

    return u, (timed() for _ in range(steps))


def relative_error(u: Temperature) -> float:
    """The L2 error on a grid of 101 by 101 points, over the norm of the exact solution."""
    x, t = (one.reshape([-1, 1]) for one in paddle.meshgrid(*[paddle.linspace(0, 1, 101)] * 2))
    with paddle.no_grad():
        return float(paddle.norm(u(x, t) - exact(x, t)) / paddle.norm(exact(x, t)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=5000, help="optimizer steps (default: 5000)")
    parser.add_argument("--backend", default="native", choices=["native", "paddle"])
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    eager = list(itertools.islice(train(options.steps, None)[1], COMPARED_STEPS))
    u, training = train(options.steps, options.backend)
    converted = list(training)
    print(f"{'step':>5} {'eager loss':>12} {'converted':>12}")
    for step in sorted({1, len(eager) // 10 or 1, len(eager), len(converted)}):
        beside = f"{eager[step - 1][0]:12.4e}" if step <= len(eager) else ""
        print(f"{step:5} {beside:12} {converted[step - 1][0]:12.4e}")
    worst = np.max([abs(b / a - 1) for (a, _), (b, _) in zip(eager, converted, strict=False)])
    slow, fast = (statistics.median(seconds for _, seconds in run) for run in (eager, converted))
    print(f"Largest relative difference over {len(eager)} steps: {worst:.1e}")
    print(f"Relative L2 error after {len(converted)} steps: {relative_error(u):.1e}")
    print(f"Median step: {slow * 1e3:.2f} ms eager, {fast * 1e3:.2f} ms converted")
    print(f"Speed-up: {slow / fast:.1f}x, after a first call of {converted[0][1]:.1f} s")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    raise SystemExit(main())
