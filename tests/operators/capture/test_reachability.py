"""State that converted code does not read by itself is guarded too."""

import os
import threading
import weakref

import paddle
import pytest
from paddle import nn

import dy2st
from tests.samples import tensor


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scale = 2.0


class Settings:
    gain = 1.0


def schedule():
    rate = paddle.optimizer.lr.StepDecay(1.0, 1, 0.5)
    return (lambda x: x * rate()), rate.step


def optimizer():
    sgd = paddle.optimizer.SGD(1.0, parameters=nn.Linear(1, 1).parameters())
    return (lambda x: x * sgd.get_lr()), lambda: sgd.set_lr(0.5)


def weak_parent(link=weakref.proxy, follow=lambda link: link):
    parent = Model()
    reference = link(parent)
    return (lambda x: x * follow(reference).scale), lambda: setattr(parent, "scale", 5.0)


def weak_reference():
    return weak_parent(weakref.ref, lambda link: link())


def thread_local():
    local = threading.local()
    local.gain = 1.0
    return (lambda x: x * local.gain), lambda: setattr(local, "gain", 2.0)


def view_of_a_dict():
    gains = {"a": 1.0}
    values = gains.values()
    return (lambda x: x * sum(values)), lambda: gains.update(b=2.0)


def unconverted_read_of_a_class():
    scaled = dy2st.not_to_static(lambda x: x * Settings.gain)
    return (lambda x: scaled(x)), lambda: setattr(Settings, "gain", Settings.gain + 1)


def layer_built_inside():
    class Scale(nn.Layer):
        def __init__(self):
            super().__init__()
            self.gain = Settings.gain

    return (lambda x: x * Scale().gain), lambda: setattr(Settings, "gain", Settings.gain + 1)


def replaced_code():
    def helper(x):
        return x

    return (lambda x: helper(x)), lambda: setattr(helper, "__code__", (lambda x: -x).__code__)


def attribute_of_a_tensor():
    weight = tensor(1.0)
    return (lambda x: x * getattr(weight, "gain", 1)), lambda: setattr(weight, "gain", 3)


@pytest.mark.parametrize(
    "make",
    [
        *(schedule, optimizer, weak_parent, weak_reference, thread_local, view_of_a_dict),
        *(unconverted_read_of_a_class, layer_built_inside, replaced_code, attribute_of_a_tensor),
    ],
)
def test_state_that_is_reached_indirectly_is_guarded(make):
    (function, change), x = make(), tensor(1.0)
    static = dy2st.to_static(function)
    before = static(x)
    change()
    assert before != static(x) == function(x)


def test_the_environment_and_imports_inside_are_guarded(monkeypatch):
    def f(x):
        from tests.samples import tensor as imported

        return x * int(os.environ.get("GAIN", "1")) + len(os.getenv("PAD", "")) + imported(0.0)

    static, x = dy2st.to_static(f), tensor(1.0)
    assert static(x) == 1
    monkeypatch.setenv("GAIN", "2")
    assert static(x) == 2
    monkeypatch.setenv("PAD", "abc")
    assert static(x) == 5
    monkeypatch.setattr("tests.samples.tensor", lambda value: 10.0)
    assert static(x) == 15
