"""Run written programs on Paddle's executor, on eager tensors and without copying them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping

import paddle
from paddle import Tensor, _C_ops
from paddle.base import core

from ...bridge.native_flags import ERROR_DETAIL, ERRORS_ONLY, FULL, THRESHOLD
from ...errors import Location
from ...ir.constants import Array
from . import callbacks
from .interpreters import INTERPRETERS
from .writer import Written, building

_NO_CUDA_GRAPH = {"cuda_graph_state": 0, "cuda_graph_dispatch_key": 0}
_UNUSED_NAMES = ("fp", "fm", "bx", "bp", "bm", "bo", "bo_g", "bx_g", "bp_g", "no_need_buffers")
_program_ids = itertools.count(1 << 40)
_run_program = _C_ops.run_program


class Executable:
    """A program for inference: called with a tensor for each input, it returns new tensors."""

    left_to_paddle = ()

    def __init__(self, written: Written) -> None:
        self.program = written.program
        self._written = written
        used = [not value.use_empty() for value in written.inputs]
        self._used = None if all(used) else used
        names = [f"result{position}" for position in range(len(written.results))]
        with building(self.program):
            for value, name in zip(written.results, names, strict=True):
                value.stop_gradient = True
                _C_ops.set_persistable_value(value, name)
        self._settings = {
            "forward_program": self.program,
            "backward_program": paddle.static.Program(),
            "program_id": next(_program_ids),
            "is_test": True,
            # Runs the ops in order on the calling thread, where by default each block has a pool.
            "in_sot_mode": True,
            "fx_names": [value.name for value in itertools.compress(written.inputs, used)],
            "fo_names": names,
            "fo_values": written.results,
            **{f"{kind}_names": [] for kind in _UNUSED_NAMES},
        }
        self._attributes = core.construct_program_attribute_map(self._settings)
        self._constants = {name: _tensor(array) for name, array in written.constants.items()}
        self._constants[callbacks.SIGNAL_FLAG] = callbacks.signal_flag()
        self._idle: _Workspace | None = None  # None while a call is using it
        self._is_new = True

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        if self._used is not None:
            tensors = list(itertools.compress(tensors, self._used))
        results: list[Tensor]
        with INTERPRETERS.lock:
            space, self._idle = self._idle, None
            is_built = space is not None and space.generation == INTERPRETERS.generation
            if space is None or not is_built:
                space = self._new_workspace()
            run = _run_program if is_built else self._build_and_run
            INTERPRETERS.running += 1
            switches = THRESHOLD.value, ERROR_DETAIL.value
            THRESHOLD.value, ERROR_DETAIL.value = ERRORS_ONLY, FULL
            try:
                results = run(tensors or None, None, space.scopes, self._attributes, _NO_CUDA_GRAPH)
                self._idle = space
                return results
            except Exception as error:
                failures = [_explained(error, self._written.locations)]
                self._idle = space if self._written.survives_failure else None
            finally:
                THRESHOLD.value, ERROR_DETAIL.value = switches
                INTERPRETERS.running -= 1
            del space
        raise failures.pop()  # Not from a variable: the traceback holds this frame.

    def _build_and_run(self, *args: object) -> list[Tensor]:
        flags = {
            # That pass overwrites operands without seeing what `if` and `while` share.
            "FLAGS_pir_apply_inplace_pass": False,
            "FLAGS_eager_delete_tensor_gb": self._written.garbage_batch / 2**30,
        }
        before = paddle.get_flags(list(flags))
        paddle.set_flags(flags)
        try:
            return list(_run_program(*args))
        finally:
            paddle.set_flags(before)

    def _new_workspace(self) -> _Workspace:
        if self._is_new:
            self._is_new = False
            INTERPRETERS.make_room(self._written.block_count)
        return _Workspace(self._constants, self._settings)


class _Workspace:
    """The variables of one interpreter.

    A run empties the scope that it is given, so constants and kept buffers are in its parent.
    """

    def __init__(self, constants: Mapping[str, Tensor], programs: object) -> None:
        root = core.Scope()
        for name, tensor in constants.items():
            root.var(name).get_tensor()._share_data_with(tensor.get_tensor())
        self.scopes = [root.new_scope()]
        self.generation = INTERPRETERS.generation
        INTERPRETERS.keep(self, root, programs)


def _tensor(array: Array) -> Tensor:
    place = paddle.framework._current_expected_place_()
    return core.eager.Tensor(value=array.copy(), place=place, zero_copy=False)


def _explained(error: Exception, locations: Mapping[str, Location]) -> BaseException:
    """Turn an error from `run_program` into the user's own exception, or add the user's line."""
    if (own := callbacks.take_exception(error)) is not None:
        return own
    text = str(error)
    _, found, summary = text.partition("Error Message Summary:")
    if not found:
        return error
    # In eager's words: `(OutOfRange) ...`, and no list of the ops that it came through.
    cause = re.sub(r"\s*\[operator < \S+ > error\]", "", summary).strip("-\n ")
    cause = re.sub(r"^(\w+)Error: ", r"(\1) ", cause)
    if (label := re.search(r"<dy2st -?\w+>", text)) and (at := locations.get(label[0])):
        cause += f"\n  {at}  {at.text.strip()}"
    return type(error)(cause)
