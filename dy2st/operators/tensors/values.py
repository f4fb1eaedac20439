"""The basic operations on graph values, from which the rest of this package is built.

A *graph value* is the object that traced code holds in the place of a tensor. It stands for a
*variable* of the graph, and the trace's recorder maps one to the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, TypeVar

import numpy as np
import paddle

from ...bridge import ops
from ...bridge.recorder import Recorder, active, dtype_name, type_of
from ...errors import ConversionError
from ...graph.marks import Mark
from ...ir import Shape, TensorType, Var
from ..state import staged_effects
from ..state.builder import TraceBuilder
from ..state.graph_value import Value
from ..state.trace import current

_T = TypeVar("_T")

TENSORS = (Value, paddle.Tensor)

# Adds the op `pd_op.<name>` to the graph, given its operands and then its attributes.
emit: Callable[..., Value] = ops.run


def recorder() -> Recorder:
    if (found := active()) is None:
        raise ConversionError(
            "a graph value is used after its trace has ended, or from another thread",
            "Return the tensor from the converted function, and use that.",
        )
    return found


def builder() -> TraceBuilder:
    """A builder for the IR's own ops, which adds them to the block that is being traced."""
    return TraceBuilder(recorder())


def value_of(var: Var, *, stop_gradient: bool = True) -> Value:
    """Make a graph value that stands for a variable."""
    value: Value = recorder().value(var, stop_gradient=stop_gradient)
    return value


def lift(item: _T) -> _T:
    """Turn an eager tensor into an input of the graph. Anything else stays as it is."""
    lifted: _T = recorder().lift(item) if isinstance(item, paddle.Tensor) else item
    return lifted


def dtype_of(value: Value) -> str:
    return dtype_name(value.dtype)


def dims(value: Value) -> Shape:
    """A value's shape, with None for each size that is not known until the graph runs."""
    return tuple(None if n < 0 else n for n in value.shape)


def count(value: Value) -> int | None:
    """The number of elements, if it is known."""
    shape = value.shape
    return None if min(shape, default=0) < 0 and 0 not in shape else math.prod(shape)


def cast(value: Value, dtype: str) -> Value:
    """Convert a value to a dtype, or return it if it has that already."""
    if dtype_of(value) == dtype:
        return value
    result = emit("cast", value, getattr(paddle, dtype))
    result.stop_gradient |= dtype == "bool"  # Or `expand` and `tile` would reject it.
    return result


def copy(value: Value, dtype: str | None = None) -> Value:
    """Copy a value, so that later writes to it do not reach the result."""
    return emit("assign", value) if dtype in (None, dtype_of(value)) else cast(value, str(dtype))


def reshape(value: Value, shape: Sequence[int]) -> Value:
    return value if list(value.shape) == list(shape) else emit("reshape", value, list(shape))


def whole_view(value: Value) -> Value:
    """Make a new view of all of a value.

    `reshape` reads a 0 as "keep this size" only if there are elements.
    """
    if value.ndim < 2 or count(value):
        return emit("reshape", value, [0] * value.ndim)
    return emit("transpose", value, list(range(value.ndim)))


def constant(data: object, dtype: str | None = None) -> Value:
    """Make a graph value of exactly these numbers. Paddle's own constants pass through a float."""
    if dtype == "bfloat16":
        return cast(constant(data, "float32"), dtype)
    with np.errstate(all="ignore"):
        array = np.asarray(data)
        return value_of(builder().constant(array if dtype is None else array.astype(dtype)))


def detach(value: Value) -> Value:
    var = recorder().var(value)
    return value_of(builder().op("detach", [var], var.type))


class Marked(dict[Var, None]):
    """The variables whose `stop_gradient` the traced code has turned off, in order."""


def mark(value: Value, kind: Mark) -> None:
    """Record what is asked of a tensor's gradient, for whoever joins the graph to autograd."""
    var = recorder().var(value)
    builder().op("detach", [var], var.type, mark=kind)


def require_gradient(value: Value) -> None:
    """`value.stop_gradient = False`, which makes a tensor with no history a leaf."""
    value.stop_gradient = False
    current().side_table(Marked)[recorder().var(value)] = None
    mark(value, Mark.LEAF)


def retype(value: Value, shape: Sequence[int | None], dtype: str | None = None) -> Value:
    """Set the type of a new value, where we know it better than Paddle's inference does."""
    wanted = TensorType(dtype or dtype_of(value), tuple(shape))
    if type_of(value) != wanted:
        var = recorder().var(value)
        var.type = wanted
        value.set_type(recorder().value(var).type())
    return value


def as_view(value: Value) -> Value:
    """Mark the op just made as one whose eager counterpart may share its operand's memory."""
    recorder().flush()
    recorder().block.ops[-1].attrs["view"] = True
    return value


def may_match(first: Shape, second: Shape) -> bool:
    """True unless two shapes are known to differ."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in pairs)


def overwrite(target: Value, new: Value) -> Value:
    """Put `new` in the memory of `target`, where its views and aliases see it."""
    assert type_of(target).dtype == type_of(new).dtype and may_match(dims(target), dims(new))
    recorder().add("write", [recorder().var(target), recorder().var(new)])
    if not new.stop_gradient and paddle.is_grad_enabled():
        target.stop_gradient = False
    return target


def rebind(target: Value, new: Value) -> Value:
    """Make the object `target` stand for another tensor, and leave its old memory alone."""
    recorder().rebind(target, recorder().var(new))
    return target


def raise_if(condition: Value, error: BaseException, *rarer: tuple[Value, BaseException]) -> None:
    """Raise `error` at run time where `condition` holds.

    `rarer` has special cases of the condition with errors of their own. They are tested only once
    it holds.
    """
    if not rarer:
        return staged_effects.raise_if(condition, error)
    with builder().only_if(recorder().var(condition)):
        for case in (*rarer, (condition, error)):
            staged_effects.raise_if(*case)


def only_element(value: Value, error: BaseException) -> Value:
    """Check that a tensor has one element, now if its size is known and else at run time."""
    size = count(value)
    if size == 1:
        return value
    if size is not None:
        raise error
    raise_if(emit("not_equal", emit("numel", value), constant(1)), error)
    return reshape(value, [])


def refuse_python_value(wanted: str) -> NoReturn:
    raise ConversionError(
        f"a Python {wanted} is needed here, but the value is not known until the graph runs",
        "The code that asks for it is not converted. Keep the value in tensor operations, "
        "pass it to the function as a Python argument, or call that code in `dy2st.in_python`.",
    )


def index_put(x: Value, indices: Iterable[Value], value: Value, accumulate: bool = False) -> Value:
    """`paddle.index_put`, as the in-place op on a copy.

    The out-of-place kernel starts from its last run's result, if that is still allocated.
    """
    return emit("index_put_", copy(x), list(indices), value, accumulate)
