"""Time dy2st beside eager, Paddle's two converters and Paddle Inference, in one run.

The contenders take turns on one thread, and each keeps its fastest call. One that raises, or that
differs from eager on either of two inputs, has no time. `best` is the fastest of eager, paddle-ast
and paddle-sot on each workload. A ratio is a geometric mean over the workloads that both ran.
"""

import argparse
import functools
import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import paddle

import dy2st
from benchmarks import chart
from benchmarks.children import CrashError, measured_apart, summary
from benchmarks.workloads import SUITES

ROUNDS, SECONDS_A_ROUND = 7, 0.08


def paddle_inference(subject, args):
    """The deployment engine in Paddle's wheel, with oneDNN on."""
    spec = [paddle.static.InputSpec(arg.shape, arg.dtype) for arg in args]
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(paddle.jit.to_static(subject, spec, full_graph=True), f"{folder}/model")
        config = paddle.inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
        config.disable_glog_info()
        config.enable_mkldnn()
        config.set_cpu_math_library_num_threads(1)
        predictor = paddle.inference.create_predictor(config)
    return lambda *args: predictor.run(list(args))[0]


CONTENDERS = {
    "eager": lambda subject, args: subject,
    "paddle-ast": lambda subject, args: paddle.jit.to_static(subject, full_graph=True),
    "paddle-sot": lambda subject, args: paddle.jit.to_static(subject, full_graph=False),
    "paddle-inference": paddle_inference,
    "dy2st": lambda subject, args: dy2st.to_static(subject),
    "dy2st-ort": lambda subject, args: dy2st.to_static(
        subject, backend="onnxruntime", freeze_params=True
    ),
}
PEERS = ("eager", "paddle-ast", "paddle-sot")
INFERENCE_ONLY = ("paddle-inference", "dy2st-ort")


class Timings(NamedTuple):
    """One workload's seconds, by contender."""

    call: dict
    first_call: dict
    failures: dict


def prepare(workload, contender, training):
    """One step of the workload as a function of its arguments, and the arguments."""
    paddle.seed(0)
    np.random.seed(0)
    subject, args = workload()
    if isinstance(subject, paddle.nn.Layer):
        subject.train() if training else subject.eval()
    start = time.perf_counter()
    call = CONTENDERS[contender](subject, args)
    weights = subject.parameters() if training else None

    def train(*args):
        subject.clear_gradients()
        call(*args).sin().sum().backward()
        return weights[0].grad

    step = train if training else call
    step(*args)
    return step, args, time.perf_counter() - start


def measure(workload, training):
    paddle.set_grad_enabled(training)
    timings, steps, expected = Timings({}, {}, {}), {}, None
    for contender in CONTENDERS:
        if training and contender in INFERENCE_ONLY:
            continue
        try:
            step, args, first_call = prepare(workload, contender, training)
            others = [arg * 0.9 if arg.is_floating_point() else arg - 1 for arg in args]
            results = [step(*inputs).numpy().copy() for inputs in (others, args)]
            expected = results if contender == "eager" else expected
            for actual, wanted in zip(results, expected, strict=True):
                slack = 1e-3 if wanted.dtype.kind == "f" else 0
                np.testing.assert_allclose(actual, wanted, slack, slack * abs(wanted).max())
        except Exception as error:
            timings.failures[contender] = summary(error)
            continue
        steps[contender] = functools.partial(step, *args)
        timings.first_call[contender], timings.call[contender] = first_call, math.inf
    for _ in range(ROUNDS):
        for contender, step in steps.items():
            until = time.perf_counter() + SECONDS_A_ROUND
            while (start := time.perf_counter()) < until:
                step()
                timings.call[contender] = min(timings.call[contender], time.perf_counter() - start)
    timings.call["best"] = min(timings.call[peer] for peer in PEERS if peer in timings.call)
    return timings


def speed_up(rows, contender, peer):
    """How many times faster `contender` is than `peer`, in words."""
    ratios = [row[peer] / row[contender] for row in rows if peer in row and contender in row]
    if not ratios:
        return None
    partial = f" on {len(ratios)} of {len(rows)}" if len(ratios) < len(rows) else ""
    return f"{statistics.geometric_mean(ratios):.2f}x {peer}{partial} (worst {min(ratios):.2f}x)"


def run_suite(suite, only):
    print(f"\n## {suite}: microseconds a call (milliseconds for the first)\n")
    print(f"| | {' | '.join(CONTENDERS)} |\n| --- |{' ---: |' * len(CONTENDERS)}")
    results = {}
    for workload in SUITES[suite]:
        if only not in (None, workload.__name__):
            continue
        try:
            row = measured_apart(functools.partial(measure, workload, suite == "training"), 600)
        except (CrashError, TimeoutError) as error:
            row = Timings({}, {}, {"all": str(error)})
        results[workload.__name__] = row
        cells = (
            f"{row.call[c] * 1e6:,.0f} ({row.first_call[c] * 1e3:,.0f})" if c in row.call else "-"
            for c in CONTENDERS
        )
        print(f"| {workload.__name__} | {' | '.join(cells)} |", flush=True)
    print()
    calls = [row.call for row in results.values()]
    for ours in ("dy2st", "dy2st-ort"):
        ratios = (speed_up(calls, ours, peer) for peer in ("best", "eager", "paddle-inference"))
        if found := ", ".join(filter(None, ratios)):
            print(f"- {ours}: {found}")
    if found := speed_up([row.first_call for row in results.values()], "dy2st", "paddle-ast"):
        print(f"- dy2st, first call: {found}")
    for name, row in results.items():
        for contender, reason in row.failures.items():
            print(f"- {contender} failed on {name}: {reason}")
    return {name: row.call for name, row in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    names = sorted({workload.__name__ for suite in SUITES.values() for workload in suite})
    parser.add_argument("--only", choices=names, help="one workload")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups over eager as an SVG file")
    options = parser.parse_args()
    suites = [s for s in options.suite if options.only in (None, *(w.__name__ for w in SUITES[s]))]
    results = {suite: run_suite(suite, options.only) for suite in suites}
    if options.chart:
        options.chart.write_text(chart.draw(results), encoding="utf-8")


if __name__ == "__main__":
    main()
