"""Run, from inside a compiled program, one op that has no native rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from paddle import Tensor

from ....bridge import buffers
from ....bridge.eager_kernels import Tensors, kernel_for
from ....errors import Location
from ....ir import Block, Graph, Input, Operand, Var, flat
from ...base import DEFAULT, backend_named
from ..array_ops import Call

# From a tensor for each of a call's `operands`, to one for each of its `results`.
Runner: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]


def runner_for(call: Call) -> Runner:
    op, constants = call.op, {}
    for var, array in call.constants.items():
        dense = array.copy(order="C")
        constants[var] = buffers.copier(var.tensor.dtype)(dense.ctypes.data, [*dense.shape])

    def given(tensors: list[Tensor]) -> dict[Var, Tensor]:
        return dict(zip(call.operands, tensors, strict=True)) | constants

    def act(tensors: list[Tensor]) -> list[Tensor]:
        """Run an op that calls Python. Its action may keep what it is given."""
        copies = {var: buffers.contiguous_copy(x) for var, x in given(tensors).items()}
        made = op.attrs["action"](*_grouped(op.inputs, copies))
        return [made[op.results.index(var)] for var in call.results]

    if "action" in op.attrs:
        return act
    used = [n for n, output in enumerate(op.outputs) if set(flat([output])) & set(call.results)]
    kernel = kernel_for(op, used, constants)
    if kernel is None:  # It runs as a program of its own on the default backend.
        alone = Block([*call.operands, *constants], [op], call.results)
        graph = Graph(alone.copy({}), [Input("operand")] * len(alone.args))
        program = backend_named(DEFAULT).compile(graph)
        return lambda tensors: program([*tensors, *constants.values()])

    def run(tensors: list[Tensor]) -> list[Tensor]:
        try:
            outputs = kernel(_grouped(op.inputs, given(tensors)))
        except Exception as error:
            raise type(error)(located(str(error).rstrip(), op.location)) from None
        made: dict[Var, Tensor] = {}
        for position in used:
            variables = op.outputs[position]
            if isinstance(variables, Var):
                made[variables] = outputs[position]
            else:
                made.update(zip(variables or (), outputs[position] or (), strict=True))
        return [made[var] for var in call.results]

    return run


def located(message: str, at: Location | None) -> str:
    return f"{message}\n  {at}  {at.text.strip()}" if at else message


def _grouped(operands: Sequence[Operand], tensors: dict[Var, Tensor]) -> list[Tensors]:
    """The tensors of some operands, nested as those are."""
    return [
        [tensors[var] for var in one] if isinstance(one, tuple) else one and tensors[one]
        for one in operands
    ]
