"""Large kernels on several threads. The pool is the process's, so each test has a process."""

import os
import subprocess
import sys

SCRIPT = """
import hashlib, multiprocessing, os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import paddle, dy2st
from paddle import nn
from paddle.static import InputSpec

paddle.seed(0)
paddle.set_grad_enabled(False)
net = nn.Sequential(
    nn.Conv2D(5, 24, 3, padding=1), nn.GELU(), nn.Conv2D(24, 24, 3, groups=24), nn.MaxPool2D(2),
    nn.Linear(33, 70), nn.LayerNorm(70), nn.Softmax(),
)
xs = [paddle.randn([batch, 5, rows, 69]) for batch, rows in [(1, 5), (1, 67), (7, 41)]]
expected = [net(x) for x in xs]
static = dy2st.to_static(net, [InputSpec([None, 5, None, 69])], backend="native")

def digest(_=None):
    return hashlib.sha256(b"".join(static(x).numpy().tobytes() for x in xs)).hexdigest()

before = len(os.listdir("/proc/self/task"))
assert all(paddle.allclose(static(x), y, 1e-4, 1e-6) for x, y in zip(xs, expected))
started = len(os.listdir("/proc/self/task")) - before
with ThreadPoolExecutor(3, initializer=paddle.set_grad_enabled, initargs=[False]) as pool:
    assert set(pool.map(digest, range(12))) == {digest()}
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    assert pool.submit(digest).result() == digest()
print(started, digest())
"""


def run(threads):
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    started, digest = done.stdout.split()
    return int(started), digest


def test_threads_give_the_bits_that_one_does_among_other_callers_and_after_a_fork():
    (alone, expected), (started, digest) = run(1), run(3)
    assert started >= alone + 2
    assert digest == expected
