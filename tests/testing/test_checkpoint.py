"""`assert_same` leaves everything as it found it."""

import random

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle import to_tensor as tensor

import dy2st
from dy2st.testing import assert_same
from dy2st.testing.checkpoint import restoring

CALLS = 0


def test_layer_keeps_its_state_gradients_and_forward():
    layer = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2))
    x = paddle.randn([4, 2])
    layer[0](x).sum().backward()
    state = {name: t.numpy().copy() for name, t in layer.state_dict().items()}
    gradient = layer[0].weight.grad.numpy().copy()

    assert_same(layer, [(x,), (x * 2,)], grad=True, atol=1e-4)

    np.testing.assert_equal({name: t.numpy() for name, t in layer.state_dict().items()}, state)
    np.testing.assert_equal(layer[0].weight.grad.numpy(), gradient)
    assert layer[1].weight.grad is None
    assert "forward" not in vars(layer)
    assert x.stop_gradient
    assert x.grad is None


def test_arguments_globals_and_closures_are_put_back_after_a_failure():
    history, last = [], None

    def subject(x):
        global CALLS
        nonlocal last
        CALLS += 1
        history.append(x * 2)
        last = x.sum()
        x[0] = 9.0
        return paddle.in_dynamic_mode()

    x = tensor([1.0, 2.0])
    with pytest.raises(AssertionError):
        assert_same(subject, [(x,)])
    assert (CALLS, history, last, x.tolist()) == (0, [], None, [1.0, 2.0])


def test_converted_subjects_keep_their_caches():
    function, layer = dy2st.to_static(lambda x: x + 1), dy2st.to_static(nn.Linear(2, 2))
    forward = layer.forward
    for subject in (function, layer):
        assert_same(subject, [(tensor([1.0, 2.0]),)])
    assert layer.forward is forward
    assert (function.get_traced_count(), forward.get_traced_count()) == (0, 0)


def test_conversion_stays_switched_off():
    function = dy2st.to_static(lambda x: paddle.in_dynamic_mode())
    dy2st.enable_to_static(False)
    try:
        with pytest.raises(AssertionError, match="`result` differs"):
            assert_same(function, [(tensor([1.0]),)])
        assert function(tensor([1.0])) is True
    finally:
        dy2st.enable_to_static(True)


def test_both_sides_draw_the_same_random_numbers_and_use_none_up():
    def draw():
        return paddle.rand([]).item(), np.random.rand(), random.random()

    x = paddle.ones([64])
    with restoring():
        expected = draw()
    with pytest.warns(UserWarning, match="made once, while tracing"):
        assert_same(lambda x: paddle.rand([64]) * x + np.random.rand() + random.random(), [(x,)])
    assert draw() == expected


def test_gradients_do_not_run_on_into_the_callers_graph():
    source = tensor([1.0, 2.0], stop_gradient=False)
    doubled = source * 2
    assert_same(lambda x: x.square(), [(doubled,)], grad=True)
    doubled.sum().backward()
    assert source.grad.tolist() == [2.0, 2.0]


def test_slots_classes_arrays_and_generators_are_put_back():
    class Tracker:
        __slots__ = ("array", "generator", "late", "seen")
        made = 0

    tracker = Tracker()
    tracker.array, tracker.seen, tracker.generator = np.zeros(2), {1}, np.random.default_rng(0)
    with restoring(tracker):
        tracker.array += 1
        tracker.seen.add(2)
        tracker.late = Tracker.made = Tracker.added = 1
        drawn = tracker.generator.random()
    assert (tracker.array.tolist(), tracker.seen, Tracker.made) == ([0, 0], {1}, 0)
    assert not hasattr(tracker, "late")
    assert not hasattr(Tracker, "added")
    assert tracker.generator.random() == drawn
