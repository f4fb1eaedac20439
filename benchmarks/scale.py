"""Show how conversion time, memory and threads grow. Memory and threads are read from /proc."""

import argparse
import functools
import gc
import os
import runpy
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path

import numpy as np
import paddle

import dy2st
from benchmarks.children import measured_apart, summary
from benchmarks.workloads import gru_loop

CONVERTERS = {
    "dy2st": lambda subject: dy2st.to_static(subject, backend="paddle"),
    "dy2st-native": lambda subject: dy2st.to_static(subject, backend="native"),
    "paddle-ast": lambda subject: paddle.jit.to_static(subject, full_graph=True),
}


def status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def megabytes():
    gc.collect()
    return status("VmRSS") / 1024


def halve(x):
    while x.max() > 1:
        x = x / 2 if x.min() > 0 else x / 4
    return x


def first_call(convert, body, values):
    """Seconds to convert and first call a function with this body, which must match eager."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text("\n    ".join(["def subject(x):", *body, "return x\n"]))
        subject = runpy.run_path(str(path))["subject"]
        inputs = [paddle.full([2], value, "float32") for value in values]
        start = time.perf_counter()
        converted = convert(subject)
        converted(inputs[0])
        seconds = time.perf_counter() - start
    for x in inputs:
        np.testing.assert_allclose(converted(x).numpy(), subject(x).numpy(), 1e-5)
    return seconds


def ifs_in_a_row(convert):
    def seconds(count):
        body = [f"if x.sum() > {k}: x = x - 0.5" for k in range(count)]
        return first_call(convert, body, [0, 70, 2000])

    seconds(1)  # loads what the first conversion of a process loads
    few, many = seconds(100), seconds(1000)
    return f"100 take {few:.2f} s and 1,000 take {many:.2f} s: {many / few:.1f} times as long"


def chain_of_elifs(convert):
    body = [f"{'el' * (k > 0)}if x.max() < {k}: x = x * {k}" for k in range(101)]
    return f"100 convert in {first_call(convert, body, [-1, 50.5, 99.5, 200]):.2f} s"


def early_returns(convert):
    body = [f"if x.max() < {k}: return x * {k}" for k in range(100)]
    return f"100 convert in {first_call(convert, body, [-1, 50.5, 98.5, 200]):.2f} s"


def nesting(convert):
    body = [" " * depth + line for depth in range(50) for line in ("if x.max() > 0:", " x = x - 1")]
    return f"50 deep converts in {first_call(convert, body, [-1, 20.5, 200]):.2f} s"


def past_the_limit(convert):
    def countdown(x):
        return countdown(x - 1) if x.max() > 0 else x

    start = time.perf_counter()
    try:
        convert(countdown)(paddle.full([2], 3.0))
    except Exception as error:
        seconds = time.perf_counter() - start
        return f"recursion on a tensor test: {type(error).__name__} after {seconds:.2f} s"
    return "recursion on a tensor test converts"


def distinct_shapes(convert):
    converted = convert(halve)
    converted(paddle.full([1], 9.0))
    before = megabytes()
    for size in range(2, 202):
        converted(paddle.full([size], 9.0))
    return f"200 add {megabytes() - before:.0f} MB and leave {status('Threads')} threads"


def deleted_functions(convert):
    def use_once():
        converted = convert(lambda x: halve(x))
        converted(paddle.full([2], 9.0))
        return weakref.ref(converted)

    use_once()
    before = megabytes()
    references = [use_once() for _ in range(200)]
    growth, alive = megabytes() - before, sum(ref() is not None for ref in references)
    return f"200 leave {alive} alive, {growth:+.1f} MB and {status('Threads')} threads"


def growth_over(step, count):
    for _ in range(count // 20):
        step()
    before = megabytes()
    for _ in range(count):
        step()
    return f"{megabytes() - before:+.1f} MB over {count:,}"


def many_calls(convert):
    return growth_over(functools.partial(convert(halve), paddle.full([16], 3.0)), 100_000)


def training_steps(convert):
    layer, (sequence, _) = gru_loop()
    converted = convert(layer)
    optimizer = paddle.optimizer.SGD(0.01, layer.parameters())

    def step():
        length = paddle.randint(1, 6, [])
        converted(sequence, length)  # a forward pass that is never backpropagated
        converted(sequence, length).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    return growth_over(step, 5_000)


def ctrl_c(convert):
    converted = convert(halve)
    converted(paddle.full([2], 9.0))
    # A thread could not send the signal while the loop holds the interpreter's lock.
    press = (
        "import os, signal, time; time.sleep(1); print(time.time(), flush=True); "
        f"os.kill({os.getpid()}, signal.SIGINT)"
    )
    with subprocess.Popen([sys.executable, "-c", press], stdout=subprocess.PIPE) as keyboard:
        try:
            converted(paddle.full([2], float("inf")))
        except KeyboardInterrupt:
            delay = time.time() - float(keyboard.stdout.readline())
            return f"stops an endless loop in {delay * 1e3:.0f} ms"
    raise AssertionError("the endless loop ended")


FIGURES = {
    figure.__name__: figure
    for figure in (
        ifs_in_a_row,
        chain_of_elifs,
        early_returns,
        nesting,
        past_the_limit,
        distinct_shapes,
        deleted_functions,
        many_calls,
        training_steps,
        ctrl_c,
    )
}


def measure(figure, converter, options):
    work = functools.partial(FIGURES[figure], CONVERTERS[converter])
    try:
        return measured_apart(work, options.timeout, options.verbose)
    except Exception as error:
        return f"failed: {summary(error)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    ours = ["dy2st", "dy2st-native"]
    parser.add_argument("--with", dest="converters", nargs="+", choices=CONVERTERS, default=ours)
    parser.add_argument("--only", nargs="+", choices=FIGURES, default=list(FIGURES))
    parser.add_argument("--timeout", type=int, default=120, help="seconds for each figure")
    parser.add_argument("-v", "--verbose", action="store_true", help="show what the work prints")
    options = parser.parse_args()
    print(f"| | {' | '.join(options.converters)} |\n| --- |{' --- |' * len(options.converters)}")
    for name in options.only:
        cells = [measure(name, converter, options) for converter in options.converters]
        print(f"| {name.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
