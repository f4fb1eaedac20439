"""Call Python from inside a running program: for the ops that do so, and to notice Ctrl-C."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
import time
import weakref
from _thread import start_new_thread
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import paddle
from paddle import Tensor, _C_ops
from paddle.base import core, libpaddle
from paddle.base.libpaddle import pir

from ...bridge.native_flags import BRIEF, ERROR_DETAIL, FULL
from ...bridge.recorder import Value
from ...concurrency import forks, interrupts
from .interpreters import INTERPRETERS

SIGNAL_FLAG = "signal_check_is_due"  # the name under which a scope must hold `signal_flag()`
_SIGNAL_INTERVAL = 0.25  # seconds

_signal_check_is_due = np.ones((), bool)
_has_timer = False
_numbers = itertools.count()
_callbacks: weakref.WeakValueDictionary[int, Callback] = weakref.WeakValueDictionary()
_thread = threading.local()


class Callback:
    """An action that programs can call by `number`, for as long as this object lives.

    Paddle never frees the function of a Python op, so all of ours share one.
    """

    def __init__(self, action: Callable[..., object], lengths: Sequence[int]) -> None:
        self.action = action
        self.lengths = lengths  # of the lists that it takes
        self.number = next(_numbers)
        _callbacks[self.number] = self


def append_call(number: Value, values: Sequence[Value]) -> Value:
    """Append an op that calls the callback whose number is in a PIR value."""
    succeeded = _python_op(f"callback_{len(values)}", _call, [number, *values])
    # Paddle would print the traceback of an exception, so an assertion stops the program instead.
    pir.build_assert_op(succeeded, [], 0)
    return succeeded


def append_result(call: Value) -> Value:
    """Append an op that gives the next of the tensors that a call's action has returned."""
    return _python_op("result", _next_result, [call])


def append_signal_check(flag: Value) -> None:
    """Append `while flag: enter Python`, which is where signal handlers get to run.

    A timer raises the flag a few times a second. In between, a loop that is not entered is the
    cheapest test that the executor has.
    """
    with pir.build_while_op(flag, []).body():
        _python_op("signal_check", _check_signals, [flag])
        pir.cf_yield([flag])


@functools.cache
def signal_flag() -> Tensor:
    return core.eager.Tensor(value=_signal_check_is_due, place=core.CPUPlace(), zero_copy=True)


@contextlib.contextmanager
def while_locked(change: contextlib.AbstractContextManager[object]) -> Iterator[None]:
    """Keep a change until this thread's run ends, or a callback lets other runs start."""
    with contextlib.ExitStack() as _thread.changes:
        _thread.changes.enter_context(change)
        yield


def _let_others_run() -> None:
    if changes := _thread.__dict__.pop("changes", None):
        changes.close()
    INTERPRETERS.release()


def take_exception(failure: BaseException) -> BaseException | None:
    """What Python code raised, if that is behind the failure of this thread's program."""
    error: BaseException | None = _thread.__dict__.pop("error", None)
    if error is None and "Python OP (dy2st_" in str(failure):
        # From a signal handler, which no `try` can surround. Paddle has printed it.
        _raise_flag()
        return getattr(sys, "last_value", None)
    return error


def _python_op(name: str, function: Callable[..., Tensor], values: Sequence[Value]) -> Value:
    _forestall_inference()
    [result] = _C_ops._run_python_op(
        *values,
        name=f"dy2st_{name}",
        input_names=[f"x{position}" for position in range(len(values))],
        output_names=["out"],
        attrs={"infer_meta_fn_ptr": _infer_meta, "fn_ptr": function},
        inplace_map={},
    )
    return result


@functools.cache
def _forestall_inference() -> None:
    """Make the process's first predictor, out of no model, before there is any Python op.

    The first one registers all such ops again as custom ops, and aborts on their attributes.
    """
    config = paddle.inference.Config()
    config.set_prog_file(os.path.join(os.devnull, "none.json"))
    # A predictor sets this for the whole process. Only Paddle's Linux builds tell what it is now.
    with contextlib.suppress(KeyError, ValueError):
        config.set_cpu_math_library_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    with contextlib.suppress(OSError, AttributeError):
        threads = ctypes.CDLL(libpaddle.__file__).omp_get_max_threads()
        config.set_cpu_math_library_num_threads(threads)
    with contextlib.suppress(Exception):
        paddle.inference.create_predictor(config)


def _check_signals(flag: Tensor) -> Tensor:
    global _has_timer
    _signal_check_is_due[()] = False
    if INTERPRETERS.is_wanted:
        _let_others_run()
    if not _has_timer:
        start_new_thread(_raise_flag_after, (_SIGNAL_INTERVAL,))  # `Thread.start` would wait.
        _has_timer = True
    interrupts.poll()
    return paddle.ones([1], "bool")


def _raise_flag_after(seconds: float) -> None:
    global _has_timer
    time.sleep(seconds)
    _has_timer = False
    _raise_flag()


def _raise_flag() -> None:
    _signal_check_is_due[()] = True


def _infer_meta(*values: object) -> paddle.static.MetaTensor:
    return paddle.static.MetaTensor(shape=[1], dtype=paddle.bool)


def _next_result(succeeded: Tensor) -> Tensor:
    return _thread.results.pop(0)


def _call(number: Tensor, *values: Tensor) -> Tensor:
    ERROR_DETAIL.value = BRIEF  # A C++ stack is slow to make, and not wanted for a `raise`.
    try:
        _let_others_run()
        callback = _callbacks[int(number)]
        # The program may go on to overwrite its own tensors.
        copies = (_C_ops.assign(value) for value in values)
        groups = (list(itertools.islice(copies, n)) for n in callback.lengths)
        _thread.results = callback.action(*groups)
    except BaseException as error:
        _thread.error = error
    else:
        ERROR_DETAIL.value = FULL
    return paddle.full([1], not hasattr(_thread, "error"), "bool")


INTERPRETERS.ask_for_callback = _raise_flag
forks.in_child(lambda: _raise_flag_after(0))  # The timer stays behind.
