"""Make a run's results share memory with the arguments, state and results that they are views of.

Each view is taken again by eager's own kernel, which also decides whether a reshape has to copy. A
result that has a history keeps it, and only trades its memory for the view's.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from paddle import Tensor

from ..bridge.eager_kernels import kernel_for
from ..bridge.memory import adopt_memory, only_item, tensor_over
from ..graph.functionalize.trails import NO_VIEW, Anchor, Link, Trails, parameters
from ..ir import INDEX
from ..ir.ops import ViewKind, view_of

Run = Callable[[list[Tensor]], list[Tensor]]
# Takes a view of a tensor, and reads the op's run-time operands from the rest of the trail.
_Step = Callable[[Tensor, Iterator[int]], Tensor]


class ResultViews:
    """The trails of one graph, ready to be followed after each run."""

    def __init__(self, found: Trails) -> None:
        # The results that hold a trail of one number.
        self.numbers = frozenset(one.number for one in found.trails if one.kind == INDEX)
        self._trails = found.trails
        self._steps = {
            number: _step(link) for number, link in enumerate(found.links) if type(link) is Link
        }
        self._routes: dict[int, tuple[Anchor, list[_Step]]] = {}
        for number, link in enumerate(found.links):
            if isinstance(link, Anchor):
                self._routes[number] = link, []
            elif link.parent is not None:
                anchor, steps = self._routes[link.parent]
                self._routes[number] = anchor, [*steps, self._steps[number]]

    def after(self, run: Run) -> Run:
        """`run`, with views in place of the results that are copies of them."""

        def run_and_follow(inputs: list[Tensor]) -> list[Tensor]:
            values = run(inputs)
            for position, number, kind, is_flagged in self._trails:
                if kind is None:
                    trail = [number]
                elif type(held := values[number]) is int:
                    if held == NO_VIEW:  # Most calls end here, so it is kept short.
                        continue
                    trail = [held]
                else:
                    trail = held.tolist() if kind.shape else [only_item(held)]
                if trail[0] != NO_VIEW:
                    values[position] = self._follow(trail, inputs, values, position, is_flagged)
            return values

        return run_and_follow

    def _follow(
        self,
        trail: list[int],
        inputs: list[Tensor],
        values: list[Tensor],
        position: int,
        is_flagged: bool,
    ) -> Tensor:
        numbers, result = iter(trail), values[position]
        anchor, steps = self._routes[next(numbers)]
        view = base = (inputs if anchor.is_input else values)[anchor.position]
        for step in itertools.chain(steps, map(self._steps.__getitem__, numbers)):
            if 0 in view.shape:  # It has no memory to share, and eager's kernels mishandle it.
                return result
            view = step(view, numbers)
        if view.shape != result.shape or 0 in view.shape:
            return result
        lacks_history = anchor.is_detached and base.stop_gradient and not result.stop_gradient
        if view is base and not is_flagged and not lacks_history:
            return view
        return view.detach() if result.stop_gradient else adopt_memory(result, view)


def _step(link: Link) -> _Step:
    op, position, kind = link.op, link.position, view_of(link.op)
    if kind is ViewKind.IDENTITY:
        return lambda base, numbers: base.detach()
    if kind is ViewKind.CONTIGUOUS:
        return lambda base, numbers: base.contiguous()
    if kind is ViewKind.UNBIND:
        axis = op.attrs["axis"]
        return lambda base, numbers: _select(base, axis, position)
    constants = {var: tensor_over(np.array(value)) for var, value in link.constants.items()}
    operands = [(constants.get(var), var.tensor.size) for var in parameters(op)]

    def read(numbers: Iterator[int]) -> list[Tensor]:
        return [
            tensor_over(np.fromiter(numbers, "int64", size or 0)) if known is None else known
            for known, size in operands
        ]

    if kind is ViewKind.SELECT:

        def select(base: Tensor, numbers: Iterator[int]) -> Tensor:
            index, axis = (one.item() for one in read(numbers))
            return _select(base, axis, index)

        return select
    kernel = kernel_for(op, [position], constants)
    assert kernel, op.name
    return lambda base, numbers: kernel([base, *read(numbers)])[position]


def _select(base: Tensor, axis: int, index: int) -> Tensor:
    return base.detach()[(*[slice(None)] * (axis % base.ndim), index)]
