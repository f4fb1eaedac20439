"""Train a recurrent model that decides, for each batch, how many steps to think for.

The task is the parity of a few bits, and the model follows Graves's Adaptive Computation Time: it
refines a state until a learned halting unit has had enough. The same model is trained eagerly and
converted, from the same weights and on the same batches, and the two losses are compared.

    python examples/adaptive_computation.py
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

import dy2st

BITS, WIDTH, BATCH, MAX_STEPS = 3, 32, 32, 12
PONDER_COST = 0.01
TOLERANCE = 1e-4


class Ponderer(nn.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.read, self.think = nn.Linear(BITS, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.halt, self.answer = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1)

    def forward(self, bits: Tensor) -> tuple[Tensor, Tensor, int]:
        """The logits, each example's expected number of steps, and the number that were run."""
        drive = self.read(bits)
        state = blend = paddle.zeros_like(drive)
        running = paddle.ones([bits.shape[0], 1])  # the chance of not having halted yet
        ponder, steps = running, 0
        while running.mean() > 0.05:
            state = paddle.tanh(drive + self.think(state))
            steps += 1
            if steps == MAX_STEPS:
                break
            halting = running * F.sigmoid(self.halt(state))
            blend = blend + halting * state
            running = running - halting
            ponder = ponder + running
        return self.answer(blend + running * state), ponder, steps


def train(*, convert: bool) -> Iterator[tuple[float, int]]:
    """Train for as long as asked, giving the loss and the loop count of each optimizer step."""
    paddle.seed(0)
    random = np.random.default_rng(0)
    model = dy2st.to_static(Ponderer()) if convert else Ponderer()
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
    while True:
        bits = paddle.to_tensor(random.integers(0, 2, (BATCH, BITS)), "float32")
        logits, ponder, steps = model(2 * bits - 1)
        parity = bits.sum(1, keepdim=True) % 2
        loss = F.binary_cross_entropy_with_logits(logits, parity) + PONDER_COST * ponder.mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield float(loss), int(steps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="optimizer steps (default: 200)")
    count = parser.parse_args().steps

    print(f"{'step':>5} {'eager loss':>12} {'converted':>12} {'loop count':>11}")
    gaps = []
    runs = zip(range(1, count + 1), train(convert=False), train(convert=True), strict=False)
    for step, (expected, _), (loss, iterations) in runs:
        gaps.append(abs(loss - expected))
        if step == 1 or step % 20 == 0:
            print(f"{step:5} {expected:12.6f} {loss:12.6f} {iterations:11}")
    worst = np.max(gaps, initial=0.0)
    print(f"Largest difference over {count} steps: {worst:.1e}")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    raise SystemExit(main())
