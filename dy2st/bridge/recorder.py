"""Run Paddle's API in static mode, and read the ops that it makes into our graph.

Paddle only ever appends straight-line ops to one scratch block. Control flow, and which block an
op belongs to, exist on our side alone, so that an abandoned attempt is simply dropped.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NamedTuple, TypeAlias, TypeVar

import paddle
from paddle import _C_ops
from paddle.base import core, framework
from paddle.base.libpaddle import pir

from ..concurrency import forks, interrupts, turns
from ..concurrency.changes import SharedChange
from ..errors import ConversionError, Location, user_location
from ..ir import Block, Op, Operand, TensorType, Type, Var
from ..ir.constants import frozen
from ..ir.ops import keeps_state
from .native_flags import quiet

Value: TypeAlias = paddle.pir.Value
_T = TypeVar("_T")

# Paddle has one current program for the whole process, to which it appends every op.
_PROGRAM_LOCK = forks.guarded(threading.RLock())
_current: Recorder | None = None  # the recorder that has made its program the current one

_data = _C_ops.data  # A trace intercepts the calls that go through the module.

_BOOKKEEPING = ("op_callstack", "stop_gradient", "persistable", "struct_name", "op_role")
# Python code that asks for the real stack has one of these names in it. Paddle's C++ has no frame.
_ASKERS = frozenset({"extract_stack", "traceback"})
_thread = threading.local()
_NO_CASTS, _NOTHING = core.AmpLevel.O0, contextlib.nullcontext()


class Template(NamedTuple):
    """A PIR op, the program that owns its memory, and what it said when it was read."""

    op: pir.Operation
    program: paddle.static.Program
    name: str
    attrs: dict[str, object]


class _Mark(NamedTuple):
    """The line and grad mode of the scratch block's ops from the last mark up to `end`."""

    end: int
    location: Location | None
    differentiable: bool


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("paddle.")


def attributes_of(source: pir.Operation) -> dict[str, object]:
    """A PIR op's attributes as plain data: tuples for lists, and names for dtypes and places."""
    return {key: _plain(value) for key, value in source.attrs().items() if key not in _BOOKKEEPING}


def _plain(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if isinstance(value, core.DataType):
        return "undefined" if value == core.DataType.UNDEFINED else dtype_name(value)
    if isinstance(value, core.Place):  # It prints as `Place(gpu:0)` or `Place(undefined:0)`.
        name = str(value).removeprefix("Place(").removesuffix(")")
        return "undefined" if name == "undefined:0" else name
    return value


def type_of(tensor: paddle.Tensor | Value) -> TensorType:
    """The type of an eager tensor or of a PIR value."""
    return TensorType(dtype_name(tensor.dtype), tuple(None if n < 0 else n for n in tensor.shape))


def active() -> Recorder | None:
    """The recorder that this thread is running under, if any."""
    return getattr(_thread, "recorder", None)


def routing() -> Recorder | None:
    """That recorder, if it is one that routed patches apply to."""
    recorder = getattr(_thread, "recorder", None)
    return recorder if recorder and recorder.is_routed else None


class Recorder:
    """Appends the ops that Paddle's functions make to `block`. Get one from `recording`."""

    def __init__(self, block: Block) -> None:
        self.block, self.is_routed = block, False
        self.lift: Callable[[paddle.Tensor], Value] = (
            self._lift_as_constant
        )  # eager tensor -> value
        self.before_rebind: Callable[[Value], None] = lambda value: None
        self._archive = paddle.static.Program()
        self._scratch = paddle.static.Program()
        self._pending = self._scratch.global_block()
        self._marks: list[_Mark] = []
        self._vars: dict[int, Operand] = {}
        self._homes: dict[Var, Block] = {}
        self._open = {block}
        self._has_lock = False

    def build(self, op: Callable[..., _T], /, *args: object, **kwargs: object) -> _T:
        """Call one of Paddle's op builders, with this recorder's program as the current one."""
        try:
            self._take_program()
            return op(*args, **kwargs)
        finally:
            self.release_program()

    def release_program(self) -> None:
        """Let other threads make ops. It is due after a builder that `build` did not call."""
        if self._has_lock:
            self._has_lock = False
            _PROGRAM_LOCK.release()
            turns.note_progress()

    def _take_program(self) -> None:
        if not self._has_lock:
            self._has_lock = _PROGRAM_LOCK.acquire()
        if _current is not self:
            _make_current(self)

    def var(self, value: Value | paddle.Tensor) -> Var:
        """The variable that a PIR value, or an eager tensor, stands for."""
        if not isinstance(value, paddle.pir.Value):
            value = self.lift(value)
        if value.hash() not in self._vars:
            self.flush()
        var = self._operand(value)
        assert isinstance(var, Var)
        return var

    def has_made(self, value: Value) -> bool:
        self.flush()
        return value.hash() in self._vars

    def value(self, var: Var, *, stop_gradient: bool = True) -> Value:
        """A new PIR value that stands for a tensor variable, to hand to Paddle's functions."""
        shape = [-1 if n is None else n for n in var.tensor.shape]
        value = self.build(_placeholder, shape, var.tensor.dtype)
        value.stop_gradient = stop_gradient
        self._vars[value.hash()] = var
        return value

    def rebind(self, value: Value, var: Var, *, quietly: bool = False) -> None:
        """Make every reference to `value` stand for `var` from here on, shape included."""
        self.flush()
        if not quietly:
            self.before_rebind(value)
        self._vars[value.hash()] = var
        if type_of(value) != var.type:
            value.set_type(self.value(var).type())

    def add(
        self,
        name: str,
        inputs: Sequence[Operand] = (),
        types: Sequence[Type] = (),
        blocks: Sequence[Block] = (),
        **attrs: object,
    ) -> list[Var]:
        """Append one of our own ops, and return its results."""
        self.flush()
        results = [Var(one) for one in types]
        op = Op(name, list(inputs), list(results), attrs, list(blocks), user_location())
        op.differentiable = paddle.is_grad_enabled()
        self._append(op)
        return results

    def constant(self, array: object) -> Value:
        """A PIR value that holds a copy of a NumPy array, exactly."""
        array = frozen(array)
        kind = TensorType(array.dtype.name, array.shape)
        return self.value(self.add("constant", types=[kind], value=array)[0])

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Append to another block for a while."""
        self.flush()
        outer, self.block = self.block, block
        opened = block not in self._open
        self._open.add(block)
        self._homes.update(dict.fromkeys(block.args, block))
        try:
            yield
        finally:
            self.flush()
            self.block = outer
            if opened:
                self._open.remove(block)

    def open_blocks(self) -> list[Block]:
        self.flush()
        return list(self._open)

    def home(self, var: Var) -> Block:
        """The block that defines a variable which is not an input."""
        return self._homes[var]

    def is_visible(self, var: Var) -> bool:
        """Whether the current block may use `var`."""
        return var not in self._homes or self._homes[var] in self._open

    def flush(self) -> None:
        """Move the ops that Paddle has made since the last flush into the current block."""
        if not len(self._pending):
            return
        if not self._marks or self._marks[-1].end < len(self._pending):
            self._note_op()
        marks, self._marks = self._marks[::-1], []
        archive, made = self._archive.global_block(), self._pending.ops
        for source in made:
            archive.move_op_to_block_end(source)
        for position, source in enumerate(made):
            while marks[-1].end <= position:
                marks.pop()
            self._read(source, marks[-1])

    def _read(self, source: pir.Operation, mark: _Mark) -> None:
        name, results = source.name(), source.results()
        if name == "pd_op.data" and results[0].hash() in self._vars:
            return
        if source.num_regions() or name in ("pd_op.data", "builtin.parameter"):
            raise ConversionError(
                f"`{name.partition('.')[2]}` builds a static program by hand",
                "Use Python's `if` and `while`, and create layers and parameters beforehand.",
            )
        inputs = [self._operand(value) for value in source.operands_source()]
        if name == "builtin.combine":
            self._vars[results[0].hash()] = tuple(var for var in inputs if isinstance(var, Var))
            return
        if name == "builtin.split":
            assert isinstance(inputs[0], tuple)
            self._vars.update(zip([value.hash() for value in results], inputs[0], strict=True))
            return
        outputs = [self._define(value) for value in results]
        attrs = attributes_of(source)
        op = Op(name, inputs, outputs, attrs, [], mark.location, mark.differentiable)
        self._append(op)
        if name == "pd_op.share_data_":
            op.name = "detach"
            return
        op.template = Template(source, self._archive, name, dict(attrs))
        if name.endswith("_"):
            op.reuses = pir.get_op_inplace_info(source)
            self._spell_out_writes(op, results)

    def _spell_out_writes(self, op: Op, results: list[Value]) -> None:
        """Follow an in-place op with a `write` to each operand that it changes."""
        if keeps_state(op):
            return
        for output, operand in op.reuses.items():
            new, target = op.outputs[output], op.inputs[operand]
            if isinstance(new, Var) and isinstance(target, Var):
                if len(new.tensor.shape) == len(target.tensor.shape):
                    write = Op("write", [target, new], [], {}, [], op.location, op.differentiable)
                    self._append(write)
                    self._vars[results[output].hash()] = target

    def _append(self, op: Op) -> None:
        self.block.ops.append(op)
        for var in op.results:
            self._homes[var] = self.block

    def _operand(self, value: Value) -> Operand:
        if not value.initialized():
            return None
        try:
            return self._vars[value.hash()]
        except KeyError:
            raise ConversionError(
                "a graph value from another trace is used here",
                "Code that is not converted must not keep the tensors that it is given.",
            ) from None

    def _define(self, value: Value) -> Operand:
        defined: Operand
        if not value.initialized():
            return None
        if value.is_dense_tensor_type():
            defined = Var(type_of(value))
        elif value.is_combine() or str(value.type()).startswith("vec["):
            defined = tuple(Var(type_of(item)) for item in value.type().as_vec_type().as_list())
        else:
            raise ConversionError(
                "only dense tensors can be traced: sparse tensors and tensor arrays cannot",
                "Use a dense tensor, or a Python list of them.",
            )
        self._vars[value.hash()] = defined
        return defined

    def _lift_as_constant(self, tensor: paddle.Tensor) -> Value:
        with eager_mode():
            array = tensor.numpy()
        return self.constant(array)

    def _note_op(self) -> None:
        self._marks.append(_Mark(len(self._pending), user_location(), paddle.is_grad_enabled()))


def _placeholder(shape: list[int], dtype: str) -> Value:
    return _data("", shape, getattr(paddle, dtype), core.Place())


@contextlib.contextmanager
def recording(block: Block, *, runs_users_code: bool = False) -> Iterator[Recorder]:
    """Put this thread in static mode, and record what it builds into `block`.

    A pass makes new ops this way: `r.var(paddle.add(r.value(a), r.value(b)))`. No other thread
    makes any until it is done. With `runs_users_code`, they are kept out only while an op is made.

    The values die with the recorder, and touching a dead one ends the process. Keep it in a local:
    a traceback that holds values then holds that frame too.
    """
    if not framework.use_pir_api():
        raise RuntimeError("dy2st needs Paddle's PIR, which FLAGS_enable_pir_api=0 turns off")
    with interrupts.deferred(), _HOOKS:
        recorder = Recorder(block)
        with _thread_mode(None, recorder), (_sharing if runs_users_code else _owning)(recorder):
            try:
                yield recorder
                recorder.flush()
            finally:
                recorder.release_program()
                for source in recorder._pending.ops:
                    recorder._archive.global_block().move_op_to_block_end(source)


@contextlib.contextmanager
def _owning(recorder: Recorder) -> Iterator[None]:
    global _current
    with _PROGRAM_LOCK, paddle.static.program_guard(recorder._scratch):
        outer, _current = _current, recorder
        try:
            yield
        finally:
            _current = outer


@contextlib.contextmanager
def _sharing(recorder: Recorder) -> Iterator[None]:
    """Such recordings end in any order, so none can put back the program that it found."""
    with _PROGRAM_LOCK:
        _make_current(recorder)
    try:
        yield
    finally:
        with _PROGRAM_LOCK:
            if _current is recorder:
                _make_current(None)


def _make_current(recorder: Recorder | None) -> None:
    global _current
    paddle.pir.core.switch_main_program(recorder._scratch if recorder else _IDLE_PROGRAM)
    _current = recorder


def _cast_argument(argument: object) -> object:
    """Paddle's C++ asks this of each operand, just before it makes an op."""
    if (recorder := active()) is not None:
        if isinstance(argument, core.eager.Tensor):
            argument = recorder.lift(argument)
        recorder._take_program()
    return argument


@contextlib.contextmanager
def _hooks() -> Iterator[None]:
    global _current
    with (
        paddle.static.program_guard(_IDLE_PROGRAM, paddle.static.Program()),
        paddle.pir.core.static_op_arg_cast_guard(_cast_argument),
        _stack_hook(),
        quiet(),
    ):
        place = Value.place
        Value.place = property(lambda value: None)  # Paddle's own answer, without its warning.
        try:
            yield
        finally:
            Value.place, _current = place, None


_IDLE_PROGRAM = paddle.static.Program()
_HOOKS = SharedChange(_hooks)


def without_auto_cast() -> contextlib.AbstractContextManager[None]:
    """A traced graph has its casts already. `auto_cast(False)` would also reset other state."""
    return _NOTHING if core._get_amp_attrs()._amp_level == _NO_CASTS else _casts_turned_off()


@contextlib.contextmanager
def _casts_turned_off() -> Iterator[None]:
    state = core._get_amp_attrs()
    level, state._amp_level = state._amp_level, _NO_CASTS
    try:
        yield
    finally:
        state._amp_level = level


def eager_mode() -> contextlib.AbstractContextManager[None]:
    """Leave static mode for a while, in this thread."""
    return _thread_mode(getattr(_thread, "tracer", framework.global_var._dygraph_tracer_), None)


@contextlib.contextmanager
def _thread_mode(tracer: object, recorder: Recorder | None) -> Iterator[None]:
    # Paddle's own switch also sets the mode that new threads start in. Its __dict__ does not.
    state = framework.global_var.__dict__
    previous = state["_dygraph_tracer_"], active()
    if previous[0] is not None:
        _thread.tracer = previous[0]

    def switch(tracer: object, recorder: Recorder | None) -> None:
        state["_dygraph_tracer_"], _thread.recorder = tracer, recorder
        core._switch_tracer(tracer)

    switch(tracer, recorder)
    try:
        yield
    finally:
        switch(*previous)


@contextlib.contextmanager
def _stack_hook() -> Iterator[None]:
    """Learn of each op as it is made.

    Paddle's C++ asks `traceback.extract_stack` for the whole stack after every op, which costs
    ten times what the op does. Answering for it saves that, and tells us when to note the line.
    """
    original = traceback.extract_stack

    def extract_stack(
        f: FrameType | None = None, limit: int | None = None
    ) -> traceback.StackSummary:
        caller, recorder = sys._getframe(1), active()
        if recorder is None or f or not _ASKERS.isdisjoint(caller.f_code.co_names):
            return original(f or caller, limit)
        if caller.f_code is not _placeholder.__code__:  # That makes no op of the graph.
            recorder._note_op()
        return traceback.StackSummary()

    traceback.extract_stack = extract_stack
    try:
        yield
    finally:
        traceback.extract_stack = original
