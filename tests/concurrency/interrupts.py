"""Press Ctrl-C at random moments of first calls, and look for any harm that it does.

python -m tests.concurrency.interrupts --count 500

Each trial is a fork of this process. The first tenth are *cold*: they start before dy2st has
compiled anything, so that the imports which a first call makes are interrupted too.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("DY2ST_CACHE_DIR", os.devnull)

import argparse
import collections
import faulthandler
import functools
import gc
import itertools
import multiprocessing
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings
from _thread import start_new_thread
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle

import dy2st
from dy2st.bridge.native_flags import ERROR_DETAIL, THRESHOLD

HARMLESS, LATE = "harmless", "late"
SECONDS = 120  # for one trial, after which it has hung
KINDS = list(itertools.product(["paddle", "native"], ["inference", "training", "step"]))


class Model(paddle.nn.Layer):
    """It has a branch, a loop, a callback, unconverted code and state."""

    def __init__(self):
        super().__init__()
        self.linear, self.calls, self.history = paddle.nn.Linear(3, 3), 0, []

    def forward(self, x):
        self.calls += 1
        y = self.linear(x)
        with paddle.no_grad():
            limit = self.limit(x)
        if y.mean() > 0:
            y = y * 3
        while y.abs().max() > limit:
            y = y / 2
        assert y.abs().max() <= limit
        self.history.append(y.detach())
        return y

    @dy2st.not_to_static
    def limit(self, x):
        self.smallest = x.min()
        return self.smallest / 4


class Scenario:
    """One use of a new model, which can be repeated from the same start."""

    def __init__(self, mode, convert):
        paddle.seed(0)
        self.mode, self.model = mode, Model()
        self.start = [weight.numpy() for weight in self.model.parameters()]
        self.optimizer = paddle.optimizer.SGD(0.1, parameters=self.model.parameters())
        self.function = convert(self.step if mode == "step" else self.model.forward)

    def step(self, x):
        loss = self.model(x).square().sum()
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        return loss

    def run(self):
        with paddle.set_grad_enabled(self.mode != "inference"):
            y = self.function(paddle.to_tensor([10.0, 20.0, 3.0]))
        if self.mode == "training":
            y.sum().backward()
        weight = self.model.linear.weight
        return [y.numpy(), (weight.grad if self.mode == "training" else weight).numpy()]

    def reset(self):
        for weight, start in zip(self.model.parameters(), self.start, strict=True):
            weight.set_value(start)
            weight.clear_gradient(False)


def scenario_for(kind):
    backend, mode = kind
    return Scenario(mode, functools.partial(dy2st.to_static, backend=backend))


def settings():
    """All that a first call changes in the process for a while."""
    return {
        "mode": (paddle.in_dynamic_mode(), paddle.is_grad_enabled(), paddle.get_default_dtype()),
        "program": id(paddle.static.default_main_program()),
        "methods": [dict(vars(paddle.Tensor)), dict(vars(paddle.pir.Value))],
        "hooks": (type(paddle._C_ops), traceback.extract_stack, sys.getprofile()),
        "flags": paddle.get_flags(["FLAGS_pir_apply_inplace_pass", "FLAGS_eager_delete_tensor_gb"]),
        "logging": (THRESHOLD.value, ERROR_DETAIL.value),
        "collector": (gc.isenabled(), gc.get_threshold()),
        "recursion": sys.getrecursionlimit(),
        "handler": signal.getsignal(signal.SIGINT),
    }


def is_interrupted(action, delay):
    """Send SIGINT after `delay` seconds of processor time. False if `action` was over by then."""
    start, state = time.process_time(), []

    def press():
        while (left := start + delay - time.process_time()) > 0 and not state:
            time.sleep(left)
        state.append("pressed")
        if state[0] == "pressed":
            os.kill(os.getpid(), signal.SIGINT)
            state.append("sent")

    try:
        start_new_thread(press, ())
        action()
        state.append("over")
        while state[0] == "pressed" and "sent" not in state:
            time.sleep(0.001)
    except KeyboardInterrupt:
        return True
    assert state[0] == "over", "the interrupt was lost"
    return False


def trial(kind, delay):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    scenario, expected = scenario_for(kind), Scenario(kind[1], lambda function: function).run()
    before = settings()
    if not is_interrupted(scenario.run, delay):
        return LATE
    changed = [name for name, setting in settings().items() if setting != before[name]]
    assert not changed, f"left changed: {changed}"
    model = scenario.model
    tensors = [*model.history, *[getattr(model, "smallest", paddle.ones([]))]]
    assert all(type(one) is paddle.Tensor for one in tensors), "a graph value is left"
    assert type(model.calls) is int and max(model.calls, len(model.history)) <= 1
    scenario.reset()
    # Another thread would find any lock that this one has kept.
    other = ThreadPoolExecutor(1).submit(scenario_for(("paddle", kind[1])).run).result()
    for found in Scenario(kind[1], lambda function: function).run(), other, scenario.run():
        for one, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, wanted, rtol=1e-4, atol=1e-6)
    return HARMLESS


def duration(kind):
    scenario, start = scenario_for(kind), time.process_time()
    scenario.run()
    return time.process_time() - start


def in_child(function, *args):
    """What a function returns in a forked process, or a text on how that failed."""

    def work():
        for stream in 1, 2:
            os.dup2(log.fileno(), stream)
        sys.stderr = open(2, "w", closefd=False)
        paddle.disable_signal_handler()
        faulthandler.disable()  # Under pytest it is on already, and enabling it would do nothing.
        faulthandler.enable(2)
        warnings.simplefilter("ignore")
        sender.send(function(*args))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join(SECONDS)
        if child.is_alive():
            os.kill(child.pid, signal.SIGABRT)  # It writes where its threads are.
            child.join()
        log.seek(0)
        if child.exitcode:
            return f"exit code {child.exitcode}:\n{log.read()[-4000:]}"
    return receiver.recv()


def outcomes(count, choices):
    """Yield the kind, delay and outcome of `count` interrupts that came in time."""
    durations = functools.cache(functools.partial(in_child, duration))
    for kind in itertools.islice(itertools.cycle(KINDS), count):
        longest = durations(kind)
        assert isinstance(longest, float), longest
        while (outcome := in_child(trial, kind, delay := choices.uniform(0, longest))) == LATE:
            longest = delay
        yield kind, delay, outcome


def warm_up():
    for kind in KINDS:
        duration(kind)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    choices, tally, cold = random.Random(options.seed), collections.Counter(), options.count // 10
    for count in cold, options.count - cold:
        gc.freeze()  # A child's collections would copy every page.
        for kind, delay, outcome in outcomes(count, choices):
            tally[outcome == HARMLESS] += 1
            if outcome != HARMLESS:
                print(*kind, f"after {delay:.4f} s:", outcome, flush=True)
        warm_up()
    print(f"{tally[False]} of {options.count} interrupts did harm")
    return bool(tally[False])


if __name__ == "__main__":
    sys.exit(main())
