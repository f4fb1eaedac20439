import dataclasses
import functools
import gc
import os
import threading
import weakref

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same
from tests.samples import counts, refusal, signs, tensor

SCALE = 2.0
CALLS = 0


class Model(nn.Layer):
    offset = 1.0

    def __init__(self):
        super().__init__()
        self.scale, self.config = 2.0, {"axes": [0], "act": paddle.tanh}
        self.body = nn.Sequential(nn.Linear(3, 3), nn.Dropout(1.0))
        self.table = np.ones(3, "float32")
        self.eval()

    def helper(self, x):
        return x + self.offset

    def forward(self, x):
        y = self.helper(self.body(x)) * self.scale * SCALE * paddle.to_tensor(self.table)
        y = y + getattr(self, "extra", 0)
        return self.config["act"](y / 9).flip(self.config["axes"])


CHANGES = {
    "attribute": lambda m, patch: setattr(m, "scale", 3.0),
    "new attribute": lambda m, patch: setattr(m, "extra", tensor(4.0)),
    "class attribute": lambda m, patch: patch.setattr(Model, "offset", 5.0),
    "shadowed attribute": lambda m, patch: setattr(m, "offset", 5.0),
    "method": lambda m, patch: patch.setattr(Model, "helper", lambda self, x: -x),
    "global": lambda m, patch: patch.setitem(globals(), "SCALE", 0.5),
    "dict item": lambda m, patch: m.config.update(act=paddle.sin),
    "list item": lambda m, patch: m.config["axes"].clear(),
    "array": lambda m, patch: m.table.fill(2),
    "sublayer": lambda m, patch: setattr(m, "body", nn.Linear(3, 3)),
    "added sublayer": lambda m, patch: m.body.append(nn.Softmax()),
    "parameter": lambda m, patch: setattr(m.body[0], "bias", m.create_parameter([3])),
    "weights": lambda m, patch: m.body[0].weight.set_value(paddle.eye(3)),
    "hook": lambda m, patch: m.body[0].register_forward_post_hook(lambda _, i, out: out * 2),
    "train mode": lambda m, patch: m.body[1].train(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_next_call_sees_a_change(change, monkeypatch):
    model, (x,) = dy2st.to_static(Model()), signs()[0]
    before = model(x)
    CHANGES[change](model, monkeypatch)
    after = model(x)
    assert not paddle.allclose(before, after)
    np.testing.assert_allclose(after, model.forward.dygraph_function(x), rtol=1e-6)


def test_a_closure_cell_is_guarded_and_a_rebound_tensor_needs_no_trace():
    gain, bias = 2, tensor([1.0])
    static = dy2st.to_static(lambda x: x * gain + bias)
    assert static(tensor([1.0])) == 3
    bias = tensor([10.0])
    assert static(tensor([1.0])) == 12 and static.get_traced_count() == 1
    gain = 3
    assert static(tensor([1.0])) == 13


def test_arguments_are_keyed_by_type_and_value():
    static = dy2st.to_static(lambda x, k=1: (x * k, k))
    for k in (1, 1.0, True, 0.0, -0.0):
        assert repr(static(tensor([2]), k)[1]) == repr(k)
    assert static.get_traced_count() == 5
    static(tensor([3]))
    static(k=1, x=tensor([4]))
    assert static.get_traced_count() == 5


def test_objects_and_lambdas_made_for_each_call_share_a_program():
    @dataclasses.dataclass
    class Options:
        gain: float
        bias: paddle.Tensor

    static = dy2st.to_static(lambda x, options, act: act(x * options.gain + options.bias))
    for n in (1.0, 2.0):
        shift = tensor(n)
        assert static(tensor(1.0), Options(2.0, shift), lambda v: v + shift) == 2 + 2 * n  # noqa: B023
    assert static.get_traced_count() == 1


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


def test_a_program_that_only_set_state_up_is_dropped_unless_it_is_needed_again():
    class Lazy(nn.Layer):
        def forward(self, x):
            if self.table is None:
                self.table = x * 2
            return x + self.table

    lazy, counts = dy2st.to_static(Lazy()), []
    for _ in range(3):
        lazy.table = None
        assert [lazy(tensor(n)) for n in (1, 2)] == [3, 4]
        counts.append(lazy.forward.get_traced_count())
    assert counts == [1, 2, 2]


def test_a_counter_that_python_needs_is_traced_for_each_value():
    class Cycle:
        def __init__(self):
            self.turn = 0

        def __call__(self, x):
            self.turn += 1
            return x * len(str(10**self.turn))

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


def test_a_tensor_that_is_passed_twice_is_two_inputs():
    static, x = dy2st.to_static(lambda a, b: a - b), tensor([1.0])
    assert static(x, x) == 0 and static(x, x * 3) == -2
    assert static.get_traced_count() == 1


def test_an_in_place_write_to_memory_that_is_passed_twice_matches_or_is_refused():
    def f(a, b):
        a[0] = 5.0
        return b * 1

    x = tensor([1.0, 2.0])
    assert dy2st.to_static(f)(x, x).tolist() == [5.0, 2.0]
    with pytest.raises(dy2st.ConversionError, match="shares its memory"):
        dy2st.to_static(f)(x, x[:1])


def test_an_argument_that_is_a_view_is_written_through():
    def f(row):
        row.add_(paddle.ones_like(row))

    grid = paddle.zeros([2, 2])
    dy2st.to_static(f)(grid[:, 1])
    assert grid.tolist() == [[0.0, 1.0], [0.0, 1.0]]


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


def test_caches_of_the_users_keep_no_graph_value():
    @functools.cache
    def mask(n):
        return paddle.ones([n])

    class Lazy(nn.Layer):
        @functools.cached_property
        def table(self):
            return paddle.arange(3.0)

        def forward(self, x):
            return x * mask(3) + self.table

    layer = dy2st.to_static(Lazy())
    for (x,) in signs():
        assert paddle.allclose(layer(x), x * mask(3) + layer.table)


def test_numpy_arguments_that_numpy_needs_are_guarded_by_value():
    def f(x, order):
        return x * int(np.argsort(order)[0])

    assert_same(f, [(tensor([1.0]), np.array(order)) for order in ([2, 1], [1, 2])])


def test_the_cache_drops_the_least_recently_used_and_warns_once():
    static = dy2st.to_static(lambda x, step: x + step)
    with pytest.warns(UserWarning, match="`step` keeps changing") as caught:
        for step in range(40):
            static(tensor(1), 0)
            static(tensor(1), step)
    assert len(caught) == 1 and static.get_traced_count() == 32
    first = static.get_concrete_program(tensor(1), 0).main_program
    assert static.get_concrete_program(tensor(1), 0).main_program is first


def test_a_layer_is_freed_with_its_programs():
    class Net(nn.Linear):
        @dy2st.to_static
        def forward(self, x):
            return super().forward(x)

    net = Net(3, 3)
    net(*signs()[0])
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None and not Net.forward._states


class Settings:
    gain = 1.0


class DotDict(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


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


def test_a_dict_with_attribute_access_is_written_as_a_dict():
    state = DotDict(step=1)

    def f(x):
        state.step = state.step + 1
        return x * state["step"]

    assert_same(f, signs())


def test_a_layer_built_inside_starts_afresh_on_each_call():
    def f(x):
        norm = nn.BatchNorm1D(1)
        norm(x[:, None])
        norm.eval()
        return norm(x[:, None])

    with pytest.warns(UserWarning, match="made once"):
        assert_same(f, signs())


def test_a_seed_is_set_on_each_call():
    def f(x):
        paddle.seed(1)
        return x + paddle.rand([3])

    assert_same(f, signs())
    assert "before all its random ops" in refusal(lambda x: paddle.rand([3]) + f(x))


def test_a_counter_does_not_overflow():
    state = {"seed": 3}

    def f(x):
        state["seed"] = state["seed"] ** 3
        return x * (state["seed"] % 7)

    assert_same(f, signs() * 2)


def test_captured_tensors_that_share_memory_cannot_be_written():
    cache = paddle.zeros([2])
    head = cache[:1]
    assert "shares its memory" in refusal(lambda x: (cache.add_(x), head * 1), tensor([1.0, 1.0]))


def test_a_square_argument_cannot_be_transposed_in_place():
    assert "cannot change in place" in refusal(lambda x: x.transpose_([1, 0]), paddle.eye(2))
