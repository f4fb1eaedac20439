"""Write a pure graph as a PIR program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core
from paddle.base.libpaddle import pir
from paddle.static import Program

from ...bridge.recorder import Value, recording, without_auto_cast
from ...bridge.templates import template_of
from ...errors import Location
from ...ir import FLAG, Block, Graph, ListType, Op, Operand, TensorType, Type, Var, dtypes, flat
from ...ir.constants import Array
from ...ir.ops import fills, info, is_kernel
from . import callbacks
from .copy_insertion import overwritten, plan_copies
from .empties import with_empties_backed
from .kept_buffers import garbage_batch, kept_buffers
from .ragged_concat import without_ragged_concats

_Item = TypeVar("_Item")

_WITH_OPERANDS = pir.CloneOptions(False, True, False)
# Tensor arrays have no kernels for these dtypes, so they hold a wider one.
_WIDER = {"uint8": "int32", "int8": "int32", "int16": "int32", "bfloat16": "float32"}
_SHAREABLE = ("bool", "int32", "int64", "float16", "float32", "float64")


@dataclass
class Written:
    """A program without fetch ops, and what must be kept beside it."""

    program: Program
    inputs: list[Value] = field(default_factory=list)  # a PIR value for each graph input
    results: list[Value] = field(default_factory=list)  # distinct, and sharing memory with nothing
    graph: Graph | None = None  # as it was written, after the writer's own rewrites
    values: dict[Var, Value] = field(default_factory=dict)  # a PIR value for each variable
    constants: dict[str, Array] = field(default_factory=dict)  # by `builtin.parameter` name
    # A failed run leaves its arrays full, and buffers in variables that should have none.
    survives_failure: bool = True
    block_count: int = 1
    garbage_batch: int = 0  # bytes
    callbacks: list[callbacks.Callback] = field(default_factory=list)
    locations: dict[str, Location] = field(default_factory=dict)  # by an op's call stack


def write(graph: Graph, *, portable: bool = False) -> Written:
    """Input `i` is a `pd_op.data` named `x{i}`.

    The program never overwrites an input. A `portable` one needs no Python and survives Paddle's
    own passes: `raise` is an assertion, and `print` is left out. Any other is for `Executable`.
    """
    with building(Program()) as program:
        graph = with_empties_backed(without_ragged_concats(graph))
        return _Writer(graph, Written(program, graph=graph), portable).write()


@contextlib.contextmanager
def building(program: Program) -> Iterator[Program]:
    """Make Paddle's functions append to `program`."""
    with without_auto_cast(), recording(Block()), paddle.static.program_guard(program, Program()):
        yield program


class _Writer:
    def __init__(self, graph: Graph, written: Written, portable: bool) -> None:
        self._body, self._written, self._portable = graph.body, written, portable
        self._plan = plan_copies(graph.body, exclusive=portable)
        self._kept = set() if portable else kept_buffers(graph.body, self._plan)
        self._values = written.values
        self._types: dict[Type, pir.Type] = {}
        self._samples = Program()  # holds ops that are made only to be copied
        self._parameter_op: pir.Operation | None = None

    def write(self) -> Written:
        for position, var in enumerate(self._body.args):
            self._values[var] = _data(f"x{position}", var.type)
            self._written.inputs.append(self._values[var])
        self._written.results = self._block(self._body)
        self._written.block_count += sum(len(op.blocks) for op in self._body.walk())
        self._written.garbage_batch = garbage_batch(self._body, self._kept)
        return self._written

    def _block(self, block: Block) -> list[Value]:
        """Append a block's ops, and return its results."""
        for op in block.ops:
            if op.name == "if":
                self._if(op)
            elif op.name == "while":
                self._while(op)
            elif is_kernel(op):
                self._kernel(op)
            else:
                self._values.update(zip(op.results, self._own_op(op), strict=True))
        return [self._take(block, position, var) for position, var in enumerate(block.results)]

    def _take(self, user: Op | Block, position: int, var: Var) -> Value:
        value = self._values[var]
        return _C_ops.assign(value) if (user, position) in self._plan.copies else value

    # Paddle's ops

    def _kernel(self, op: Op) -> None:
        source, mapping = template_of(op), pir.IrMapping()
        operands = [self._operand(op, position, one) for position, one in enumerate(op.inputs)]
        for old, new in zip(source.operands_source(), operands, strict=True):
            if new is not None and old.initialized():
                mapping.add(old, new)
        made = source.clone(mapping, _WITH_OPERANDS)
        # The template may have had one value in two places where this op has two.
        for position, new in enumerate(operands):
            if new is not None:
                made.operand(position).set_source(new)
        self._locate(made, op)
        self._written.survives_failure &= fills(op)
        for value, output in zip(made.results(), op.outputs, strict=True):
            if isinstance(output, Var):
                self._values[output] = self._typed(value, output.type)
                if output in self._kept:
                    value.persistable = True
            elif output:
                value.set_type(pir.create_vec_type([self._type(var.type) for var in output]))
                self._values.update(zip(output, _C_ops.builtin_split(value), strict=True))

    def _operand(self, op: Op, position: int, operand: Operand) -> Value | None:
        if isinstance(operand, Var):
            return self._take(op, position, operand)
        if operand is None:
            return None
        return _C_ops.builtin_combine([self._take(op, position, var) for var in operand])

    def _locate(self, made: pir.Operation, op: Op) -> None:
        """Paddle quotes an op's call stack when its kernel fails."""
        if op.location is not None and not self._portable:
            label = f"<dy2st {hash(op.location):x}>"
            self._written.locations[label] = op.location
            made.callstack = [label]

    # Control flow

    def _if(self, op: Op) -> None:
        made = pir.build_if_op(self._values[op.uses[0]])
        yielded = [var not in self._plan.in_place for var in op.results]
        results = _chosen(op.results, yielded)
        branches = []
        for block, target in zip(op.blocks, (made.true_block(), made.false_block()), strict=True):
            with target:
                values = self._block(block)
                branches.append(_chosen(values, yielded))
                pir.cf_yield(branches[-1])
        self._values.update(zip(op.results, values, strict=True))
        # Paddle wants one type from both branches, and one value may be yielded as two types.
        with self._retyped([*branches[0], *branches[1]], FLAG):
            made.update_output()
        self._bind(results, made.results())

    def _while(self, op: Op) -> None:
        [loop] = op.blocks
        test, *initial = (self._take(op, position, var) for position, var in enumerate(op.uses))
        carried = [var not in self._plan.in_place for var in op.results]
        self._values.update(zip(loop.args + op.results, initial * 2, strict=True))
        args, results = _chosen(loop.args, carried), _chosen(op.results, carried)
        for position, arg in enumerate(loop.args):
            place = op, position + 1
            if carried[position] and place in self._plan.lent and place not in self._plan.copies:
                can_share = isinstance(arg.type, TensorType) and arg.type.dtype in _SHAREABLE
                lend = _C_ops.share_data_ if can_share else _C_ops.assign
                initial[position] = lend(initial[position])
        starts = [self._as(v, var) for v, var in zip(_chosen(initial, carried), args, strict=True)]
        made = pir.build_while_op(test, starts)
        with made.body() as body:
            # Copies: the originals point into the block, and Paddle leaks some past its death.
            self._bind(args, [pir.Value(arg) for arg in body.args()])
            if not self._portable and not op.attrs.get("once"):
                callbacks.append_signal_check(self._signal_flag)
            test, *following = self._block(loop)
            pairs = zip(_chosen(following, carried), args, strict=True)
            pir.cf_yield([test, *(self._as(value, var) for value, var in pairs)])
        self._bind(results, made.as_operation().results())

    @functools.cached_property
    def _signal_flag(self) -> Value:
        return self._parameter(callbacks.SIGNAL_FLAG, FLAG, is_global=True)

    def _as(self, value: Value, var: Var) -> Value:
        """`value`, with the type of the variable that it lands in if Paddle would check that."""
        return self._typed(value, var.type) if self._portable else value

    def _bind(self, variables: Sequence[Var], values: Sequence[Value]) -> None:
        for var, value in zip(variables, values, strict=True):
            self._values[var] = self._typed(value, var.type)

    @contextlib.contextmanager
    def _retyped(self, values: Sequence[Value], kind: Type) -> Iterator[None]:
        before = [value.type() for value in values]
        for value in values:
            self._typed(value, kind)
        yield
        for value, old in zip(values, before, strict=True):
            value.set_type(old)

    # Our other ops

    def _own_op(self, op: Op) -> list[Value]:
        if info(op).on_lists:
            return [self._typed(self._list_op(op), op.results[0].type)]
        match op.name:
            case "constant":
                return [self._constant(op.attrs["value"], op.results[0].tensor.dtype)]
            case "undefined":
                return [self._undefined(var.type) for var in op.results]
            case "detach" | "custom_gradient":
                return [self._values[var] for var in flat(op.inputs[-1:])]
            case "print" | "python" | "raise" if not self._portable:
                lengths = [len(list(flat([operand]))) for operand in op.inputs]
                callback = callbacks.Callback(op.attrs["action"], lengths)
                self._written.callbacks.append(callback)
                number = self._constant(np.array(callback.number), "int64")
                done = callbacks.append_call(number, [self._values[var] for var in op.uses])
                return [self._typed(callbacks.append_result(done), var.type) for var in op.results]
            case "raise":
                pir.build_assert_op(self._constant(np.array([False]), "bool"), [], 0)
            case "print":
                pass
            case _:
                raise ValueError(f"`{op.name}` has no place in a pure graph")
        return []

    def _list_op(self, op: Op) -> Value:
        if op.name == "list.new":
            array = self._undefined(op.results[0].type)
            for var in op.uses:
                array = self._store(array, var, _C_ops.array_length(array))
            return array
        items, *rest = op.uses
        array = self._take(op, 0, items) if overwritten(op) else self._values[items]
        match op.name:
            case "list.append":
                length = _C_ops.array_length(array)
                length.persistable = not self._portable  # a kept buffer, which the write only reads
                return self._store(array, rest[0], length)
            case "list.set":
                return self._store(array, rest[1], self._values[rest[0]])
            case "list.pop":
                return self._updated(array, _C_ops.array_pop(array, -1).get_defining_op().result(0))
            case "list.length":
                return _C_ops.reshape(_C_ops.array_length(array), [])
            case "list.get":
                return self._loaded(_C_ops.array_read(array, self._values[rest[0]]), op)
            case _:
                joined, _ = _C_ops.array_to_tensor(array, op.attrs["axis"], op.name == "list.stack")
                return self._loaded(joined, op)

    def _store(self, array: Value, item: Var, index: Value) -> Value:
        value, dtype = self._values[item], item.tensor.dtype
        if dtype in _WIDER:
            value = _C_ops.cast(value, getattr(paddle, _WIDER[dtype]))
        kind, value.stop_gradient = array.type(), True  # The op reads that without looking for it.
        changed = _C_ops.array_write_(array, value, index)
        array.set_type(kind)  # Paddle narrows it to this item's shape.
        return self._updated(array, changed)

    def _updated(self, array: Value, changed: Value) -> Value:
        """Pick the name for an array after a write. Paddle's passes merge reads of the old one."""
        changed.set_type(array.type())
        changed.stop_gradient = True  # The next op reads this attribute without looking for it.
        return changed if self._portable else array

    def _loaded(self, value: Value, op: Op) -> Value:
        self._locate(value.get_defining_op(), op)
        dtype = op.results[0].tensor.dtype
        return _C_ops.cast(value, getattr(paddle, dtype)) if dtype in _WIDER else value

    def _undefined(self, kind: Type) -> Value:
        if isinstance(kind, ListType):
            self._written.survives_failure = False
            return self._typed(_new_array(kind), kind)
        shape = [1 if n is None else n for n in kind.shape]
        if self._portable:
            return _C_ops.full(shape, 0, getattr(paddle, kind.dtype), core.Place())
        return self._constant(np.zeros(shape, dtypes.numpy_dtype(kind.dtype)), kind.dtype)

    def _constant(self, array: Array, dtype: str) -> Value:
        kind = TensorType(dtype, array.shape)
        if self._portable and array.size == 1 and array.dtype.kind in "bif":
            number = array.item()
            if abs(number) < 2**31:  # `full` keeps its value as a double, and JSON has no NaN.
                return _C_ops.full(array.shape, number, getattr(paddle, dtype), core.Place())
        name = f"constant{len(self._written.constants)}"
        self._written.constants[name] = array
        return self._parameter(name, kind, is_global=self._portable)

    def _parameter(self, name: str, kind: Type, *, is_global: bool) -> Value:
        """A value that the executor finds by name in its scope, at no cost to a call."""
        if self._parameter_op is None:
            with self._sampling():
                zero = paddle.nn.initializer.Constant()
                sample = paddle.pir.core.create_parameter("float32", [], initializer=zero)
                sample.trainable, sample.stop_gradient = False, True
                self._parameter_op = sample.get_defining_op()
        made = self._parameter_op.clone(pir.IrMapping(), _WITH_OPERANDS)
        made.set_str_attr("parameter_name", name)
        first = self._written.program.global_block().front()
        if is_global and first.id() != made.id():  # Moving an op before itself ends the process.
            made.move_before(first)
        return self._typed(made.result(0), kind)

    # Types

    def _typed(self, value: Value, kind: Type) -> Value:
        value.set_type(self._type(kind))
        return value

    def _type(self, kind: Type) -> pir.Type:
        if kind not in self._types:
            with self._sampling():
                if isinstance(kind, ListType):
                    sample = _new_array(kind)
                    stored = TensorType(_stored_dtype(kind), kind.item.shape)
                    _C_ops.array_write_(sample, _data("", stored), _C_ops.array_length(sample))
                else:
                    sample = _data("", kind)
                self._types[kind] = sample.type()
        return self._types[kind]

    @contextlib.contextmanager
    def _sampling(self) -> Iterator[None]:
        point = pir.get_current_insertion_point()
        with paddle.static.program_guard(self._samples, Program()):
            yield
        pir.set_insertion_point(point)


def _data(name: str, kind: Type) -> Value:
    assert isinstance(kind, TensorType)
    shape = [-1 if n is None else n for n in kind.shape]
    return _C_ops.data(name, shape, getattr(paddle, kind.dtype), core.Place())


def _stored_dtype(kind: ListType) -> str:
    return _WIDER.get(kind.item.dtype, kind.item.dtype)


def _new_array(kind: ListType) -> Value:
    return _C_ops.create_array(getattr(paddle, _stored_dtype(kind)))


def _chosen(items: Sequence[_Item], flags: Sequence[bool]) -> list[_Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]
