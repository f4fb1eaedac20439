"""The fuzzer's long mode.

python -m tests.fuzz --backend native --count 5000 --jobs 2   # writes failures to --out
python -m tests.fuzz --kind derivatives --count 2000          # second and third derivatives
python -m tests.fuzz --backend native FILE...                 # judges those again

Compiling takes most of the time. `--grad 0.05 --large 0` nearly halves it, but the long programs
and the gradients find the most faults.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("DY2ST_CACHE_DIR", os.devnull)

import argparse
import collections
import functools
import hashlib
import multiprocessing
import random
import re
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.fuzz import chains, control_flow, derivatives
from tests.fuzz.observation import PROCESSORS
from tests.fuzz.oracle import Verdict
from tests.fuzz.reduction import reduce
from tests.fuzz.workers import CrashError, Judge

GENERATORS = {
    "control-flow": control_flow.write_program,
    "chains": chains.write_chain,
    "derivatives": derivatives.write_derivatives,
}
judge_for = functools.cache(Judge)  # one for each job


def write(options, number):
    """The source of one random program. It depends on the seed and its number alone."""
    choices = random.Random(f"{options.seed} {number}")
    grad, large, guarded = (
        choices.random() < share for share in (options.grad, options.large, options.guards)
    )
    generator = GENERATORS[options.kind[number % len(options.kind)]]
    source = generator(choices, grad, options.without, large)
    if options.backend != "native":
        return source
    processor = choices.choice(["this", "this", *PROCESSORS])
    return f"GUARD_PAGES = {guarded}\nPROCESSOR = {processor!r}\n{source}"


def trial(options, number):
    """The source of one program, and the verdict on it."""
    judge = judge_for(options.backend)
    if options.files:
        source = options.files[number].read_text()
    else:
        try:
            source = judge.eager.run(write, options, number)
        except CrashError:
            return "", Verdict("unusable", "eager crashed")
    return source, judge.judge(source)


def symptom(verdict):
    """What must stay the same while a program shrinks."""
    lines = verdict.detail.strip().splitlines() or [""]
    if verdict.kind == "wrongly refused":
        return re.sub(r"`.*?`|\d+", "_", lines[0])
    places = re.findall(r'File "(.*)", line \d+, in (.*)', verdict.detail)
    return verdict.kind, *(place for place in places[-1:] if "program_" not in place[0])


def shrink(options, source, verdict):
    """A smaller program with the same symptom, and the verdict on it."""
    judge = judge_for(options.backend).judge
    small = reduce(source, lambda text: symptom(judge(text)) == symptom(verdict), options.tries)
    if (again := judge(small)).failed:
        source, verdict = small, again
    if options.backend != "paddle":
        default = judge_for("paddle").judge(source).kind
        verdict = verdict._replace(detail=f"{verdict.detail}\nOn the default backend: {default}")
    return source, verdict


def record(folder, source, verdict):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(source.encode()).hexdigest()[:8]}.py"
    path.write_text(source + "\n" + textwrap.indent(f"{verdict.kind}: {verdict.detail}\n", "# "))
    print(f"{path}: {verdict.kind}", flush=True)
    return path


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description="Compare with eager.")
    parser.add_argument("files", nargs="*", type=Path, help="programs to judge, not random ones")
    parser.add_argument("--count", type=int, default=1000, help="how many programs to try")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="how many to try at a time")
    parser.add_argument("--kind", nargs="+", choices=GENERATORS, default=["control-flow", "chains"])
    shares = parser.add_argument_group("shares of the programs, from 0 to 1")
    shares.add_argument("--grad", type=float, default=0.15, help="whose gradients are compared")
    shares.add_argument("--large", type=float, default=0.1, help="that are long and deeply nested")
    shares.add_argument("--guards", type=float, default=0.5, help="with native guard pages")
    parser.add_argument("--backend", choices=["paddle", "onnxruntime", "native"], default="paddle")
    features = sorted({*control_flow.FEATURES, *chains.FEATURES, *derivatives.FEATURES})
    parser.add_argument("--without", nargs="+", default=[], choices=features)
    parser.add_argument("--reduce", type=int, default=2, help="failures to shrink, by symptom")
    parser.add_argument("--tries", type=int, default=100, help="variants to try in shrinking one")
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "dy2st-fuzz"))
    options = parser.parse_args()
    if options.backend == "onnxruntime":
        options.grad = 0  # It does not train.
    return options


def main():
    options = parse_options()
    tally, reasons = collections.Counter(), collections.Counter()
    failures = collections.defaultdict(list)
    start, numbers = time.monotonic(), range(len(options.files) or options.count)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for source, verdict in pool.map(functools.partial(trial, options), numbers):
            tally[verdict.kind] += 1
            if verdict.kind in ("refused", "unusable"):
                reasons[verdict.kind, re.match(r"[^,(\n]*", verdict.detail)[0]] += 1
            if verdict.failed:
                path = record(options.out, source, verdict)
                failures[symptom(verdict)].append((path, source, verdict))
            if tally.total() % 100 == 0:
                print(
                    f"{tally.total()} in {time.monotonic() - start:.0f} s", dict(tally), flush=True
                )
        for (kind, reason), count in sorted(reasons.items()):
            print(f"{count} {kind}: {reason}")
        print("total", dict(tally), flush=True)

        chosen = [one for alike in failures.values() for one in alike[: options.reduce]]
        shrunk = [(path, pool.submit(shrink, options, *failure)) for path, *failure in chosen]
        for path, future in shrunk:
            record(path.parent / "reduced", *future.result())
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
