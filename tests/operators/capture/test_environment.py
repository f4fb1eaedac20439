"""What a call does to the objects that existed before it."""

import copy

import numpy as np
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


@pytest.mark.parametrize("start", [0.0, np.float64(0), np.float32(0)])
def test_a_float_of_numpys_that_a_call_changes_is_an_input(start):
    def follow(x, state):
        state["mean"] = 0.5 * state["mean"] + np.sqrt(x.sum().item())
        state["steps"] += np.float32(1)
        return x + 1

    static = dy2st.to_static(follow)
    expected, found = ({"mean": start, "steps": start} for _ in range(2))
    for size in range(1, 7):
        follow(x := paddle.full([2], size, "float64"), expected)
        static(x, found)
        assert repr(found) == repr(expected)
    assert static.get_traced_count() <= 2


class Trainer:
    def __init__(self, losses, norms):
        self.losses, self.logs = losses, {"norms": norms}

    def __repr__(self):
        return f"{self.losses} {self.logs}"

    def __eq__(self, other):
        return vars(self) == vars(other)


@pytest.mark.parametrize(
    ("read", "is_read"),
    [
        (lambda one: 0, False),
        (lambda one: len(one.losses), True),
        (lambda one: repr(one), True),
        (lambda one: f"{[one]}", True),
        (lambda one: vars(copy.deepcopy(one)), True),
        (lambda one: one == Trainer([1, 1], [2, 2]), True),
        (dy2st.not_to_static(lambda one: sum(one.logs["norms"])), True),
    ],
)
def test_a_list_of_a_plain_object_is_guarded_only_if_it_is_read(read, is_read):
    def step(x, trainer):
        trainer.losses.append(1)
        trainer.logs["norms"].append(2)
        return x + 1, read(trainer)

    static, expected, found = dy2st.to_static(step), Trainer([], []), Trainer([], [])
    for _ in range(4):
        assert static(tensor(1.0), found)[1] == step(tensor(1.0), expected)[1]
    assert found == expected and (static.get_traced_count() > 1) == is_read
