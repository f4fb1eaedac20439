"""`paddle.grad`, Jacobians and Hessians, as `grad` ops that are expanded after tracing."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TypeAlias

import paddle

from ...bridge import leaves
from ...bridge.patches import rerouted, routed
from ...errors import ConversionError, user_location
from ...ir import FLAG, Var
from ..capture.environment import captured
from ..capture.histories import history_so_far, is_carried, may_have_gradients
from ..staging import cond
from ..state.graph_value import Predicate, Value
from ..state.registry import Overrides
from ..state.statement import Statement
from ..state.trace import Retrace, current
from ..tensors.scalars import check
from ..tensors.values import constant, dims, lift, retype, value_of

OVERRIDES = Overrides()

_Values: TypeAlias = "Value | Sequence[Value]"
_Nested: TypeAlias = "Value | Sequence[_Nested]"
_MOST_UNROLLED = 8  # rows of a Jacobian; more are computed by a loop
_UNUSED = (
    "The {}-th input does not appear in the backward graph. Check that gradients are enabled and "
    "that it has `stop_gradient=False`, or pass `allow_unused=True`."
)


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
) -> list[object]:
    if no_grad_vars:
        raise ConversionError("`no_grad_vars` cannot be traced", "Detach those tensors instead.")
    ys, xs = [*map(lift, _listed(outputs))], [*map(lift, _listed(inputs))]
    dys = _seeds(ys, grad_outputs)
    reached, hints = _reached(ys, xs), captured().hints
    exact = [at for at, reach in enumerate(reached) if reach is _Reach.DIRECTLY]
    flagged = [at for at in exact if (user_location(), at) in hints.maybe_unused]
    found = _gradients(ys, dys, xs, create_graph, assumed=tuple(exact), with_flags=bool(flagged))
    results = []
    for at, reach in enumerate(reached):
        is_unused = ~found[len(xs) + at] if at in flagged else reach is _Reach.NEVER
        if allow_unused:
            results.append(_unless(is_unused, found[at]))
        else:
            check(is_unused, ValueError(_UNUSED.format(at)))
            results.append(found[at])
    return results


def _seeds(ys: list[Value], given: _Values | None) -> list[Value]:
    seeds = [None] * len(ys) if given is None else _listed(given)
    if len(seeds) != len(ys):
        raise AssertionError("The length of grad_outputs must be equal to outputs")
    return [paddle.ones_like(y) if dy is None else dy for y, dy in zip(ys, seeds, strict=True)]


def _unless(is_unused: Predicate, gradient: Value) -> object:
    return cond.branch(Statement.implicit(), is_unused, lambda: None, lambda: gradient)


def _gradients(
    ys: list[Value],
    dys: list[Value],
    xs: list[Value],
    create_graph: bool,
    *,
    assumed: tuple[int, ...] = (),
    with_flags: bool = False,
) -> list[Value]:
    """A gradient for each of `xs`, or zeros. Flags may follow, which say whether each exists."""
    recorder = current().recorder
    operands = [tuple(map(recorder.var, values)) for values in (ys, dys, xs)]
    types = [x.type for x in operands[2]] + [FLAG] * (len(xs) * with_flags)
    found = recorder.add("grad", operands, types, create_graph=create_graph, assumed=assumed)
    return [value_of(var, stop_gradient=not create_graph or var.type == FLAG) for var in found]


class _Reach(enum.Enum):
    """How a gradient may come to a tensor."""

    NEVER = enum.auto()
    DIRECTLY = enum.auto()
    # Where such a gradient vanishes, some of eager's kernels give zeros and others nothing.
    THROUGH_A_GRADIENT = enum.auto()


def _enable_gradients() -> None:
    """An export starts without them."""
    if (hints := captured().hints).gradients == "unneeded":
        hints.gradients = "needed"
        raise Retrace


def _stops(x: Value) -> bool:
    """True if a tensor stops gradients on every path."""
    var = current().recorder.var(x)
    if captured().hints.gradients != "as called":  # A file computes them for any of its inputs.
        return False
    if given := captured().inputs.get(var):
        return not given.requires_grad
    # Unconverted code may have turned the flag off.
    return x.stop_gradient and not may_have_gradients([var])


def _reached(ys: list[Value], xs: list[Value]) -> list[_Reach]:
    _enable_gradients()
    recorder, history = current().recorder, history_so_far()
    sources = history.possible_sources(*map(recorder.var, ys))
    earlier = [var for var in sources if (op := history.makers.get(var)) and op.name == "grad"]
    behind = history.possible_sources(*earlier)

    def reach(x: Value) -> _Reach:
        var = recorder.var(x)
        if _stops(x):
            return _Reach.NEVER
        if var in behind:
            return _Reach.THROUGH_A_GRADIENT
        if var in sources or history.is_handed_on(var) or is_carried(sources | {var}):
            return _Reach.DIRECTLY
        return _Reach.DIRECTLY if _is_related(var, sources) else _Reach.NEVER

    return list(map(reach, xs))


def _is_related(var: Var, others: set[Var]) -> bool:
    """True for an input that is one of the inputs among `others`, or in the history of one."""
    tensors = {one.var: one.example for one in captured().inputs.values() if one.is_tensor}
    if var not in tensors:
        return False
    return leaves.are_related(
        [tensors[one] for one in tensors.keys() & {var, *others}], [tensors[var]]
    )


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
    _enable_gradients()
    stops = _stops(x)

    def row(seed: Value) -> Value:
        if stops:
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


def _functional_grad(outputs: _Values, inputs: _Values, seeds: _Values | None = None) -> _Values:
    """What `vjp`, `jvp`, `Jacobian` and `Hessian` of `paddle.incubate` take gradients with.

    Paddle's own would call its static rules, those of the second order too.
    """
    ys, xs = [*map(lift, _listed(outputs))], [*map(lift, _listed(inputs))]
    _enable_gradients()
    filled = _gradients(ys, _seeds(ys, seeds), xs, create_graph=True)
    return filled if isinstance(inputs, Sequence) else filled[0]


OVERRIDES.patches(
    lambda: [
        *rerouted(paddle.grad, _grad),  # for code that is not converted
        routed(paddle.incubate.autograd, "grad", _functional_grad),
    ]
)
