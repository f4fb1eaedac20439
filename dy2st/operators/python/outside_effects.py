"""Refuse an effect on files, processes, sockets or queues that a tensor decides, before it happens.

A trace enters every branch, so it would otherwise have the effects of paths that no call takes.
Only unconverted code has such effects, and each call of it is checked in three ways: by its
callee, by the audit events that it raises, and by the calls that it makes in turn.

Where only a staged `raise` could skip the effect, the graph so far is run. The effect happens if
this call gets there, and otherwise the trace ends.
"""

from __future__ import annotations

import contextlib
import csv
import functools
import inspect
import io
import os
import sys
import tempfile
import threading
import traceback
import types
from collections.abc import Iterator, Sequence
from typing import Any

from ...concurrency import interrupts
from ...errors import ConversionError, Site, user_location
from ...ir import Block
from ...user_code import is_within, module_of
from ..capture.environment import captured
from ..state.staged_effects import EarlyExits
from ..state.trace import PathEnded, current

_FILE, _PROCESS, _SOCKET, _QUEUE = (
    "changes a file",
    "acts on a process or a thread",
    "uses a socket",
    "changes a queue",
)
_READ = "reads a file or a clock"  # which matters only in a part, where Python can stand in


def _table(*rows: tuple[str, str, str]) -> dict[str, str]:
    """The effect of each `module.name`, from rows of some modules, some names and an effect."""
    return {
        f"{module}.{name}": effect
        for modules, names, effect in rows
        for module in modules.split()
        for name in names.split()
    }


_EVENTS = _table(
    ("os", "chflags chmod chown link mkdir remove removexattr rename rmdir setxattr", _FILE),
    ("os", "symlink truncate utime", _FILE),
    (
        "os",
        "chdir exec fork forkpty kill killpg posix_spawn putenv spawn system unsetenv",
        _PROCESS,
    ),
    ("subprocess", "Popen", _PROCESS),
    ("signal", "pthread_kill", _PROCESS),
    ("socket", "bind connect sendmsg sendto", _SOCKET),
)
# These raise no audit event.
_CALLS = _table(
    ("posix nt", "copy_file_range mkfifo pwrite pwritev sendfile write writev", _FILE),
    ("_io mmap", "close truncate write writelines", _FILE),
    ("_csv", "writerow writerows", _FILE),
    ("sqlite3", "commit execute executemany executescript", _FILE),
    ("posix nt _signal", "_exit abort alarm raise_signal", _PROCESS),
    ("threading _thread", "start start_new_thread", _PROCESS),
    ("_posixsubprocess", "fork_exec", _PROCESS),
    (
        "_socket _ssl",
        "accept close read recv recv_into recvfrom send sendall shutdown write",
        _SOCKET,
    ),
    ("multiprocessing.connection", "recv recv_bytes send send_bytes", _SOCKET),
    (
        "queue _queue asyncio.queues multiprocessing.queues",
        "get get_nowait put put_nowait task_done",
        _QUEUE,
    ),
    ("posix nt", "access getcwd listdir lstat readlink scandir stat urandom", _READ),
    ("time", "monotonic perf_counter time", _READ),
    ("datetime", "now today utcnow", _READ),
)
_NAMES = frozenset(key.rpartition(".")[2] for key in _CALLS)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# An import writes its cache, and a warning reads its line.
_EXEMPT = ("importlib._bootstrap", "_frozen_importlib", "linecache")
_PADDLES_WRITERS = frozenset(
    "async_save export save save_inference_model save_quantized_model save_state_dict".split()
)
# These modules only compute, but for a few functions and for the callbacks that they take.
_NOT_INERT = frozenset(
    "dump eval exec fromfile genfromtxt load loadtxt memmap open_memmap save savetxt savez "
    "savez_compressed tofile".split()
)
_INERT = tuple("builtins collections functools itertools math numpy operator _operator".split())


class _Stopped(BaseException):
    """Unwinds the unconverted code, past its `except Exception`."""


class _Watch:
    """One running call of unconverted code."""

    def __init__(self, frame: types.FrameType) -> None:
        self._frame = frame
        self.refusal: BaseException | None = None

    def found(self, effect: str) -> None:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame is self._frame:
                return self._stop(effect)
            module = str(frame.f_globals.get("__name__"))
            is_ours = module != __name__ and is_within(module, ("dy2st", "paddle"))
            if module in _EXEMPT or (is_ours and effect == _READ):
                return

    def profile(self, frame: types.FrameType, event: str, callee: Any) -> None:
        effect = None
        if event == "c_call" and callee.__name__ in _NAMES:
            effect = _effect_of(callee)
        elif event == "call" and frame.f_code.co_name in _NAMES:
            effect = _CALLS.get(f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}")
            effect = None if _is_private(frame.f_locals.get("self")) else effect
        if effect:
            self.found(effect)

    def _stop(self, effect: str) -> None:
        _thread.watch = None  # Our own work reads files, and imports write them.
        try:
            self.refusal = self.refusal or _objection(effect)
        finally:
            _thread.watch = self
        if self.refusal:
            raise _Stopped


class _ThisThread(threading.local):
    watch: _Watch | None = None


_thread = _ThisThread()


class _Made(dict[int, tuple[object, Block]]):
    """The queues and CSV writers that a trace has made, each with its block."""


def must_be_deferred() -> bool:
    """True if a log message made on the running line belongs to the program, not to the trace."""
    return bool(current().side_table(EarlyExits)) or _are_refused()


def _are_refused() -> bool:
    """True if the running line may not be reached by the call that is being traced."""
    trace = current()
    if trace.in_staged_block or trace.caught_refusal or captured().hints.is_part:
        return True
    return len(exits := trace.side_table(EarlyExits)) > exits.passed


def _objection(effect: str) -> BaseException | None:
    """What to raise in the place of an effect, unless it may happen after all."""
    trace, hints = current(), captured().hints
    remedy = "Make the call in `dy2st.in_python`, which runs it on the path that is taken."
    if hints.is_part:
        return ConversionError(f"this call {effect}, which a program would do only once", remedy)
    if effect == _READ or not _are_refused():
        return None
    if trace.caught_refusal:  # Python would not have come this way.
        return trace.caught_refusal
    rule = f"this call {effect}, and a tensor decides whether it is reached"
    if trace.in_staged_block:
        return ConversionError(rule, remedy)
    exits = trace.side_table(EarlyExits)
    if not exits.refusal:
        if gets_here := hints.gets_here():
            exits.passed = len(exits)
            return None
        sites = [Site(exits[-1], "may end the call"), Site(user_location())]
        if gets_here is None:
            return ConversionError(rule, remedy, sites)
        exits.refusal = ConversionError(rule, remedy, sites)
    return PathEnded()


def _check(effect: str | None) -> None:
    if objection := effect and _objection(effect):
        raise objection


def check_one_off(what: str) -> None:
    """Leave a part to Python if its program would keep the result of a call."""
    if captured().hints.is_part:
        raise ConversionError(f"this call {what}, and a program would make it only once")


def check_saving(target: object) -> None:
    """Refuse `paddle.save` and its kin. Paddle's calls are not watched, and write from C++ too."""
    if getattr(target, "__name__", None) in _PADDLES_WRITERS:
        _check(_FILE)


@interrupts.gate
def call(target: Any, module: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
    """Call unconverted code of a module, and refuse any effect that it must not have here."""
    if not _are_refused() or _is_harmless(target, args):
        return target(*args, **kwargs)
    given = [*args, *kwargs.values()]
    _check(_FILE if any(map(_is_output_file, given)) else _effect_of(target))
    is_inert = is_within(module, _INERT) and not any(map(inspect.isbuiltin, given))
    if is_inert and getattr(target, "__name__", None) not in _NOT_INERT:
        return target(*args, **kwargs)
    with _watching(_Watch(sys._getframe())):
        result = target(*args, **kwargs)
    if is_within(module, ("queue", "_queue", "asyncio.queues", "_csv")) and _is_maker(target):
        current().side_table(_Made)[id(result)] = result, current().recorder.block
    return result


@contextlib.contextmanager
def _watching(watch: _Watch) -> Iterator[None]:
    _install_audit_hook()
    outer, is_profiled = _thread.watch, sys.getprofile() is not None
    try:
        _thread.watch = watch
        if not is_profiled:  # A profiler that is written in C could not be put back.
            sys.setprofile(watch.profile)
        yield
    finally:
        if not is_profiled:
            sys.setprofile(None)
        _thread.watch = outer
        if refused := watch.refusal or (outer and outer.refusal):
            raise refused from None


@functools.cache
def _install_audit_hook() -> None:
    """Python cannot remove one, so it is added only once a trace needs it."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if (event == "open" or event in _EVENTS) and (watch := _thread.watch):
            if event == "os.mkdir" and os.path.isdir(args[0]):
                return
            if event != "open":
                watch.found(_EVENTS[event])
            elif (args[2] & _WRITING or set(args[1] or "") & set("wax+")) and args[0] != os.devnull:
                watch.found(_FILE)
            else:
                watch.found(_READ)

    sys.addaudithook(audit)


def _effect_of(callee: Any) -> str | None:
    """The effect of a function or a method that raises no audit event."""
    if (name := getattr(callee, "__name__", None)) not in _NAMES:
        return None
    owner = getattr(callee, "__self__", None)
    if owner is None or isinstance(owner, types.ModuleType):
        return _CALLS.get(f"{getattr(callee, '__module__', None)}.{name}")
    if isinstance(owner, io.IOBase):
        return _CALLS.get(f"_io.{name}") if _is_output_file(owner) else None
    bases = (owner if isinstance(owner, type) else type(owner)).__mro__
    found = (_CALLS.get(f"{module_of(base)}.{name}") for base in bases)
    return None if _is_private(owner) else next(filter(None, found), None)


def _is_harmless(target: Any, args: Sequence[object]) -> bool:
    """True for a query of a database, and for what a library does once to set itself up."""
    module = module_of(type(getattr(target, "__self__", None)))
    if module == "sqlite3" and args and isinstance(args[0], str) and target.__name__ == "execute":
        return args[0].lstrip().upper().startswith("SELECT") and not captured().hints.is_part
    return module == "tqdm._monitor" or target is tempfile.gettempdir


def _is_output_file(value: object) -> bool:
    """True for an open file of the system's, but for the streams that warnings go to."""
    if not isinstance(value, io.IOBase) or value is sys.stdout or value is sys.stderr:
        return False
    try:
        return value.writable() and value.fileno() > 2
    except (OSError, ValueError):  # It is in memory, or closed.
        return False


def _is_maker(target: object) -> bool:
    return isinstance(target, type) or target is csv.writer


def _is_private(owner: object) -> bool:
    """True for a queue or a writer that was made in this very block, and is nobody else's."""
    trace = current()
    made = trace.side_table(_Made).get(id(owner))
    return made is not None and made[1] is trace.recorder.block
