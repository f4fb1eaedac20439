"""What a call does to the objects that existed before it."""

import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same
from tests.samples import counts, signs, tensor

CALLS = 0


def test_counters_and_histories_advance_with_one_program():
    class Meter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.calls, self.history, self.stats, self.hits = 0, [], {"sum": 0.0}, [0, 0]
            self.last = None

        def forward(self, x, n):
            self.calls += 1
            stats = self.stats
            stats["sum"] += x.sum().item()
            for _ in range(n):
                self.history.append(x * self.calls)
                self.hits[1] += 1
            if n > 2:
                self.last = x
            return x * self.calls

    assert_same(Meter(), counts())
    meter = dy2st.to_static(Meter())
    for args in counts():
        meter(*args)
    assert (meter.calls, len(meter.history), meter.forward.get_traced_count()) == (4, 9, 1)


def test_a_counter_that_python_needs_is_traced_for_each_value():
    class Cycle:
        def __init__(self):
            self.calls = 0

        def __call__(self, x):
            self.calls += 1
            return x * len(str(10**self.calls))

    assert_same(Cycle(), signs())


def test_a_history_that_is_read_back_is_guarded():
    window = []

    def f(x):
        window.append(x)
        if len(window) > 2:
            window.pop(0)
        return paddle.stack(window).mean(0)

    assert_same(f, signs() * 2)


def test_globals_and_nonlocals_are_written_in_callees():
    total = 0

    def bump():
        global CALLS
        nonlocal total
        CALLS, total = CALLS + 1, total + 2

    def f(x):
        if x.sum() > 0:
            bump()
        return x * CALLS + total

    assert_same(f, signs() * 2)


def test_containers_that_are_passed_are_changed_for_the_caller():
    def f(cache, x):
        cache["keys"].append(x)
        cache["last"] = x * 2 if x.sum() > 0 else x
        del cache["old"]
        return cache

    assert_same(f, [({"keys": [x], "old": 1}, x) for (x,) in signs()])
    cache = {"keys": [], "old": 1}
    assert dy2st.to_static(f)(cache, *signs()[0]) is cache


def test_two_names_for_one_list_are_not_taken_for_two_lists():
    def f(a, b, x):
        a.append(x)
        return len(b)

    static, shared = dy2st.to_static(f), []
    assert static([], [], tensor(1.0)) == 0
    assert static(shared, shared, tensor(1.0)) == 1


def test_a_failed_conversion_leaves_no_graph_value_behind():
    class Leaky(nn.Layer):
        def forward(self, x, log):
            self.kept = x * 2
            log.append(x)
            return "text" if x.sum() > 0 else x

    layer, log = Leaky(), []
    with pytest.raises(dy2st.ConversionError):
        dy2st.to_static(layer)(*signs()[0], log)
    assert log == [] and not hasattr(layer, "kept")
    assert (tensor([1.0]) * 2).tolist() == [2.0]


class DotDict(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


def test_a_dict_with_attribute_access_is_written_as_a_dict():
    state = DotDict(step=1)

    def f(x):
        state.step = state.step + 1
        return x * state["step"]

    assert_same(f, signs())


def test_a_counter_does_not_overflow():
    state = {"seed": 3}

    def f(x):
        state["seed"] = state["seed"] ** 3
        return x * (state["seed"] % 7)

    assert_same(f, signs() * 2)
