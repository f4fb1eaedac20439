"""Time the native backend's first call: by a model's depth, and with the disk cache warm.

Each call has a process of its own, in which Paddle and dy2st are imported already.
"""

import functools
import os
import tempfile
import time

import paddle
from paddle import nn

import dy2st
from benchmarks import workloads
from benchmarks.children import measured_apart

DEPTHS = 24, 96


def transformer(depth):
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, activation="gelu")
    return nn.TransformerEncoder(layer, depth), (workloads.randn(1, 32, 128),)


def first_call(workload, backend, cache=os.devnull):
    def measure():
        os.environ["DY2ST_CACHE_DIR"] = cache
        paddle.set_grad_enabled(False)
        subject, args = workload()
        if isinstance(subject, nn.Layer):
            subject.eval()
        start = time.perf_counter()
        dy2st.to_static(subject, backend=backend)(*args)
        return time.perf_counter() - start

    return measured_apart(measure, 600)


def main():
    for depth in DEPTHS:
        seconds = first_call(functools.partial(transformer, depth), "native")
        print(f"{depth} layers: {seconds:.1f} s, {seconds / depth * 1e3:.0f} ms a layer")
    print("\n| Seconds | Default backend | Native | Cached | Cached over default |")
    print(f"| --- |{' ---: |' * 4}")
    for workload in (workloads.greedy_decode, *workloads.MODELS):
        with tempfile.TemporaryDirectory() as cache:
            default = first_call(workload, "paddle")
            cold, warm = (first_call(workload, "native", cache) for _ in range(2))
        cells = (f"{number:.2f}" for number in (default, cold, warm, warm / default))
        print(f"| {workload.__name__} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
