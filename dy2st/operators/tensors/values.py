"""The few steps on graph values that the rest of this package is built from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, TypeVar

import numpy as np
import paddle

from ...bridge import ops
from ...bridge.recorder import Recorder, active, dtype_name, type_of
from ...errors import ConversionError
from ...ir import Shape, TensorType, Var
from ..state import staged_effects
from ..state.builder import TraceBuilder
from ..state.graph_value import Value

_T = TypeVar("_T")

TENSORS = (Value, paddle.Tensor)

# Makes the op `pd_op.<name>`, which has one result, from its operands and then its attributes.
run: Callable[..., Value] = ops.run


def recorder() -> Recorder:
    if (found := active()) is None:
        raise ConversionError(
            "a graph value is used after its trace has ended, or from another thread",
            "Return the tensor from the converted function, and use that.",
        )
    return found


def builder() -> TraceBuilder:
    return TraceBuilder(recorder())


def value_of(var: Var, *, stop_gradient: bool = True) -> Value:
    """A graph value that stands for a variable."""
    value: Value = recorder().value(var, stop_gradient=stop_gradient)
    return value


def lift(item: _T) -> _T:
    """The graph value for an eager tensor. Anything else stays as it is."""
    lifted: _T = recorder().lift(item) if isinstance(item, paddle.Tensor) else item
    return lifted


def dtype_of(value: Value) -> str:
    return dtype_name(value.dtype)


def dims(value: Value) -> Shape:
    return tuple(None if n < 0 else n for n in value.shape)


def count(value: Value) -> int | None:
    """The number of elements, if it is known."""
    shape = value.shape
    return None if min(shape, default=0) < 0 and 0 not in shape else math.prod(shape)


def cast(value: Value, dtype: str) -> Value:
    """A value in a dtype: the same one if it has it already."""
    return value if dtype_of(value) == dtype else run("cast", value, getattr(paddle, dtype))


def copy(value: Value, dtype: str | None = None) -> Value:
    """A value that later writes to `value` do not reach."""
    return run("assign", value) if dtype in (None, dtype_of(value)) else cast(value, str(dtype))


def reshape(value: Value, shape: Sequence[int]) -> Value:
    return value if list(value.shape) == list(shape) else run("reshape", value, list(shape))


def whole_view(value: Value) -> Value:
    """A new view of all of a value. `reshape` reads a 0 as "keep" only if there are elements."""
    if value.ndim < 2 or count(value):
        return run("reshape", value, [0] * value.ndim)
    return run("transpose", value, list(range(value.ndim)))


def constant(data: object, dtype: str | None = None) -> Value:
    """Numbers as a graph value, exactly: Paddle's own constants pass through a float."""
    if dtype == "bfloat16":
        return cast(constant(data, "float32"), dtype)
    with np.errstate(all="ignore"):
        array = np.asarray(data)
        return value_of(builder().constant(array if dtype is None else array.astype(dtype)))


def detach(value: Value) -> Value:
    var = recorder().var(value)
    return value_of(builder().op("detach", [var], var.type))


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
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in pairs)


def overwrite(target: Value, new: Value) -> Value:
    """Put `new` in the memory of `target`, where its views and aliases see it."""
    assert type_of(target).dtype == type_of(new).dtype and may_match(dims(target), dims(new))
    recorder().add("write", [recorder().var(target), recorder().var(new)])
    if not new.stop_gradient and paddle.is_grad_enabled():
        target.stop_gradient = False
    return target


def become(target: Value, new: Value) -> Value:
    """Make `target` another tensor, of any shape and dtype, and leave its memory alone."""
    recorder().rebind(target, recorder().var(new))
    return target


def raise_if(condition: Value, error: BaseException, *rarer: tuple[Value, BaseException]) -> None:
    """Raise at run time. `rarer` tells other errors apart, at no cost unless `condition` holds."""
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
    raise_if(run("not_equal", run("numel", value), constant(1)), error)
    return reshape(value, [])


def refuse_python_value(wanted: str) -> NoReturn:
    raise ConversionError(
        f"a Python {wanted} is needed here, but the value is not known until the graph runs",
        "The code that asks for it is not converted. Keep the value in tensor operations, "
        "or pass it to the function as a Python argument.",
    )


def index_put(x: Value, indices: Iterable[Value], value: Value, accumulate: bool = False) -> Value:
    """The out-of-place kernel starts from its last run's result, if that is still allocated."""
    return run("index_put_", copy(x), list(indices), value, accumulate)
