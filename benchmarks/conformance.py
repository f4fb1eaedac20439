"""Score dy2st and Paddle's own converter on the programs in tests/conformance/.

Outcomes: converted; refused (a conversion error, for a program that no graph need express); wrong
(a different result, silently); error (any other exception that eager does not raise); not static
(Python ran again on a repeated call, or a signature took several programs); crash; timeout.
Paddle's bytecode mode leaves parts in Python by design, so only its results are judged. The file
formats are scored on the programs that are declared exportable.
"""

import argparse
import collections
import functools
import tempfile
import traceback

import paddle
from paddle.jit.dy2static.utils import Dygraph2StaticException

import dy2st
from benchmarks.children import CrashError, measured_apart, summary
from tests.conformance import judge
from tests.conformance.case import all_cases

OUTCOMES = ("converted", "refused", "wrong", "error", "not static", "crash", "timeout")


def paddle_ast(subject, spec):
    return paddle.jit.to_static(subject, spec, full_graph=True)


def paddle_sot(subject, spec):
    return paddle.jit.to_static(subject, spec, full_graph=False)


def paddle_save(subject, stem, spec):
    paddle.jit.save(paddle_ast(subject, spec), stem)


def through_file(save, suffix, run):
    def judged(item):
        def export(subject, spec):
            save(subject, f"{folder}/model{suffix}", spec)
            return run(f"{folder}/model{suffix}")

        with tempfile.TemporaryDirectory() as folder:
            judge.judge_export(item, export)
        return "converted"

    return judged


def on_backend(backend):
    convert = functools.partial(dy2st.to_static, backend=backend)
    return lambda item: judge.judge_conversion(item, convert)


CONVERTERS = {
    "dy2st": on_backend("paddle"),
    "dy2st-native": on_backend("native"),
    "paddle-ast": lambda item: judge.judge_conversion(item, paddle_ast, Dygraph2StaticException),
    "paddle-sot": lambda item: judge.judge_conversion(item, paddle_sot, static=False),
}
EXPORTERS = {
    "dy2st-saved": through_file(lambda *args: dy2st.save(*args), "", judge.run_saved),
    "paddle-saved": through_file(paddle_save, "", judge.run_saved),
    "dy2st-onnx": through_file(lambda *args: dy2st.export_onnx(*args), ".onnx", judge.run_onnx),
}
CONTENDERS = CONVERTERS | EXPORTERS


def outcome_of(contender, item):
    try:
        return CONTENDERS[contender](item), ""
    except judge.WrongResultError as error:
        return "wrong", str(error)
    except judge.NotStaticError as error:
        return "not static", str(error)
    except Exception as error:
        traceback.print_exc()
        return "error", summary(error)


def score(contender, cases, options):
    counts = collections.Counter()
    for item in cases:
        if contender in EXPORTERS and not item.is_exportable:
            continue
        work = functools.partial(outcome_of, contender, item)
        try:
            outcome, detail = measured_apart(work, options.timeout, options.verbose)
        except (CrashError, TimeoutError) as error:
            outcome, detail = "crash" if isinstance(error, CrashError) else "timeout", str(error)
        counts[outcome] += 1
        if outcome not in ("converted", "refused"):
            print(f"{contender}: {outcome}: {item.name}: {detail}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--with", dest="contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("-k", default="", help="only the programs whose name holds this text")
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for each program")
    options = parser.parse_args()
    cases = [item for item in all_cases() if options.k in item.name]
    if not cases:
        parser.error(f"no program's name holds {options.k!r}")
    scores = {name: score(name, cases, options) for name in options.contenders or CONTENDERS}

    print(f"\n| | programs | {' | '.join(OUTCOMES)} |\n|{' --- |' * (len(OUTCOMES) + 2)}")
    for name, counts in scores.items():
        print(f"| {name} | {counts.total()} | {' | '.join(str(counts[o]) for o in OUTCOMES)} |")


if __name__ == "__main__":
    main()
