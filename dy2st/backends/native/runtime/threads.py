"""The worker threads that large kernels are shared with. All programs use one pool."""

from __future__ import annotations

import ctypes
import functools
import threading

from ....concurrency import forks
from ..emit import sharing
from ..emit.sharing import Word
from ..target import Library, python_function, this_processor, thread_count

_WORDS = (ctypes.c_int64 * (Word.FIRST_WORKER + 2 * thread_count()))(1)
_STARTING = threading.Lock()
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(python_function("PyThread_allocate_lock"))
_take_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    python_function("PyThread_acquire_lock")
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    python_function("PyThread_start_new_thread")
)


def start_pool() -> dict[str, int]:
    """Start the workers, unless they run. Returns the addresses that shared kernels need."""
    with _STARTING:
        return _started()


@functools.cache
def _started() -> dict[str, int]:
    """They start again in each forked child, and sleep until a kernel wakes them."""
    imports = {name: python_function(name) for name in sharing.FUNCTIONS}
    imports[sharing.POOL] = ctypes.addressof(_WORDS)
    worker = Library(this_processor().compile(sharing.write_worker()), sharing.WORKER, imports)
    # A worker may still run while the interpreter is torn down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((worker, _WORDS)))
    start = functools.partial(_start_workers, worker.address)
    forks.in_child(start)
    start()
    return imports


def _start_workers(worker: int) -> None:
    """If the system refuses a thread, the others take its parts."""
    _WORDS[Word.CLAIMED] = 1
    _WORDS[Word.TICKETS] = _WORDS[Word.UNFINISHED] = 0
    _WORDS[Word.THREADS] = thread_count()
    for own in range(Word.FIRST_WORKER, Word.FIRST_WORKER + 2 * (thread_count() - 1), 2):
        _WORDS[own], _WORDS[own + 1] = 0, _new_lock()
        _take_lock(_WORDS[own + 1], 1)
        _start_thread(worker, ctypes.addressof(_WORDS) + 8 * own)
    _WORDS[Word.CLAIMED] = 0
