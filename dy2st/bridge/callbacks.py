"""Call Python from inside a running program, for `print` and `raise`."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base.libpaddle import pir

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


def append_call(number: Any, values: Sequence[Any]) -> None:
    """Append an op that calls the callback whose number is in a PIR value."""
    [succeeded] = _C_ops._run_python_op(
        number,
        *values,
        name=f"dy2st_callback_{len(values)}",
        input_names=[f"x{position}" for position in range(len(values) + 1)],
        output_names=["out"],
        attrs={"infer_meta_fn_ptr": _infer_meta, "fn_ptr": _call},
        inplace_map={},
    )
    # Paddle would print the traceback of an exception, so an assertion stops the program instead.
    pir.build_assert_op(succeeded, [], 0)


def take_exception() -> BaseException | None:
    """What the callback that ended this thread's program raised, which Paddle does not keep."""
    error: BaseException | None = _thread.__dict__.pop("error", None)
    return error


def _infer_meta(number: Any, *values: Any) -> Any:
    return paddle.static.MetaTensor(shape=[1], dtype=paddle.bool)


def _call(number: Any, *values: Any) -> Any:
    try:
        callback = _callbacks[int(number)]
        # The program may go on to overwrite its own tensors.
        copies = (_C_ops.assign(value) for value in values)
        callback.action(*(list(itertools.islice(copies, n)) for n in callback.lengths))
    except BaseException as error:
        _thread.error = error
    return paddle.full([1], not hasattr(_thread, "error"), "bool")
