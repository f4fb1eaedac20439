"""Judge programs in child processes, so that a native crash or a hang is one more failure."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import tempfile
import traceback

import paddle

from tests.fuzz import oracle
from tests.fuzz.oracle import Verdict

CPU_SECONDS, WALL_SECONDS = 120, 600  # for one task; a long third derivative takes 40
TASKS_A_PROCESS = 30  # The heap that large programs leave behind slows the later ones.


class CrashError(Exception):
    """The process died, or ran out of time. The message holds what it wrote last."""


class Worker:
    """A process that runs one task after another, and is replaced when it dies."""

    def __init__(self):
        self.process = None

    def start(self):
        self.log, self.tasks = tempfile.TemporaryFile("w+", errors="replace"), 0
        self.pipe, far_end = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=self.serve, args=(far_end,), daemon=True)
        self.process.start()
        far_end.close()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.process = None

    def serve(self, pipe):
        self.pipe.close()
        for stream in 1, 2:
            os.dup2(self.log.fileno(), stream)
        faulthandler.disable()  # Under pytest it is on already, and enabling it would do nothing.
        paddle.disable_signal_handler()  # It allocates, and so hangs once the heap is corrupt.
        faulthandler.enable(2)
        faulthandler.register(signal.SIGPROF, 2, chain=True)
        gc.freeze()  # Or every full collection would walk all of Paddle's modules.
        gc.set_threshold(50_000)
        while True:
            function, args = pipe.recv()
            self.log.truncate(0)
            self.log.seek(0)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                pipe.send(function(*args))
            except Exception:
                pipe.send(RuntimeError(f"The fuzzer is broken:\n{traceback.format_exc()}"))

    def run(self, function, *args):
        if not self.process or self.tasks == TASKS_A_PROCESS:
            self.stop()
            self.start()
        self.tasks += 1
        try:
            self.pipe.send((function, args))
            if not self.pipe.poll(WALL_SECONDS):
                raise TimeoutError
            answer = self.pipe.recv()
        except (EOFError, ConnectionError, TimeoutError):
            self.stop()
            self.log.seek(0)
            raise CrashError(self.log.read()[:4000]) from None
        if isinstance(answer, RuntimeError):
            raise answer
        return answer


class Judge:
    """Keeps eager mode in one process and the backend in another.

    Some of eager's kernels crash or corrupt memory on empty tensors, which is not the backend's
    fault.
    """

    def __init__(self, backend):
        self.backend, self.eager, self.converted = backend, Worker(), Worker()

    def compare(self, source):
        try:
            expected = self.eager.run(oracle.expect, source)
        except CrashError:
            return Verdict("unusable", "eager crashed")
        if isinstance(expected, Verdict):
            return expected
        try:
            return self.converted.run(oracle.compare, source, expected, self.backend)
        except CrashError as crash:
            return Verdict("crash", f"The process died, or ran out of time.\n{crash}")

    def judge(self, source):
        verdict = self.compare(source)
        if verdict.kind in ("wrong value", "wrong gradient"):
            try:
                if self.eager.run(oracle.is_ill_conditioned, source):
                    return Verdict("unusable", "it is ill conditioned")
            except CrashError:
                return Verdict("unusable", "eager crashed")
        return verdict
