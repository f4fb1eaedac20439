"""The fuzzer's long mode.

    python -m tests.fuzz --count 5000 --seed 1      # writes reduced failures to --out
    python -m tests.fuzz FILE...                    # judges those again

Programs run in a worker process, so that a native crash or a hang is one more failure.
"""

import argparse
import collections
import faulthandler
import hashlib
import multiprocessing
import random
import re
import signal
import sys
import tempfile
import textwrap
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from tests.fuzz.oracle import Verdict, judge
from tests.fuzz.programs import FEATURES, write_program
from tests.fuzz.reduction import reduce

CPU_SECONDS = 30  # for one program


def judge_in_time(source, backend, last_words):
    faulthandler.enable(last_words)
    faulthandler.register(signal.SIGPROF, last_words, chain=True)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    return judge(source, backend)


class Worker:
    def __init__(self, backend):
        self.backend, self.pool = backend, None
        self.log = tempfile.TemporaryFile("w+")

    def judge(self, source):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self.pool.submit(judge_in_time, source, self.backend, self.log.fileno()).result()
        except BrokenProcessPool:
            self.pool = None
            self.log.seek(0)
            stack = self.log.read()
            self.log = tempfile.TemporaryFile("w+")
            return Verdict("crash", f"The process died, or ran out of time.\n{stack}")


def symptom(verdict):
    """What must stay the same while a program shrinks."""
    lines = verdict.detail.strip().splitlines() or [""]
    if verdict.kind == "wrongly refused":
        return re.sub(r"`.*?`|\d+", "_", lines[0])
    places = re.findall(r'File "(.*)", line \d+, in (.*)', verdict.detail)
    return verdict.kind, *(place for place in places[-1:] if "program_" not in place[0])


def record(worker, source, verdict, folder, shrink):
    if shrink:
        source = reduce(source, lambda text: symptom(worker.judge(text)) == symptom(verdict))
        verdict = worker.judge(source)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(source.encode()).hexdigest()[:8]}.py"
    path.write_text(source + "\n" + textwrap.indent(f"{verdict.kind}: {verdict.detail}\n", "# "))
    print(f"{path}: {verdict.kind}", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description="Compare with eager.")
    parser.add_argument("files", nargs="*", type=Path, help="programs to judge, not random ones")
    parser.add_argument("--count", type=int, default=1000, help="how many programs to try")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--grad", action=argparse.BooleanOptionalAction, help="default: a mix")
    parser.add_argument("--backend", choices=["paddle", "onnxruntime"])
    parser.add_argument("--without", nargs="+", default=[], choices=FEATURES)
    parser.add_argument("--reduce", type=int, default=2, help="failures to shrink, by symptom")
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "dy2st-fuzz"))
    options = parser.parse_args()

    worker = Worker(options.backend)
    tally, rules, symptoms = (collections.Counter() for _ in range(3))
    sources = [path.read_text() for path in options.files] or (
        write_program(random.Random(f"{options.seed} {number}"), options.grad, options.without)
        for number in range(options.count)
    )
    for number, source in enumerate(sources, 1):
        verdict = worker.judge(source)
        tally[verdict.kind] += 1
        if verdict.kind == "refused":
            rules[verdict.detail.partition(",")[0].splitlines()[0]] += 1
        if verdict.failed:
            symptoms[symptom(verdict)] += 1
            shrink = symptoms[symptom(verdict)] <= options.reduce
            record(worker, source, verdict, options.out, shrink)
        if number % 100 == 0:
            print(number, dict(tally), flush=True)
    print("refused by rule", dict(rules))
    print("total", dict(tally))
    return 1 if symptoms else 0


if __name__ == "__main__":
    sys.exit(main())
