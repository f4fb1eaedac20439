"""Run a check in a child process, so that a segfault fails one test instead of ending all."""

from __future__ import annotations

import multiprocessing
import pickle
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

T = TypeVar("T")


class CrashError(Exception):
    """The child process ended without an answer."""


def in_child_process(work: Callable[[], T]) -> T:
    """Return what `work` returns, or raise what it raises, having run it in a forked process."""
    # Closures and lambdas cannot be sent to a spawned process, so this one is forked.
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_answer, args=(work, sender))
    child.start()
    sender.close()
    try:
        answer: T | Exception = receiver.recv()
    except EOFError:
        child.join()
        code = child.exitcode or 0
        cause = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        raise CrashError(f"the process ended with {cause}") from None
    finally:
        receiver.close()
        child.kill()
        child.join()
    if isinstance(answer, Exception):
        raise answer
    return answer


def _answer(work: Callable[[], object], sender: Connection) -> None:
    try:
        sender.send(work())
    except Exception as error:
        try:
            sender.send(pickle.loads(pickle.dumps(error)))
        except Exception:  # its class is local, or cannot be rebuilt from its arguments
            sender.send(RuntimeError("".join(traceback.format_exception(error))))
