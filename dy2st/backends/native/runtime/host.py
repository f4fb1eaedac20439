"""The Python side of each site: raise, run one of Paddle's kernels, or hand over a result.

A loop may pass a site in every iteration, so all that can be is worked out beforehand.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from paddle import Tensor

from ....bridge import buffers
from ....bridge.eager_kernels import division_error
from ....bridge.memory import is_allocated
from ....ir import Op, TensorType
from ..sites import Delivery, Destination, Failure, Invocation, Site, Source
from .runners import located, runner_for

# It is given a call's held tensors, its results, and the address of the record.
Service: TypeAlias = Callable[[list[Tensor], list[Tensor], int], None]
# It is given the held tensors, and the words of the record that are still unread.
_Fetcher: TypeAlias = Callable[[list[Tensor], Iterator[int]], Tensor]
# It readies a result for compiled code, and gives its address and its unknown sizes.
_Receiver: TypeAlias = Callable[[Tensor], tuple[Tensor, int, Sequence[int]]]


def service_for(site: Site) -> Service:
    match site:
        case Failure():
            return _failure(site)
        case Delivery():
            return _delivery(site)
        case Invocation():
            return _invocation(site)


def _failure(site: Failure) -> Service:
    def fail(held: list[Tensor], results: list[Tensor], record: int) -> None:
        numbers = (ctypes.c_int64 * site.numbers).from_address(record)
        kind = division_error() if site.error is ZeroDivisionError else site.error
        raise kind(located(site.message.format(*numbers), site.location))

    return fail


def _delivery(site: Delivery) -> Service:
    fetch, words = _fetcher(site.source), ctypes.c_int64 * site.source.word_count

    def deliver(held: list[Tensor], results: list[Tensor], record: int) -> None:
        tensor = fetch(held, iter(words.from_address(record)))
        is_shared = site.source.held is not None and is_allocated(tensor)
        results[site.position] = buffers.contiguous_copy(tensor) if is_shared else tensor

    return deliver


def _invocation(site: Invocation) -> Service:
    run, fetchers = runner_for(site.call), [*map(_fetcher, site.operands)]
    receivers = [(one.held, _receiver(one, site.call.op)) for one in site.results]
    asked = ctypes.c_int64 * sum(source.word_count for source in site.operands)
    answered = ctypes.c_int64 * sum(1 + one.type.shape.count(None) for one in site.results)

    def invoke(held: list[Tensor], results: list[Tensor], record: int) -> None:
        words = iter(asked.from_address(record))
        made = run([fetch(held, words) for fetch in fetchers])
        addresses: list[ctypes.c_int64 | int] = []
        all_sizes: list[int] = []
        for tensor, (position, receive) in zip(made, receivers, strict=True):
            held[position], address, sizes = receive(tensor)
            addresses.append(address)
            all_sizes += sizes
        answered.from_address(record)[:] = [*addresses, *all_sizes]

    return invoke


def _fetcher(source: Source) -> _Fetcher:
    """A tensor in native memory is copied, since a kernel's result may be a view of its operand."""
    kind, position = source
    if position is not None:
        return lambda held, words: held[position]
    copy_from = buffers.copier(kind.dtype)
    return lambda held, words: copy_from(
        next(words), [next(words) if size is None else size for size in kind.shape]
    )


def _receiver(destination: Destination, op: Op) -> _Receiver:
    declared = destination.type
    unknown = [axis for axis, size in enumerate(declared.shape) if size is None]
    if destination.is_opaque:
        return lambda tensor: (tensor, 0, [0] * len(unknown))
    dtype, checked = buffers.paddle_dtype(declared.dtype), None

    def receive(tensor: Tensor) -> tuple[Tensor, int, Sequence[int]]:
        nonlocal checked  # the last shape that was found to fit
        is_ready = tensor is not None and (address := tensor.data_ptr()) and tensor.is_contiguous()
        if not (is_ready and (shape := tensor.shape) == checked and tensor.dtype is dtype):
            tensor = _as_declared(tensor, declared, op)
            address, shape = tensor.data_ptr(), tensor.shape
            checked = shape
        return tensor, address, [shape[axis] for axis in unknown]

    return receive


def _as_declared(tensor: Tensor, declared: TensorType, op: Op) -> Tensor:
    """A kernel's result in the memory that compiled code will read it from."""
    name = op.name.rpartition(".")[2]
    if tensor is None or not is_allocated(tensor):  # a workspace that this kernel has no use for
        if declared.is_inexact and declared.size:
            message = f"`{name}` left out a {declared} that is used afterwards"
            raise RuntimeError(located(message, op.location))
        return buffers.zeros([size or 0 for size in declared.shape], declared.dtype)
    found = buffers.type_of(tensor)
    if buffers.can_read_as(found, declared):
        return tensor if tensor.is_contiguous() else buffers.contiguous_copy(tensor)
    raise RuntimeError(located(f"`{name}` gave a {found}, and promised a {declared}", op.location))
