"""Run written programs on Paddle's executor, on eager tensors and without copying them."""

from __future__ import annotations

import contextlib
import itertools
import re
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core

from ..errors import Location
from . import callbacks
from .writer import Written, building

# Paddle keeps every interpreter in one table, which it reads and fills without a lock.
RUN_LOCK = threading.RLock()
NO_CUDA_GRAPH = {"cuda_graph_state": 0, "cuda_graph_dispatch_key": 0}

_NAME_LISTS = ("fx", "fp", "fm", "fo", "bx", "bp", "bm", "bo", "bo_g", "bx_g", "bp_g")
_program_ids = itertools.count(1 << 40)
_run_program = _C_ops.run_program


def attributes(forward: Any, results: list[Any], **others: Any) -> dict[str, Any]:
    """What `run_program` must know of a program. Keep it for as long as the program may run."""
    return {
        "forward_program": forward,
        "backward_program": paddle.static.Program(),
        "fo_values": results,
        "is_test": True,
        "program_id": next(_program_ids),
        # Runs the ops in order on the calling thread, where by default each block has a pool.
        "in_sot_mode": True,
        **{f"{kind}_names": [] for kind in (*_NAME_LISTS, "no_need_buffers")},
        **others,
    }


def constant_scope(constants: Mapping[str, Any]) -> Any:
    """A scope that holds `Written.constants`. Run in its children: a run empties its own scope."""
    scope, place = core.Scope(), paddle.framework._current_expected_place_()
    for name, array in constants.items():
        tensor = core.eager.Tensor(value=array.copy(), place=place, zero_copy=False)
        scope.var(name).get_tensor()._share_data_with(tensor.get_tensor())
    return scope


@contextlib.contextmanager
def first_run() -> Iterator[None]:
    """Surrounds a run for which Paddle builds an interpreter.

    Its pass that makes ops overwrite their operands cannot see what `if` and `while` share.
    """
    flags, name = core.globals(), "FLAGS_pir_apply_inplace_pass"
    before, flags[name] = flags[name], False
    try:
        yield
    finally:
        flags[name] = before


def explained(error: Exception, locations: Mapping[str, Location]) -> BaseException:
    """The exception to raise for one that came out of `run_program`."""
    if (own := callbacks.take_exception()) is not None:
        return own
    text = str(error)
    label = re.search(r"<dy2st -?\w+>", text)
    if label is None or label[0] not in locations:
        return error
    at = locations[label[0]]
    reason = re.search(r"\(\w+\) .*|\w+Error: .*", text[label.end() :], re.DOTALL)
    lines = (reason[0] if reason else text).strip().splitlines()
    cause = "\n".join(line for line in lines if not line.lstrip().startswith("[operator <"))
    return type(error)(f"{cause}\n  {at}  {at.text.strip()}")


class Interpreters:
    """Frees programs, which Paddle's table of interpreters points to until it is emptied whole.

    Emptying it makes every live program build its interpreter again, so dropped programs wait
    until they are a fair share of all.
    """

    def __init__(self) -> None:
        self.running = 0
        self.era = 0  # Interpreters built in an earlier era are gone.
        self._live = 0
        self._dropped: list[object] = []

    def keep(self, owner: object, *parts: object) -> None:
        """Keep programs and scopes until `owner` is dropped and Paddle has forgotten them."""
        self._live += 1
        weakref.finalize(owner, self._drop, parts).atexit = False

    def _drop(self, parts: object) -> None:
        self._dropped.append(parts)
        # The collector may call this anywhere, so it must not wait.
        if RUN_LOCK.acquire(blocking=False):
            try:
                self.sweep()
            finally:
                RUN_LOCK.release()

    def sweep(self) -> None:
        """Call with `RUN_LOCK` held."""
        count = len(self._dropped)
        if count and not self.running and 4 * count >= self._live:
            core.clear_executor_cache()
            self.era += 1
            self._live -= count
            del self._dropped[:count]


INTERPRETERS = Interpreters()


class Executable:
    """A program for inference: called with a tensor for each input, it returns new tensors."""

    def __init__(self, written: Written) -> None:
        self.program = written.program
        self._written = written
        self._used = [not value.use_empty() for value in written.inputs]
        inputs = list(itertools.compress(written.inputs, self._used))
        names = [f"result{position}" for position in range(len(written.results))]
        with building(self.program):
            for value, name in zip(written.results, names, strict=True):
                value.stop_gradient = True
                _C_ops.set_persistable_value(value, name)
        settings = attributes(
            self.program, written.results, fx_names=[v.name for v in inputs], fo_names=names
        )
        self._attributes = core.construct_program_attribute_map(settings)
        self._root = constant_scope(written.constants)
        self._idle: list[list[Any]] = []  # scopes whose interpreter is built
        self._era = INTERPRETERS.era
        # Not the callbacks: they may refer to whatever owns this object.
        INTERPRETERS.keep(self, settings, self._root)

    def __call__(self, tensors: list[Any]) -> list[Any]:
        inputs = list(itertools.compress(tensors, self._used)) or None
        with RUN_LOCK:
            INTERPRETERS.running += 1
            try:
                if self._idle and self._era == INTERPRETERS.era:
                    scope = self._idle.pop()
                    try:
                        results = _run_program(inputs, None, scope, self._attributes, NO_CUDA_GRAPH)
                    finally:
                        self._idle.append(scope)
                    return results  # type: ignore[no-any-return]
                return self._run_in_new_scope(inputs)
            except Exception as error:
                failure = explained(error, self._written.locations)
            finally:
                INTERPRETERS.running -= 1
        try:
            raise failure
        finally:
            del failure  # The traceback holds this frame.

    def _run_in_new_scope(self, inputs: list[Any] | None) -> Any:
        """The first call, or one from a callback of a call that is still running."""
        if self._era != INTERPRETERS.era:
            self._era, self._idle = INTERPRETERS.era, []
            self._root.drop_kids()
        scope = [self._root.new_scope()]
        try:
            with first_run():
                return _run_program(inputs, None, scope, self._attributes, NO_CUDA_GRAPH)
        finally:
            self._idle.append(scope)
