"""The methods of tensors while a trace runs.

A graph value gets eager's methods. An eager tensor becomes a graph value before any method runs:
in static mode, its own C++ methods would end the process.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import NoReturn

import paddle
import paddle.nn.functional as F

from ...bridge.ops import current_place, dtype_named
from ...bridge.patches import (
    PARAMETER,
    Patch,
    builder_patches,
    initializer_patches,
    library_patches,
    methods_of,
    rerouted,
    routed,
    routed_property,
    shape_patches,
)
from ...bridge.recorder import eager_mode
from ...errors import ConversionError
from ...ir.ops import ViewKind, is_kernel, view_of
from ..state.graph_value import Value
from ..state.registry import Function, Overrides
from ..state.staged_strings import hole_for
from ..tensors import inplace
from ..tensors.arithmetic import tensor_operator
from ..tensors.attributes import READERS, set_attribute
from ..tensors.creation import to_tensor
from ..tensors.dispatch import call_function, call_library
from ..tensors.indexing import get_item, rows_of, set_item
from ..tensors.ndarray import as_graph_values, to_array
from ..tensors.scalars import Boolean, Scalar, operator_methods, scalar
from ..tensors.shapes import length_of, shape_of
from ..tensors.values import (
    as_view,
    cast,
    copy,
    detach,
    dims,
    emit,
    lift,
    recorder,
    refuse_python_value,
    reshape,
    retype,
)
from ..tensors.wrappers import Unknown, marked_shape, op_is_reading, operand, staged_size
from . import legacy_ops

OVERRIDES = Overrides()

# What an eager tensor can answer without reading its items.
_HARMLESS = frozenset(
    "__init__ __new__ __hash__ __len__ dim ndimension element_size is_dense is_dist is_sparse "
    "is_sparse_coo is_sparse_csr is_selected_rows is_contiguous get_strides stride "
    "data_ptr _is_initialized _numel _inplace_version _is_shared_buffer_with _use_gpudnn "
    "_is_shared_underline_tensor_with _is_dense_tensor_hold_allocation".split()
)
_REFUSED = (
    "gradient data_ptr stride "
    "get_strides get_tensor value _share_buffer_to _share_underline_tensor_to share_memory_ _clear"
).split()


def _item(x: Value, *position: object) -> Scalar:
    source = reshape(x, [-1]) if len(position) == 1 else x
    return scalar(get_item(source, as_graph_values(position)) if position else x)


def _tolist(x: Value) -> object:
    return [_tolist(row) for row in rows_of(x)] if x.ndim else scalar(x)


def _to(x: Value, *args: object, **kwargs: object) -> Value:
    """`Tensor.to`. Eager mode parses the arguments, on a sample tensor of the same dtype."""

    def sample(item: object) -> paddle.Tensor:
        return paddle.zeros([1], item.dtype) if isinstance(item, Value) else item

    with eager_mode():
        before = sample(x)
        after = before.to(*map(sample, args), **{key: sample(v) for key, v in kwargs.items()})
    if str(after.place) != str(current_place()):
        raise ConversionError(
            f"a tensor is moved to {after.place}, but a graph runs on one device",
            "Move it outside the converted function.",
        )
    return x if after is before else copy(x, dtype_named(after.dtype))


def _with_item(x: Value, index: object, values: object) -> Value:
    changed = copy(lift(x))
    changed[index] = values
    return changed


def _contiguous(x: Value) -> Value:
    sizes = emit("shape64", x) if None in dims(x) else x.shape
    return retype(as_view(emit("reshape", x, sizes)), dims(x))


def _is_contiguous(x: Value) -> bool:
    """`Tensor.is_contiguous`. A graph has no strides, so only new memory is known to be."""
    var = recorder().var(x)
    for op in (op for block in recorder().open_blocks() for op in reversed(block.ops)):
        if var in op.results and is_kernel(op) and view_of(op) in (None, ViewKind.CONTIGUOUS):
            return True
    raise ConversionError(
        "whether this tensor is contiguous is not known in a graph: it may be a view",
        "Call `contiguous()` without asking. It copies only where it must.",
    )


def _is_same_shape(x: Value, y: Value) -> Boolean:
    matches = [a == b for a, b in zip(shape_of(x), shape_of(y), strict=False)]
    return functools.reduce(operator.and_, matches, x.ndim == y.ndim)


def _requires_grad(x: Value, requires_grad: bool = True) -> Value:
    set_attribute(x, "requires_grad", requires_grad)
    return x


def _needs(wanted: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse_python_value(wanted)


def _unwrapping(function: Function) -> Function:
    def method(*args: object, **kwargs: object) -> object:
        return function(
            *as_graph_values(args), **{key: as_graph_values(v) for key, v in kwargs.items()}
        )

    return method


def _eagerly(function: Function) -> Function:
    def method(*args: object, **kwargs: object) -> object:
        with eager_mode():
            return function(*args, **kwargs)

    return method


def _in_place_functions() -> dict[object, Function]:
    found: dict[object, Function] = {}
    for owner in (paddle.Tensor, paddle.tensor, paddle, F):
        for name, function in vars(owner).items():
            if name.endswith("_") and name[0] != "_" and isinstance(function, types.FunctionType):
                found[function] = _in_place_version(name)
    return found


def _in_place_version(name: str) -> Function:
    if name in inplace.METHODS:
        return inplace.METHODS[name]
    if (source := inplace.out_of_place(name)) is None:
        return inplace.refused(name)
    return inplace.in_place(name[:-1], lambda *args, **kwargs: call_function(source, args, kwargs))


def _value_methods() -> dict[str, Function]:
    in_place = [name for name in methods_of(paddle.Tensor) if name[-1] == "_" and name[0] != "_"]
    return {
        **operator_methods(
            lambda name, a, b: tensor_operator(name, staged_size(a), staged_size(b)), "matmul"
        ),
        **{name: _unwrapping(_in_place_version(name)) for name in [*in_place, *inplace.METHODS]},
        **{name: inplace.refused(name) for name in _REFUSED},
        "__getitem__": lambda x, key: (
            x if op_is_reading.get() else get_item(x, as_graph_values(key))
        ),
        "__setitem__": _unwrapping(set_item),
        "__iter__": rows_of,
        "__len__": lambda x: 1 if op_is_reading.get() else length_of(x),
        "__bool__": _needs("bool"),
        "__int__": _needs("int"),
        "__index__": _needs("int"),
        "__float__": _needs("float"),
        "__complex__": _needs("complex"),
        "__array__": _needs("array for NumPy"),
        "__format__": lambda x, spec: hole_for(x, lambda tensor: format(tensor, spec)),
        "__str__": lambda x: hole_for(x, str),
        "__repr__": lambda x: hole_for(x, repr),
        "__deepcopy__": lambda x, memo: copy(detach(x)),
        "__copy__": lambda x: copy(detach(x)),
        "__reduce__": inplace.refused("pickle"),
        "__reduce_ex__": inplace.refused("pickle"),
        "item": _item,
        "tolist": _tolist,
        "numpy": to_array,
        "detach": detach,
        "clone": lambda x: copy(x),
        "astype": lambda x, dtype: cast(x, dtype_named(dtype)),
        "contiguous": _contiguous,
        "is_same_shape": _is_same_shape,
        "is_dense": lambda x: True,
        "is_contiguous": _is_contiguous,
        "cpu": lambda x: x if current_place().is_cpu_place() else emit("memcpy", x, 0),
        "to": _unwrapping(_to),
        "apply": lambda x, func: func(x),
        "requires_grad_": _requires_grad,
        "fill_diagonal_tensor": _unwrapping(inplace.fill_diagonal_tensor),
    }


def _lifting(name: str) -> Function:
    """Make the method of an eager tensor that lifts it, and calls the graph value's method."""

    def method(tensor: paddle.Tensor, *args: object, **kwargs: object) -> object:
        value = lift(tensor)
        if not hasattr(value, name):
            return inplace.refused(name)()
        if name.startswith("__"):
            return getattr(value, name)(*args, **kwargs)
        result = call_library(getattr(value, name), args, kwargs)
        return tensor if result is value else result

    return method


def _patches() -> list[Patch]:
    tensor_methods = [name for name in methods_of(paddle.Tensor) if name not in _HARMLESS]
    return [
        *library_patches(to_tensor),
        *builder_patches(legacy_ops.new_output, legacy_ops.append_op),
        *initializer_patches(inplace.initialize, inplace.refuse_initializer),
        routed(paddle.Tensor, "__init__", _eagerly(paddle.Tensor.__init__)),
        Patch(Value, "__array_ufunc__", None),  # NumPy's operators then give way to ours.
        *(routed_property(Value, name, READERS[name]) for name in ("place", "device", "is_cuda")),
        routed(paddle.static, "setitem", _with_item),  # Paddle's own calls its transpiler.
        # Unconverted code calls these directly, and they would leave its tensor as it was.
        *(patch for pair in _in_place_functions().items() for patch in rerouted(*pair)),
        *shape_patches(marked_shape, operand, Unknown),
        *(routed(Value, name, method) for name, method in _value_methods().items()),
        *(routed(paddle.Tensor, name, _lifting(name)) for name in tensor_methods),
        *(
            routed(PARAMETER, name, _lifting(name))
            for name in ("__str__", "__repr__", "__deepcopy__")
        ),
    ]


OVERRIDES.patches(_patches)
for _function, _replacement in _in_place_functions().items():
    OVERRIDES.paddle_function(_function)(_replacement)
