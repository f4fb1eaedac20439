"""`paddle.grad`, Jacobians and Hessians, as `grad` ops that are expanded after tracing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import paddle

from ...errors import ConversionError
from ...ir import Block, Op, Var
from ...ir.flow import closure
from ...ir.ops import info
from ..capture.environment import captured
from ..state.graph_value import Value
from ..state.registry import Overrides
from ..state.trace import Retrace, current
from ..tensors.values import constant, dims, lift, retype, value_of

OVERRIDES = Overrides()

_Values: TypeAlias = "Value | Sequence[Value]"
_Nested: TypeAlias = "Value | Sequence[_Nested]"
_MOST_UNROLLED = 8  # rows of a Jacobian; more are computed by a loop


def _listed(values: _Values) -> list[Value]:
    return list(values) if isinstance(values, Sequence) else [values]


@OVERRIDES.call(paddle.grad)
def _grad(
    outputs: _Values,
    inputs: _Values,
    grad_outputs: _Values | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: object = None,
) -> list[Value | None]:
    if no_grad_vars:
        raise ConversionError("`no_grad_vars` cannot be traced", "Detach those tensors instead.")
    ys, xs = [*map(lift, _listed(outputs))], [*map(lift, _listed(inputs))]
    seeds = [None] * len(ys) if grad_outputs is None else _listed(grad_outputs)
    if len(seeds) != len(ys):
        raise AssertionError("The length of grad_outputs must be equal to outputs")
    dys = [paddle.ones_like(y) if dy is None else dy for y, dy in zip(ys, seeds, strict=True)]
    reached = _reached(ys, xs)
    if not allow_unused and not all(reached):
        raise ValueError(
            f"The {reached.index(False)}-th input does not appear in the backward graph. Check "
            "that gradients are enabled and that it has `stop_gradient=False`, or pass "
            "`allow_unused=True`."
        )
    found = _gradients(ys, dys, xs, create_graph=create_graph)
    return [dx if is_reached else None for dx, is_reached in zip(found, reached, strict=True)]


def _gradients(
    ys: list[Value], dys: list[Value], xs: list[Value], *, create_graph: bool
) -> list[Value]:
    recorder = current().recorder
    operands = [tuple(map(recorder.var, values)) for values in (ys, dys, xs)]
    found = recorder.add("grad", operands, [x.type for x in operands[2]], create_graph=create_graph)
    return [value_of(dx, stop_gradient=not create_graph) for dx in found]


def _reached(ys: list[Value], xs: list[Value]) -> list[bool]:
    """For each of `xs`, False if it is certain that no gradient comes to it from `ys`."""
    recorder, hints = current().recorder, captured().hints
    if hints.gradients == "unneeded":
        hints.gradients = "needed"
        raise Retrace
    sources = _sources([*map(recorder.var, ys)])

    def stops(x: Value) -> bool:
        """A file computes a gradient for any of its inputs."""
        given = captured().input_of(x)
        return given is not None and not given.requires_grad and hints.gradients == "as called"

    return [not stops(x) and (sources is None or recorder.var(x) in sources) for x in xs]


def _sources(results: list[Var]) -> set[Var] | None:
    """The variables that gradients may reach from some results, if that can be told yet."""
    blocks = current().recorder.open_blocks()
    ops = [op for block in blocks for op in block.ops]
    if any(op.name == "write" and op.differentiable for op in Block(ops=ops).walk()):
        return None
    makers = {var: op for op in ops for var in op.results}
    found = closure(results, lambda var: _passes_to(makers[var]) if var in makers else [])
    is_carried = any(found.intersection(block.args) for block in blocks)
    return None if is_carried else found


def _passes_to(op: Op) -> list[Var]:
    if op.blocks or info(op).moves:
        return op.uses + [var for block in op.blocks for var in block.captures()]
    stops = op.name == "detach" or not op.attrs.get("create_graph", op.differentiable)
    return [] if stops else op.uses


@OVERRIDES.call(paddle.autograd.jacobian)
def _jacobian(ys: _Nested, xs: _Values, batch_axis: int | None = None) -> _Nested:
    """A tensor stands for eager's lazy `Jacobian`, and is indexed as that is."""
    if batch_axis not in (None, 0):
        raise ValueError(f"batch_axis should be None or 0, but got {batch_axis}.")
    if isinstance(ys, Sequence):
        return tuple(_jacobian(y, xs, batch_axis) for y in ys)
    if isinstance(xs, Sequence):
        return tuple(_jacobian(ys, x, batch_axis) for x in xs)
    y, x, axis = lift(ys), lift(xs), int(batch_axis is not None)
    for name, tensor in (("xs", x), ("ys", y)):
        if tensor.ndim - axis not in (0, 1):
            raise ValueError(f"{name}.ndim should be {axis} or {axis + 1}, but got {tensor.ndim}")
    [is_reached] = _reached([y], [x])

    def row(seed: Value) -> Value:
        if not is_reached:
            zeros: Value = paddle.zeros_like(x)
            return zeros
        return _gradients([y], [paddle.zeros_like(y) + seed], [x], create_graph=True)[0]

    if y.ndim == axis:
        return row(constant(1).astype(y.dtype))
    count, build = dims(y)[axis], current().builder
    length = paddle.shape(y)[axis] if count is None else constant(count)
    places = paddle.arange(length if count is None else count, dtype="int64")

    def row_at(index: Value) -> Value:
        return row(paddle.equal(places, index).astype(y.dtype))

    if count is not None and 0 < count <= _MOST_UNROLLED:
        stacked: Value = paddle.stack([row_at(constant(index)) for index in range(count)], axis)
        return stacked
    var = current().recorder.var
    rows = build.tabulate(var(length), var(x).tensor, lambda index: var(row_at(value_of(index))))
    table = retype(value_of(build.stack(rows), stop_gradient=False), [count, *dims(x)])
    jacobian: Value = paddle.moveaxis(table, 0, axis) if axis else table
    return jacobian


@OVERRIDES.call(paddle.autograd.hessian)
def _hessian(ys: Value, xs: _Values, batch_axis: int | None = None) -> _Nested:
    if batch_axis not in (None, 0):
        raise ValueError(f"batch_axis should be None or 0, but got {batch_axis}.")
    y, is_batched = lift(ys), batch_axis is not None
    if any(n not in (None, 1) for n in dims(y)[is_batched:]):
        raise ValueError(f"a Hessian needs one value for each sample, not the shape {y.shape}")
    y = y.reshape([paddle.shape(y)[0]] if is_batched else [])
    return _jacobian(_jacobian(y, xs, batch_axis), xs, batch_axis)
