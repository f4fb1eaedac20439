"""Run written programs on Paddle's executor, on eager tensors and without copying them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Mapping

import paddle
from paddle import Tensor, _C_ops
from paddle.base import core

from ...bridge.native_flags import CHECKS_NAN, ERROR_DETAIL, ERRORS_ONLY, FULL, THRESHOLD, flags_set
from ...concurrency import interrupts
from ...concurrency.changes import SharedChange
from ...errors import Location
from ...ir.constants import Array
from . import callbacks
from .interpreters import INTERPRETERS
from .writer import Written, building

_NO_CUDA_GRAPH = {"cuda_graph_state": 0, "cuda_graph_dispatch_key": 0}
_UNUSED_NAMES = ("fp", "fm", "bx", "bp", "bm", "bo", "bo_g", "bx_g", "bp_g", "no_need_buffers")
_program_ids = itertools.count(1 << 40)
_run_program = _C_ops.run_program
_lock = INTERPRETERS.lock
# The executor's check ends the process at an `if`, a `while` or a callback. It would also find the
# NaNs of a branch that was computed and not chosen, which a select of one number follows.
_SELECTS = ("pd_op.where", "pd_op.logical_and", "pd_op.logical_or")
_NAN_CHECK_OFF = SharedChange(lambda: flags_set({"FLAGS_check_nan_inf": False}))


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
        self._idle: list[_Workspace] = []  # more than one once calls have overlapped
        self._is_new = True

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        if self._used is not None:
            tensors = list(itertools.compress(tensors, self._used))
        results: list[Tensor]
        token, space, level = {object()}, None, ERRORS_ONLY
        try:
            if not _lock.acquire(False):
                INTERPRETERS.acquire()
            INTERPRETERS.running |= token
            space = self._idle.pop() if self._idle else None
            is_built = space is not None and space.generation == INTERPRETERS.generation
            if space is None or not is_built:
                space = self._new_workspace()
            level, THRESHOLD.value = THRESHOLD.value, ERRORS_ONLY
            if INTERPRETERS.usual_detail is None:
                INTERPRETERS.usual_detail = ERROR_DETAIL.value
            ERROR_DETAIL.value = FULL
            operands = tensors or None, None, space.scopes, self._attributes, _NO_CUDA_GRAPH
            if is_built and not _NAN_CHECK_OFF.is_made and not CHECKS_NAN.value:
                results = _run_program(*operands)
            else:
                results = self._run_with_care(operands, is_built)
            self._idle.append(space)
            return results
        except BaseException as error:
            failures = [_explained(error, self._written.locations)]
            if space and self._written.survives_failure and isinstance(error, Exception):
                self._idle.append(space)
        finally:
            # No call comes before the release, since Ctrl-C or another thread could follow any.
            if level != ERRORS_ONLY:  # Or it was another thread that set it, and puts it back.
                THRESHOLD.value = level
            INTERPRETERS.running -= token
            if not INTERPRETERS.running and INTERPRETERS.usual_detail is not None:
                ERROR_DETAIL.value, INTERPRETERS.usual_detail = INTERPRETERS.usual_detail, None
            try:
                _lock.release()
            except RuntimeError:
                pass  # A callback has released it.
        space = operands = None  # type: ignore[assignment]
        raise failures.pop()  # Not from a variable: the traceback holds this frame.

    def _run_with_care(self, operands: tuple[object, ...], is_built: bool) -> list[Tensor]:
        """Run with the flags that building needs, or under `FLAGS_check_nan_inf`."""
        checks_nan = _NAN_CHECK_OFF.is_made or CHECKS_NAN.value
        flags = {
            # That pass overwrites operands without seeing what `if` and `while` share.
            "FLAGS_pir_apply_inplace_pass": False,
            "FLAGS_eager_delete_tensor_gb": self._written.garbage_batch / 2**30,
            # With oneDNN's kernels, a program loses its results or ends the process.
            "FLAGS_use_mkldnn": False,
            "FLAGS_use_onednn": False,
        }
        with (
            interrupts.deferred(),
            _NAN_CHECK_OFF if checks_nan and not self._is_straight else contextlib.nullcontext(),
            callbacks.while_locked(flags_set({} if is_built else flags)),
        ):
            results = list(_run_program(*operands))
        for result in results if checks_nan else ():
            _C_ops.assign(result)  # Eager mode checks what each op gives.
        return results

    @functools.cached_property
    def _is_straight(self) -> bool:
        return not self._written.callbacks and not any(
            op.num_regions() or (op.name().rstrip("_") in _SELECTS and not op.result(0).shape)
            for op in self.program.global_block().ops
        )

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


def _explained(error: BaseException, locations: Mapping[str, Location]) -> BaseException:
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
