"""The types of an op's results, where Paddle's own inference is not to be trusted.

Many ops compute with the -1 of an unknown dimension, and so reject it or claim a wrong size.
Building the op on sample sizes shows which dimensions really are known.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from ...bridge.ops import dtype_named, set_shape
from ...errors import ConversionError
from ...ir import Block, Shape
from ...ir.dtypes import is_exact
from ..state.graph_value import Value
from ..state.pytree import leaves
from ..state.registry import Function
from .scalars import check
from .shapes import dimension
from .values import dims, dtype_of, emit, recorder, retype, value_of, whole_view

_SAMPLES = (720, 1440, 2, 3, 4, 1)  # The first two divide by almost anything.
_MOST_SAMPLES = 256

_Sample = tuple[int, ...]  # a size for the unknown dimensions of each operand in turn, or of all

# Frequent ops that do handle unknown dimensions, and need no second opinion.
_TRUSTED = frozenset(
    "add subtract multiply divide matmul transpose concat stack slice shape64 numel cast scale "
    "embedding layer_norm softmax split split_with_num flatten conv2d depthwise_conv2d".split()
)

# Ops whose result changes with each size in their list, and that forget the other dimensions.
_GROWING = frozenset({"pad3d", "tile", "affine_grid"})

# The operand whose length decides the rank of the result.
_SETS_RANK = dict.fromkeys(("full", "empty", "gaussian", "uniform"), 0) | dict.fromkeys(
    ("reshape", "expand", "tile", "unsqueeze", "gather_nd"), 1
)

# Results that are given a wrong dtype.
_DTYPES: dict[str, Callable[[list[Any]], dict[int, str]]] = {
    **dict.fromkeys(("equal_all", "any", "all"), lambda args: {0: "bool"}),
    **dict.fromkeys(
        ("exp", "expm1", "log", "log2", "log10", "log1p"),
        lambda args: {0: "float32"} if is_exact(dtype_of(args[0])) else {},
    ),
    "viterbi_decode": lambda args: {0: dtype_of(args[0]), 1: "int64"},
    "generate_proposals": lambda args: {0: dtype_of(args[0]), 1: dtype_of(args[0]), 2: "int32"},
    "overlap_add": lambda args: {0: dtype_of(args[0])},
    "bincount": lambda args: {0: _count_dtype(args[1])},
    "matrix_rank": lambda args: {0: "int64"},
    "matrix_rank_tol": lambda args: {0: "int64"},
    "matrix_rank_atol_rtol": lambda args: {0: "int64"},
    "lstsq": lambda args: {2: "int32"},
    "unique": lambda args: {0: dtype_of(args[0])} | dict.fromkeys((1, 2, 3), _index_dtype(args[5])),
    "unique_consecutive": lambda args: dict.fromkeys((1, 2), _index_dtype(args[-1])),
    "yolo_box": lambda args: dict.fromkeys((0, 1), dtype_of(args[0])),
}
# Likewise for shapes.
_SHAPES: dict[str, Callable[[Shape], dict[int, Shape]]] = {
    "slogdet": lambda shape: {0: (2, *shape[:-2])},
    "matrix_nms": lambda shape: {0: (None, 6)},
    "viterbi_decode": lambda shape: {0: shape[:1], 1: (shape[0], None)},
}


def _index_dtype(dtype: object) -> str:
    return "int32" if dtype_named(dtype) == "int32" else "int64"


def _count_dtype(weights: Value | None) -> str:
    if weights is None:
        return "int64"
    return "float32" if dtype_of(weights) == "float32" else "float64"


def build(name: str, op: Callable[..., Any], args: list[Any]) -> object:
    """Make an op, with the types that its results will have at run time."""
    is_dynamic = any(None in dims(value) for value in _values(args))
    if name == "squeeze" and (is_dynamic or _values(args[1:])):
        return _squeeze(*args)
    if is_dynamic and name not in _TRUSTED and not name.endswith("_"):
        made: Any = _build_dynamic(name, op, args)  # one value, or a list of results
    else:
        made = op(*args)
    if name == "matmul":
        _broadcast_batches(made)
    elif name == "solve":
        retype(made, _solution_shape(*args))
    if name in _GROWING and any(isinstance(arg, list) and _values(arg) for arg in args):
        retype(made, _shape_for_any_sizes(op, args))
    if name in _DTYPES or name in _SHAPES:
        results = made if isinstance(made, list | tuple) else [made]
        for position, dtype in _DTYPES[name](args).items() if name in _DTYPES else ():
            if _values(results[position]):
                retype(results[position], dims(results[position]), dtype)
        for position, shape in _SHAPES[name](dims(args[0])).items() if name in _SHAPES else ():
            retype(results[position], shape)
    if isinstance(made, Value) and dtype_of(made) == "bool":
        made.stop_gradient = True  # Or `expand` and `tile` would reject it.
    return made


def _build_dynamic(name: str, op: Callable[..., Any], args: list[Any]) -> object:
    if name == "unbind" and dims(args[0])[args[1]] is None:
        _refuse(name)
    if name in _SETS_RANK and isinstance(shape := args[_SETS_RANK[name]], Value):
        if dims(shape)[-1:] == (None,):
            _refuse(name)
    try:
        made = op(*args)
    except (ValueError, RuntimeError, IndexError):
        # An unknown size may have to equal a known one, as in a square matrix.
        known = [*dict.fromkeys(size for value in _values(args) for size in dims(value) if size)]
        found = _sampled(op, args, [(size,) for size in dict.fromkeys([*_SAMPLES, *known])], 2)
        if not found:  # Each operand may need a size of its own, as in a chain of products.
            count = sum(None in dims(value) for value in _values(args))
            mixed = itertools.product(dict.fromkeys([*known, 1]), repeat=count)
            found = _sampled(op, args, itertools.islice(mixed, _MOST_SAMPLES), 1)
        if not found:
            raise
        made = op(*_resized(args, itertools.cycle(found[0][0])))
        others = found[1][1] if len(found) > 1 else [(None,) * v.ndim for v in _values(made)]
    else:
        first, *rest = map(dims, _values(args))
        may_broadcast = 1 in first and any(None in shape for shape in rest)
        if isinstance(made, Value) and dims(made) == first and not may_broadcast:
            return made
        found = _sampled(op, args, [(720,), (2,)], 1)
        others = found[0][1] if found else [dims(value) for value in _values(made)]
        if may_broadcast and not found:
            others = [tuple(None if n == 1 else n for n in shape) for shape in others]
    if len(others) != len(_values(made)):
        _refuse(name)
    for value, other in zip(_values(made), others, strict=True):
        if len(other) != value.ndim:
            _refuse(name)
        retype(value, [a if a == b else None for a, b in zip(dims(value), other, strict=True)])
    return made


def _broadcast_batches(product: Value) -> None:
    """Mend the shape of the product just made. Its factors may have been passed by keyword."""
    if 1 in dims(product)[:-2]:
        recorder().flush()
        factors = [var.tensor.shape for var in recorder().block.ops[-1].uses]
        if min(map(len, factors)) > 2:
            retype(product, [*_batch_shape(*factors), *dims(product)[-2:]])


def _batch_shape(*shapes: Shape) -> list[int | None]:
    """The leading axes of stacks of matrices, broadcast. Paddle's inference can leave a 1 there."""
    backwards = itertools.zip_longest(*(shape[-3::-1] for shape in shapes), fillvalue=1)
    sizes = [[n for n in column if n != 1] or [1] for column in backwards]
    return [next((n for n in column if n is not None), None) for column in reversed(sizes)]


def _solution_shape(matrices: Value, right: Value) -> list[int | None]:
    """Eager takes `right` for vectors if it has one for each matrix, and else for matrices."""
    vectors = dims(matrices)[:-1]
    if right.ndim == 1:
        return list(vectors)
    are_vectors = right.ndim == len(vectors) and all(
        size in (None, wanted) for size, wanted in zip(dims(right), vectors, strict=True)
    )
    if right.ndim == len(vectors):
        sizes = ((dimension(right, axis), dimension(matrices, axis)) for axis in range(right.ndim))
        fits = functools.reduce(operator.and_, (own == wanted for own, wanted in sizes))
        error = ConversionError(
            "`solve` gives another rank on this input than on others",
            "Give its right-hand side as many axes as its matrices have.",
        )
        check(fits != are_vectors, error)
    if are_vectors:
        return list(vectors)
    return [*_batch_shape(dims(matrices), dims(right)), *dims(right)[-2:]]


def _shape_for_any_sizes(op: Callable[..., Value], args: list[object]) -> list[int | None]:
    """What is known of a result's shape, although a list of sizes holds run-time ones."""

    def sample(arg: object, size: int) -> object:
        return [size if _values(n) else n for n in arg] if isinstance(arg, list) else arg

    with recorder().inside(Block()):
        first, second = (dims(op(*(sample(arg, size) for arg in args))) for size in (1, 2))
    return [a if a == b else None for a, b in zip(first, second, strict=True)]


def _sampled(
    op: Function, args: list[object], samples: Iterable[_Sample], wanted: int
) -> list[tuple[_Sample, list[Shape]]]:
    """The shapes of the results, for the first few sample sizes that the op accepts."""
    found: list[tuple[_Sample, list[Shape]]] = []
    with recorder().inside(Block()):
        for sample in samples:
            try:
                made = op(*_resized(args, itertools.cycle(sample)))
                found.append((sample, [dims(value) for value in _values(made)]))
            except (ValueError, RuntimeError, IndexError):
                continue
            if len(found) == wanted:
                break
    return found


def _resized(item: object, sizes: Iterator[int]) -> Any:
    if isinstance(item, list):
        return [_resized(part, sizes) for part in item]
    if isinstance(item, Value) and None in dims(item):
        size = next(sizes)
        return _seen_as(item, [size if n is None else n for n in dims(item)])
    return item


def _seen_as(value: Value, shape: list[int | None]) -> Value:
    """Make a value for the same variable, whose shape only Paddle's inference sees as `shape`."""
    other = value_of(recorder().var(value), stop_gradient=value.stop_gradient)
    set_shape(other, shape)
    return other


def _values(item: object) -> list[Value]:
    """The dense tensors in an argument or a result, which may be a list."""
    values = (leaf for leaf in leaves(item) if isinstance(leaf, Value))
    return [value for value in values if value.initialized() and value.is_dense_tensor_type()]


def _squeeze(x: Value, axes: Sequence[int]) -> Value:
    """Squeeze to one fixed rank, and check at run time that eager would reach it too.

    A named axis of unknown size must be 1, and an unnamed one must not be.
    """
    if _values(axes):
        _refuse("squeeze")
    shape = list(dims(x))
    for axis in [axis for axis in axes or range(x.ndim) if shape[axis] is None]:
        error = ConversionError(
            f"`squeeze` gives another rank on this input than on others: axis {axis} "
            f"{'is not' if axes else 'is'} of size 1 this time",
            "Name only the axes whose size is always 1, or use `reshape`.",
        )
        check(dimension(x, axis) != 1 if axes else dimension(x, axis) == 1, error)
        shape[axis] = 1 if axes else None
    axes = list(axes) or [axis for axis, size in enumerate(shape) if size == 1]
    return emit("squeeze", _seen_as(x, shape), axes) if axes else whole_view(x)


def _refuse(name: str) -> NoReturn:
    raise ConversionError(
        f"the rank or the number of the results of `{name}` depends on a dimension that is not "
        "known until the graph runs",
        "Give that dimension a fixed size.",
    )
