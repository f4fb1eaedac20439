"""Two ranks under `paddle.distributed.launch`. Each runs this file as its script."""

import functools
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st

RANKS = 2
BACKENDS = "paddle", "native"


class Refiner(nn.Layer):
    """The first column picks the path, and the rows of one rank agree on it."""

    def __init__(self):
        super().__init__()
        self.step, self.extra, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)

    def forward(self, x):
        iterations = x[0, 0].astype("int64")
        for _ in range(iterations):
            x = self.step(x).tanh()
        if iterations % 2 == 1:
            x = self.extra(x)
        return self.head(x)


def plain():
    """With no branch, native code hands its small gradients to Paddle's engine concatenated."""
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 1))


def shards():
    """For each step, the rows of each rank. The ranks take different paths."""
    random = np.random.default_rng(0)
    for iterations in [(2, 3), (1, 0), (4, 2), (3, 1)]:
        rows = random.standard_normal((RANKS, 3, 4)).astype("float32")
        rows[:, :, 0] = np.array(iterations)[:, None]
        yield [paddle.to_tensor(shard) for shard in rows]


def train_both(*args):
    return np.concatenate([train(make, *args) for make in (Refiner, plain)])


def train(make, prepare, ranks, convert=lambda update: update):
    paddle.seed(0)
    model = prepare(make())
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())

    @convert
    def update():
        optimizer.step()
        optimizer.clear_grad()

    for batch in shards():
        paddle.stack([model(batch[rank]).square().mean() for rank in ranks]).mean().backward()
        update()
    return np.concatenate([parameter.numpy().ravel() for parameter in model.parameters()])


def train_on_rank(rank, backend):
    convert = functools.partial(dy2st.to_static, backend=backend)
    parallel = functools.partial(paddle.DataParallel, find_unused_parameters=True)
    return train_both(lambda model: parallel(convert(model)), [rank], convert)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_two_ranks_end_with_the_weights_of_one_process_on_the_whole_batch(tmp_path):
    command = [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", str(RANKS)]
    command += ["--host", "127.0.0.1", "--master", f"127.0.0.1:{free_port()}"]
    command += ["--log_dir", str(tmp_path), __file__]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PYTHONPATH": str(Path(dy2st.__file__).parent.parent),
    }
    launcher = subprocess.Popen(command, cwd=tmp_path, env=environment)
    try:
        assert launcher.wait(timeout=180) == 0
    finally:
        launcher.send_signal(signal.SIGTERM)  # It stops its ranks in turn.
        launcher.wait()

    expected = [train_both(lambda model: model, range(RANKS))] * len(BACKENDS)
    for rank in range(RANKS):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected, 1e-5, 1e-6)


if __name__ == "__main__":
    paddle.distributed.init_parallel_env()
    rank = paddle.distributed.get_rank()
    weights = [train_on_rank(rank, backend) for backend in BACKENDS]
    shared = paddle.DataParallel(nn.Linear(4, 1))
    with pytest.raises(dy2st.ConversionError, match="other ranks"):
        dy2st.to_static(lambda x: shared._layers(x).sum().backward())(paddle.ones([4]))
    with pytest.raises(dy2st.ConversionError, match="the layer that it wraps"):
        dy2st.to_static(lambda x: shared(x).sum().backward())(paddle.ones([4]))
    np.save(f"{rank}.npy", weights)
