"""One cell run over a sequence, and its backpropagation through time.

A state's *history* has a row for its initial value, and one for its value after each step.

Autodiff could reverse the loop by itself, but would tape every gate, and add a whole sequence to
the input's gradient at each step. The loop here reads the histories, runs the cell again, and
leaves the gradients of the weight and the bias to one product and one sum. All that it reads is a
result of the `custom_gradient`, so it can be differentiated in turn.
"""

from __future__ import annotations

from dataclasses import dataclass

import paddle

from ...bridge.recorder import Value
from .builder import Builder, Size, row, sizes_of, with_row
from .cells import Cell


@dataclass(frozen=True)
class Scan:
    build: Builder
    cell: Cell
    given: Value  # [steps, batch, gates]: the inputs, times their weight
    weight: Value  # [gates, hidden]
    bias: Value  # [gates]
    initial: list[Value]  # each [batch, hidden]
    mask: Value | None  # [steps, batch, 1]: 0 where a sequence has no element, and otherwise 1

    def histories(self, *, differentiable: bool) -> list[Value]:
        made = self._forward()
        if differentiable:
            operands = [self.given, self.weight, self.bias, *self.initial]
            saved = made
            made = self.build.with_gradient(
                operands, saved, lambda *seeds: self._backward(saved, list(seeds))
            )
        return made[1:]

    @property
    def _steps(self) -> Size:
        return sizes_of(self.given)[0]

    def _step(self, time: Value, given: Value, recurrent: Value, *states: Value) -> list[Value]:
        following = self.cell.step(given, recurrent, *states)
        if self.mask is None:
            return following
        runs = row(self.mask, time)
        return [new * runs + old * (1 - runs) for new, old in zip(following, states, strict=True)]

    def _forward(self) -> list[Value]:
        """The recurrent product of each step, and then the histories."""
        build, steps = self.build, self._steps
        weight = paddle.transpose(self.weight, [1, 0])

        def step(time: Value, products: Value, *histories: Value) -> list[Value]:
            states = [row(history, time) for history in histories]
            recurrent = paddle.matmul(states[0], weight) + self.bias
            following = self._step(time, row(self.given, time), recurrent, *states)
            pairs = zip(histories, following, strict=True)
            later = [with_row(history, time + 1, state) for history, state in pairs]
            return [with_row(products, time, recurrent), *later]

        histories = [with_row(build.buffer(steps + 1, one), 0, one) for one in self.initial]
        return build.loop(steps, step, paddle.empty_like(self.given), *histories)

    def _backward(self, saved: list[Value], seeds: list[Value]) -> list[Value]:
        """The gradients of `given`, the weight, the bias and the initial states."""
        build, steps = self.build, self._steps
        (products, *histories), (product_seeds, *history_seeds) = saved, seeds

        def step(done: Value, dgiven: Value, dproducts: Value, *dstates: Value) -> list[Value]:
            time = steps - 1 - done
            xs = [row(table, time) for table in (self.given, products, *histories)]
            dnew, drecurrent, *dearlier = build.gradients(self._step(time, *xs), [*dstates], xs)
            drecurrent += row(product_seeds, time)
            dearlier[0] += paddle.matmul(drecurrent, self.weight)
            pairs = zip(dearlier, history_seeds, strict=True)
            totals = [term + row(table, time) for term, table in pairs]
            return [with_row(dgiven, time, dnew), with_row(dproducts, time, drecurrent), *totals]

        buffers = [paddle.empty_like(self.given) for _ in range(2)]
        dfinal = [row(table, steps) for table in history_seeds]
        dgiven, dproducts, *dinitial = build.loop(steps, step, *buffers, *dfinal)
        left, right = (paddle.flatten(table, 0, 1) for table in (dproducts, histories[0][:-1]))
        dweight = paddle.matmul(left, right, transpose_x=True)
        return [dgiven, dweight, paddle.sum(left, 0), *dinitial]
