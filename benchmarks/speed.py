"""Time dy2st beside eager, Paddle's two converters, Paddle Inference and `jax.jit`, in one run.

The contenders take turns on one thread, and each keeps its fastest call. One that raises, or that
differs from eager on either of two inputs, has no time. `best` is the fastest of eager, paddle-ast
and paddle-sot on each workload. A ratio is a geometric mean over the workloads that both ran.
`jax` runs where JAX is installed and the workload has a version for it, on JAX's own arrays.
"""

import argparse
import functools
import importlib.util
import math
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import paddle

import dy2st
from benchmarks import chart, loops, workloads, zoo
from benchmarks.children import CrashError, measured_apart, summary

ROUNDS, SECONDS_A_ROUND = 7, 0.08
SUITES = {
    "control": workloads.CONTROL,
    "loops": loops.LOOPS,
    "models": workloads.MODELS,
    "training": workloads.TRAINING,
    "zoo": zoo.ZOO,
    "zoo-training": zoo.ZOO,
}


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


def on_backend(backend):
    def convert(subject, args):
        frozen = not paddle.is_grad_enabled()
        return dy2st.to_static(subject, backend=backend, freeze_params=frozen)

    return convert


CONVERTERS = {
    "eager": lambda subject, args: subject,
    "paddle-ast": lambda subject, args: paddle.jit.to_static(subject, full_graph=True),
    "paddle-sot": lambda subject, args: paddle.jit.to_static(subject, full_graph=False),
    "paddle-inference": paddle_inference,
    "dy2st": lambda subject, args: dy2st.to_static(subject, backend="paddle"),
    "dy2st-ort": on_backend("onnxruntime"),
    "dy2st-native": on_backend("native"),
}
CONTENDERS = [*CONVERTERS, *["jax"] * bool(importlib.util.find_spec("jax"))]
PEERS = ("eager", "paddle-ast", "paddle-sot")
INFERENCE_ONLY = ("paddle-inference", "dy2st-ort")
COMPARISONS = {
    "dy2st": ("best", "eager", "paddle-inference"),
    "dy2st-ort": ("best", "eager", "paddle-inference"),
    "dy2st-native": ("best", "eager", "paddle-inference", "dy2st-ort", "jax"),
}


class Timings(NamedTuple):
    """One workload's seconds, by contender."""

    call: dict
    first_call: dict
    failures: dict


def paddle_step(call, subject, training):
    """A function that returns the subject's result, or its first weight's gradient."""
    if not training:
        return call
    weight = subject.parameters()[0]

    def train(*args):
        subject.clear_gradients()
        call(*args).sin().sum().backward()
        return weight.grad

    return train


def prepare(workload, contender, training):
    """The workload's step on two inputs, and the seconds that converting and one call took.

    The second input is the one to time. Returns None if the contender has no such workload.
    """
    paddle.seed(0)
    np.random.seed(0)
    subject, args = workload()
    weights = []
    if isinstance(subject, paddle.nn.Layer):
        subject.train() if training else subject.eval()
        weights = subject.parameters()
    others = [arg * 0.9 if arg.is_floating_point() else arg - 1 for arg in args]
    if contender == "jax":
        from benchmarks import jax_versions

        if workload.__name__ not in jax_versions.VERSIONS:
            return None
        others, args = jax_versions.arrays(others), jax_versions.arrays(args)
        start = time.perf_counter()
        step = jax_versions.step_for(workload.__name__, weights, training)
    else:
        start = time.perf_counter()
        step = paddle_step(CONVERTERS[contender](subject, args), subject, training)
    step(*args)
    seconds = time.perf_counter() - start
    return [functools.partial(step, *inputs) for inputs in (others, args)], seconds


def measure(workload, contenders, training, tolerance):
    if hasattr(os, "sched_setaffinity"):  # XLA starts a thread for each processor that it may use.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    paddle.set_grad_enabled(training)
    timings, steps, expected = Timings({}, {}, {}), {}, None
    for contender in contenders:
        try:
            if not (prepared := prepare(workload, contender, training)):
                continue
            calls, first_call = prepared
            paddle.seed(0)  # for dropout
            results = [np.array(call()) for call in calls]
            expected = results if contender == "eager" else expected
            for actual, wanted in zip(results, expected, strict=True):
                slack = tolerance if wanted.dtype.kind == "f" else 0
                np.testing.assert_allclose(actual, wanted, slack, slack * abs(wanted).max())
        except Exception as error:
            timings.failures[contender] = summary(error)
            continue
        steps[contender] = calls[-1]
        timings.first_call[contender], timings.call[contender] = first_call, math.inf
    for _ in range(ROUNDS):
        for contender, step in steps.items():
            until = time.perf_counter() + SECONDS_A_ROUND
            while (start := time.perf_counter()) < until:
                step()
                timings.call[contender] = min(timings.call[contender], time.perf_counter() - start)
    if set(PEERS) <= set(contenders):
        timings.call["best"] = min(timings.call[peer] for peer in PEERS if peer in timings.call)
    return timings


def speed_up(rows, contender, peer):
    """How many times faster `contender` is than `peer`, in words."""
    ratios = [row[peer] / row[contender] for row in rows if peer in row and contender in row]
    if not ratios:
        return None
    partial = f" on {len(ratios)} of {len(rows)}" if len(ratios) < len(rows) else ""
    return f"{statistics.geometric_mean(ratios):.2f}x {peer}{partial} (worst {min(ratios):.2f}x)"


def cell(row, contender):
    if contender not in row.call:
        return "-"
    microseconds = row.call[contender] * 1e6
    return f"{microseconds:,.{int(microseconds < 100)}f} ({row.first_call[contender] * 1e3:,.0f})"


def run_suite(suite, chosen, contenders, verbose):
    training = suite.endswith("training")
    # In a deep network, rounding flips a few ReLUs. That moves the first weight's gradient by
    # percents, in eager's float32 against its float64 too.
    tolerance = 0.2 if suite == "zoo-training" else 1e-3
    contenders = [c for c in contenders if not (training and c in INFERENCE_ONLY)]
    if suite == "loops":  # Paddle's converters take up to ten minutes on one of these.
        contenders = [c for c in contenders if not c.startswith("paddle")]
    print(f"\n## {suite}: microseconds a call (milliseconds for the first)\n")
    print(f"| | {' | '.join(contenders)} |\n| --- |{' ---: |' * len(contenders)}")
    results = {}
    for workload in chosen:
        work = functools.partial(measure, workload, contenders, training, tolerance)
        try:
            row = measured_apart(work, 600, verbose)
        except (CrashError, TimeoutError) as error:
            row = Timings({}, {}, {"all": str(error)})
        results[workload.__name__] = row
        print(
            f"| {workload.__name__} | {' | '.join(cell(row, c) for c in contenders)} |", flush=True
        )
    print()
    calls = [row.call for row in results.values()]
    first_calls = [row.first_call for row in results.values()]
    for ours, peers in COMPARISONS.items():
        if found := ", ".join(filter(None, (speed_up(calls, ours, peer) for peer in peers))):
            print(f"- {ours}: {found}")
        if found := speed_up(first_calls, ours, "paddle-ast"):
            print(f"- {ours}, first call: {found}")
    for name, row in results.items():
        for contender, reason in row.failures.items():
            print(f"- {contender} failed on {name}: {reason}")
    return {name: row.call for name, row in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES)[:4])
    names = sorted({workload.__name__ for suite in SUITES.values() for workload in suite})
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these workloads")
    parser.add_argument(
        "--with",
        dest="contenders",
        nargs="+",
        choices=CONTENDERS,
        default=CONTENDERS,
        help="these contenders, beside eager",
    )
    parser.add_argument("--chart", type=Path, help="draw the speed-ups over eager as an SVG file")
    parser.add_argument("-v", "--verbose", action="store_true", help="show what the work prints")
    options = parser.parse_args()
    contenders = [c for c in CONTENDERS if c in ("eager", *options.contenders)]
    results = {}
    for suite in options.suite:
        if chosen := [workload for workload in SUITES[suite] if workload.__name__ in options.only]:
            results[suite] = run_suite(suite, chosen, contenders, options.verbose)
    if options.chart:
        options.chart.write_text(chart.draw(results), encoding="utf-8")


if __name__ == "__main__":
    main()
