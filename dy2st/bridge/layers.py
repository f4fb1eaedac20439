"""How a Layer keeps its parts and hooks, and the marks that Paddle's own decorators leave."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import paddle
from paddle import Tensor
from paddle.base import dygraph, framework
from paddle.jit.dy2static.program_translator import ProgramTranslator, StaticFunction
from paddle.nn import decode
from paddle.nn.layer import norm, rnn

from .recorder import active

PRE_HOOKS, POST_HOOKS = "_forward_pre_hooks", "_forward_post_hooks"
PRE_HOOKS_WITH_KWARGS = "_forward_pre_hooks_with_kwargs_flag"
POST_HOOKS_WITH_KWARGS = "_forward_post_hooks_with_kwargs_flag"
CALL_PATH = (paddle.nn.Layer.__call__, paddle.nn.Layer._dygraph_call_func)  # to `forward`
BOOKKEEPING = ("_built",)  # what calling a Layer in static mode changes
BUFFERS = "_buffers"
TABLES = ("_parameters", "_sub_layers", BUFFERS)

# Paddle's converted layers are asked for their eager code, which Python's control flow can express.
MODE_QUERIES = {
    framework.in_dygraph_mode: True,
    paddle.in_dynamic_mode: True,
    framework.in_pir_mode: False,
}
NEST_MODULE = "paddle.utils.layers_utils"  # `map_structure` and its kin
CONVERTED_MODULES = (
    rnn.__package__ or "",
    decode.__name__,
    "paddle.nn.utils",
    "paddle.nn.quant",
    "paddle.quantization",
    NEST_MODULE,
    "paddle.vision.models",
    "paddle.distribution",
    "paddle.distributed.fleet.recompute.recompute",  # for `recompute_sequential`
)

TRANSLATOR = ProgramTranslator()  # only for its flag, which `paddle.jit.enable_to_static` sets
_OPTIONS = "___jit_transform_options___"


def table_holding(owner: object, name: str) -> str | None:
    """Which of a Layer's tables has `name`, unless its own dict or its class does."""
    if isinstance(owner, paddle.nn.Layer) and name not in (own := owner.__dict__):
        for table in TABLES:
            if name in own.get(table, ()):
                return None if hasattr(type(owner), name) else table
    return None


def has_members(layer: paddle.nn.Layer) -> bool:
    """Whether a Layer has parameters, buffers or sublayers."""
    return any(vars(layer).get(table) for table in TABLES)


def normalize_data_format(layer: object) -> None:
    """Batch norm respells its data format on its first call, which would cost a second trace."""
    if isinstance(layer, norm._BatchNormBase) and type(layer).__module__ == norm.__name__:
        layer._check_data_format(layer._data_format)


def is_marked_not_to_static(target: object) -> bool:
    """Whether `paddle.jit.not_to_static` was applied to a function or class."""
    options = getattr(target, _OPTIONS, None)
    return options is not None and not options.need_transform(options.ToStaticMode.AST)


def without_paddles_to_static(target: Any) -> Any:
    """The function or method that Paddle's `to_static` was given, if this is its result."""
    return target.dygraph_function if isinstance(target, StaticFunction) else target


def paddles_input_spec(target: object) -> object:
    return target._input_spec if isinstance(target, StaticFunction) else None


def is_paddles_static_function(target: object) -> bool:
    return isinstance(target, StaticFunction)


def without_data_parallel(layer: Any) -> Any:
    return layer._layers if isinstance(layer, paddle.DataParallel) else layer


@contextlib.contextmanager
def dynamic_mode() -> Iterator[None]:
    """Undo `paddle.enable_static` for a while. `paddle.Model` saves a Layer in static mode."""
    # Leaving Paddle's guard in a trace would make every new thread start in static mode.
    with contextlib.nullcontext() if paddle.in_dynamic_mode() or active() else dygraph.guard():
        yield


def shares_memory(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors may overlap. An LSTM's weights lie side by side in one allocation."""
    if first is second or not first._is_shared_buffer_with(second):
        return first is second
    if not (first.is_contiguous() and second.is_contiguous()):
        return True
    low, high = sorted((first, second), key=Tensor._offset)
    return bool(low._offset() + low._numel() * low.element_size() > high._offset())


def addresses(tensors: Iterable[Tensor]) -> list[int]:
    """Where each tensor's elements start, or 0 if it has none."""
    return [tensor.data_ptr() if tensor._is_initialized() else 0 for tensor in tensors]


def stands_alone(tensors: list[Tensor], position: int) -> bool:
    """Whether none of the others lies in the allocation of one tensor."""
    return bool(sum(map(tensors[position]._is_shared_buffer_with, tensors)) <= 1)


def first_overlap(tensors: list[Tensor], written: Collection[int]) -> tuple[int, int] | None:
    """The positions of one of the `written` tensors and of another that may share its memory."""
    allocations = [  # A placeholder, such as an LSTM's dropout state, has none.
        tensor.data_ptr() - tensor._offset() if tensor._is_initialized() else ~at
        for at, tensor in enumerate(tensors)
    ]
    if len(set(allocations)) == len(tensors):
        return None
    starts = (tensor._offset() if tensor.is_contiguous() else -1 for tensor in tensors)
    order = sorted(zip(allocations, starts, range(len(tensors)), strict=True))
    for _, group in itertools.groupby(order, operator.itemgetter(0)):
        reaching: list[int] = []  # The tensors come by offset, so one that misses is behind us.
        for *_, at in group:
            reaching = [other for other in reaching if shares_memory(tensors[other], tensors[at])]
            for other in reaching:
                if at in written or other in written:
                    return (other, at) if other in written else (at, other)
            reaching.append(at)
    return None


mark_written = Tensor._bump_inplace_version


def overwrite(target: Tensor, value: Tensor, *, keeps_leaf: bool = True) -> None:
    """Write through to a tensor's memory, as an in-place op would, views and autograd included."""
    is_leaf = target.is_leaf and not target.stop_gradient
    is_constant = value.stop_gradient or (is_leaf and keeps_leaf)
    if is_constant and target.is_contiguous() and not target._offset():
        target.copy_(value if value.stop_gradient else value.detach(), True)
        target._bump_inplace_version()
        return
    with paddle.set_grad_enabled(paddle.is_grad_enabled() and not is_constant):
        if target.ndim and (is_constant or not is_leaf):
            target[...] = value
        else:  # That has no case for a scalar, and gives a leaf no history.
            paddle.assign(value, target)
