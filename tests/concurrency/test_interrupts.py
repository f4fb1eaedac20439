"""Ctrl-C during a first call, and during a run."""

import _thread
import contextlib
import functools
import itertools
import os
import random
import signal
import sys
import threading
import time

import paddle
import pytest

import dy2st
from dy2st.ir.passes import observing
from tests.concurrency import interrupts
from tests.samples import tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def usual_handler():
    """A shell ignores SIGINT in its background jobs."""
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, outer)


def press_soon():
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()


def halve(x):
    while x.max() > 1:
        x = x / 2
    return x


def test_interrupts_at_random_moments_do_no_harm():
    interrupts.warm_up()
    found = [outcome for *_, outcome in interrupts.outcomes(6, random.Random(0))]
    assert found == [interrupts.HARMLESS] * 6


@pytest.mark.parametrize(
    ("function", "event"),
    [
        ("_infer_meta", "call"),  # Paddle's C++ calls these two, and aborts if they raise.
        ("extract_stack", "call"),
        ("patched", "c_return"),
        ("switch", "c_return"),
        ("_take_back", "call"),
        ("flags_set", "return"),
    ],
)
def test_an_interrupt_at_a_delicate_moment_waits_until_it_is_safe(function, event):
    def press(frame, what, argument):
        if (frame.f_code.co_name, what) == (function, event):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    static, before = dy2st.to_static(halve), interrupts.settings()
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(press)
        try:
            static(tensor([8.0]))
        finally:
            sys.setprofile(None)
    assert interrupts.settings() == before
    assert static(tensor([8.0])).item() == halve(tensor([8.0])).item() == 1


@pytest.mark.parametrize("backward", [paddle.Tensor.backward, paddle.grad])
def test_an_interrupt_while_the_backward_pass_compiles_is_no_other_error(backward, each_backend):
    x = tensor([8.0], stop_gradient=False)
    static, tracer = dy2st.to_static(halve), sys.gettrace()
    y = static(x)
    with pytest.raises(KeyboardInterrupt), observing(lambda *_: signal.raise_signal(signal.SIGINT)):
        backward(y, x) if backward is paddle.grad else backward(y)
    assert sys.gettrace() is None
    sys.settrace(tracer)
    assert paddle.is_grad_enabled() and paddle.grad(static(x), x)[0].item() == 1 / 8


def test_an_interrupt_inside_paddles_engine_is_no_other_error(each_backend):
    x, tracer = tensor([8.0], stop_gradient=False), sys.gettrace()
    y = dy2st.to_static(halve)(x)
    # No Python runs in this hook, so the signal is still pending when the program's own are called.
    press = itertools.starmap(_thread.interrupt_main, [()])
    y._register_grad_hook(functools.partial(next, press))
    with pytest.raises(KeyboardInterrupt):
        y.backward()
    sys.settrace(tracer)


def spin(x):
    while True:
        pass


def sleep(x):
    dy2st.not_to_static(lambda: time.sleep(600))()


def wait(x):
    threading.Event().wait()


def call_python(x):
    dy2st.in_python(time.sleep)(600)


@pytest.mark.parametrize("function", [spin, sleep, wait, call_python])
def test_a_first_call_that_never_ends_can_be_interrupted(function):
    press_soon()
    with pytest.raises(KeyboardInterrupt):
        dy2st.to_static(function)(tensor(1.0))


def test_an_interrupt_that_the_function_catches_is_not_part_of_its_program():
    presses = [True]
    press = dy2st.not_to_static(lambda: presses and signal.raise_signal(signal.SIGINT))

    @dy2st.to_static
    def patient(x):
        with contextlib.suppress(KeyboardInterrupt):
            press()
            return x * 2
        return x

    with pytest.raises(KeyboardInterrupt):
        patient(tensor(1.0))
    assert patient.get_traced_count() == 0


def test_the_programs_own_handler_is_called_once_and_kept():
    calls = []
    signal.signal(signal.SIGINT, handler := lambda *_: calls.append(1))

    def press(frame, event, argument):
        if frame.f_code.co_name == "functionalize":
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(press)
    assert dy2st.to_static(halve)(tensor([8.0])).item() == 1
    assert calls == [1] and signal.getsignal(signal.SIGINT) is handler


def count_down(n):
    while n != 0:
        n = n - 1
    return n


@pytest.mark.parametrize("backend", ["paddle", "onnxruntime"])
def test_an_endless_loop_can_be_interrupted_on_any_run(backend):
    static = dy2st.to_static(count_down, backend=backend)
    static.get_concrete_program(tensor(1))
    for _ in range(2):
        press_soon()
        with pytest.raises(KeyboardInterrupt):
            static(tensor(-1))
        assert static(tensor(3)).item() == 0
    assert signal.set_wakeup_fd(-1) == -1 and paddle.in_dynamic_mode()
