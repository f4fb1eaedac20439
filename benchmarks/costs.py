"""Show that a call's cost follows its work: each program at a usual size, and at ten times that."""

import argparse
import functools
import time
import types

import numpy as np
import paddle

import dy2st
from benchmarks.workloads import randn, viterbi

BACKENDS = ["paddle", "native", "onnxruntime"]


def dict_length_and_lookups(size):
    vocabulary = {str(number): number for number in range(size)}

    def scale(x):
        return x * len(vocabulary) + vocabulary["7"] + ("unknown" in vocabulary)

    return scale, (randn(3),)


def list_length_and_lookups(size):
    weights = [number / 2 for number in range(size)]

    def scale(x):
        return x * len(weights) + weights[7] + weights[-1]

    return scale, (randn(3),)


def dict_in_an_object(size):
    tokenizer = types.SimpleNamespace(vocabulary={str(number): number for number in range(size)})

    def scale(x):
        return x * len(tokenizer.vocabulary) + tokenizer.vocabulary["7"]

    return scale, (randn(3),)


def dict_read_whole(size):
    vocabulary = {str(number): number for number in range(size)}

    def scale(x):
        table = vocabulary
        return x * len(table) + table["7"]

    return scale, (randn(3),)


def rows_of_an_array(size):
    table = np.ones((size, 64), "float32")

    def add(x):
        return x + paddle.to_tensor(table[: x.shape[0]]) / len(table)

    return add, (randn(4, 64),)


def row_writes(size):
    def fill(x, count):
        rows = paddle.zeros([size, 64])
        for i in range(count):
            rows[i] = x * i
        return rows

    return fill, (randn(64), paddle.to_tensor(size))


def updates_in_place(size):
    def decay(tensors):
        for tensor in tensors:
            tensor.scale_(0.9)

    return decay, ([randn(3) for _ in range(size)],)


def appends(size):
    def collect(x, count):
        items = []
        for _ in range(count):
            x = paddle.tanh(x)
            items.append(x)
        return paddle.stack(items)

    return collect, (randn(16), paddle.to_tensor(size))


def best_path(size):
    return viterbi()[0], (randn(size, 17), randn(17, 17), paddle.to_tensor(size))


USUAL_SIZES = {
    dict_length_and_lookups: 50_000,
    list_length_and_lookups: 50_000,
    dict_in_an_object: 50_000,
    dict_read_whole: 5_000,
    rows_of_an_array: 50_000,
    row_writes: 500,
    updates_in_place: 100,
    appends: 500,
    best_path: 100,
}


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def timings(program, size, backend):
    """Seconds for the first call, and for the fastest of some later ones. None is eager mode."""
    subject, arguments = program(size)
    subject = dy2st.to_static(subject, backend=backend) if backend else subject
    call = functools.partial(subject, *arguments)
    return seconds(call), min(seconds(call) for _ in range(5))


def cell(program, backend):
    size = USUAL_SIZES[program]
    timings(program, 10, backend)  # loads what the first such conversion of a process loads
    (first, later), (first_10, later_10) = (timings(program, n, backend) for n in (size, 10 * size))
    text = f"{later * 1e6:,.0f} x{later_10 / later:.1f}"
    return f"{text} ({first * 1e3:,.0f} x{first_10 / first:.1f})" if backend else text


def main():
    names = {program.__name__: program for program in USUAL_SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--with", dest="backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--only", nargs="+", choices=names, default=list(names))
    options = parser.parse_args()
    print("Microseconds a call, then the factor at ten times the size. In brackets, the first call")
    print("in milliseconds.\n")
    print(f"| | size | eager | {' | '.join(options.backends)} |")
    print(f"| --- |{' ---: |' * (2 + len(options.backends))}")
    for name in options.only:
        cells = [cell(names[name], backend) for backend in (None, *options.backends)]
        print(f"| {name} | {USUAL_SIZES[names[name]]:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
