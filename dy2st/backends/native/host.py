"""The Python side of each site: raise, run one of Paddle's kernels, or hand over a result."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from paddle import Tensor

from ...bridge import buffers
from ...bridge.eager_kernels import Tensors, division_error, kernel_for
from ...bridge.memory import is_allocated
from ...errors import Location
from ...ir import Block, Graph, Input, Op, Operand, TensorType, Var
from ..base import DEFAULT, backend_named
from .array_ops import Call
from .sites import Delivery, Destination, Failure, Invocation, Site, Source

# It is given a call's held tensors, its results, and the address of the record.
Service: TypeAlias = Callable[[list[Tensor], list[Tensor], int], None]
# From a tensor for each of an op's `uses`, to one for each of the results that are wanted.
Runner: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]

_WORDS = ctypes.POINTER(ctypes.c_int64)


def service_for(site: Site) -> Service:
    match site:
        case Failure():
            return functools.partial(_fail, site)
        case Delivery():
            return functools.partial(_deliver, site)
        case Invocation():
            return functools.partial(_invoke, site, _runner(site.call))


def _fail(site: Failure, held: list[Tensor], results: list[Tensor], record: int) -> None:
    numbers = itertools.islice(_read(record), site.numbers)
    kind = division_error() if site.error is ZeroDivisionError else site.error
    raise kind(_located(site.message.format(*numbers), site.location))


def _deliver(site: Delivery, held: list[Tensor], results: list[Tensor], record: int) -> None:
    tensor = _fetch(site.source, held, _read(record))
    is_shared = site.source.held is not None and is_allocated(tensor)
    results[site.position] = buffers.contiguous_copy(tensor) if is_shared else tensor


def _invoke(
    site: Invocation, run: Runner, held: list[Tensor], results: list[Tensor], record: int
) -> None:
    words = _read(record)
    made = run([_fetch(source, held, words) for source in site.operands])
    addresses, sizes = [], []
    for tensor, destination in zip(made, site.results, strict=True):
        unknown = [axis for axis, size in enumerate(destination.type.shape) if size is None]
        if destination.is_opaque:
            addresses.append(0)
            sizes += [0] * len(unknown)
        else:
            tensor = _as_declared(tensor, destination, site.call.op)
            addresses.append(tensor.data_ptr())
            sizes += [tensor.shape[axis] for axis in unknown]
        held[destination.held] = tensor
    answer = addresses + sizes
    ctypes.memmove(record, struct.pack(f"{len(answer)}q", *answer), 8 * len(answer))


def _read(record: int) -> Iterator[int]:
    return map(ctypes.cast(record, _WORDS).__getitem__, itertools.count())


def _fetch(source: Source, held: list[Tensor], words: Iterator[int]) -> Tensor:
    """A tensor in native memory is copied, since a kernel's result may be a view of its operand."""
    if source.held is not None:
        return held[source.held]
    address = next(words)
    shape = [next(words) if size is None else size for size in source.type.shape]
    return buffers.copy_from(address, shape, source.type.dtype)


def _as_declared(tensor: Tensor, destination: Destination, op: Op) -> Tensor:
    """A kernel's result in the memory that compiled code will read it from."""
    declared = destination.type
    if tensor is None or not is_allocated(tensor):  # a workspace that this kernel has no use for
        return buffers.zeros([size or 0 for size in declared.shape], declared.dtype)
    found = TensorType(buffers.dtype_name(tensor), tuple(tensor.shape))
    is_same_element = declared.dtype == found.dtype and declared.size == found.size == 1
    if declared.admits(found) or is_same_element:
        return tensor if tensor.is_contiguous() else buffers.contiguous_copy(tensor)
    name = op.name.rpartition(".")[2]
    raise RuntimeError(_located(f"`{name}` gave a {found}, and promised a {declared}", op.location))


def _located(message: str, at: Location | None) -> str:
    return f"{message}\n  {at}  {at.text.strip()}" if at else message


# Running one op


def _runner(call: Call) -> Runner:
    op = call.op
    if "action" in op.attrs:
        return functools.partial(_act, op)
    used = [n for n, output in enumerate(op.outputs) if set(_members(output)) & set(call.results)]
    kernel = kernel_for(op, used)
    if kernel is None:
        return _program_for(call)

    def run(tensors: list[Tensor]) -> list[Tensor]:
        try:
            outputs = kernel(_grouped(op.inputs, tensors))
        except Exception as error:
            raise type(error)(_located(str(error).rstrip(), op.location)) from None
        made: dict[Var, Tensor] = {}
        for position in used:
            variables, given = op.outputs[position], outputs[position]
            members = [given] if isinstance(variables, Var) else given or ()
            made.update(zip(_members(variables), members, strict=True))
        return [made[var] for var in call.results]

    return run


def _act(op: Op, tensors: list[Tensor]) -> list[Tensor]:
    """Run a `print` or a `raise`. Its action may keep what it is given."""
    op.attrs["action"](*_grouped(op.inputs, [buffers.contiguous_copy(x) for x in tensors]))
    return []


def _program_for(call: Call) -> Runner:
    """An op that has no eager kernel runs as a program of its own on the default backend."""
    alone = Block([*dict.fromkeys(call.op.uses)], [call.op], call.results)
    positions = [call.op.uses.index(var) for var in alone.args]
    graph = Graph(alone.copy({}), [Input("operand")] * len(positions))
    program = backend_named(DEFAULT).compile(graph)
    return lambda tensors: program([tensors[position] for position in positions])


def _members(operand: Operand) -> Sequence[Var]:
    return [operand] if isinstance(operand, Var) else operand or ()


def _grouped(operands: Sequence[Operand], tensors: list[Tensor]) -> list[Tensors]:
    """A flat list of tensors, nested as an op's operands are."""
    remaining = iter(tensors)

    def take(operand: Operand) -> Tensors:
        if isinstance(operand, tuple):
            return [next(remaining) for _ in operand]
        return None if operand is None else next(remaining)

    return [take(operand) for operand in operands]
