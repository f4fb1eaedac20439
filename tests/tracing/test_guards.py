"""A program is reused exactly while what it read is unchanged."""

import collections
import dataclasses
import functools
import itertools
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same
from tests.samples import refusal, signs, tensor

SCALE = 2.0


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


def test_captured_tensors_that_share_memory_cannot_be_written():
    cache = paddle.zeros([2])
    head = cache[:1]
    assert "shares its memory" in refusal(lambda x: (cache.add_(x), head * 1), tensor([1.0, 1.0]))


@pytest.mark.parametrize("count", [0, 1])
def test_nor_can_those_that_come_to_share_it_between_calls(count):
    written, read = paddle.zeros([2]), paddle.zeros([2])
    static = dy2st.to_static(lambda *xs: (written.add_(sum(xs, read + 1)), read * 1))
    xs = [paddle.ones([2])] * count
    for _ in range(2):
        static(*xs)
    read.data = written.data
    with pytest.raises(dy2st.ConversionError, match="shares its memory"):
        static(*xs)


def test_a_square_argument_cannot_be_transposed_in_place():
    assert "cannot change in place" in refusal(lambda x: x.transpose_([1, 0]), paddle.eye(2))


def test_a_change_of_the_default_dtype_is_seen_in_both_directions():
    static = dy2st.to_static(lambda: paddle.ones([1]))
    seen = []
    try:
        for dtype in ("float32", "float64", "float16", "float32"):
            paddle.set_default_dtype(dtype)
            seen.append(static().dtype)
    finally:
        paddle.set_default_dtype("float32")
    assert seen == [paddle.float32, paddle.float64, paddle.float16, paddle.float32]
    assert static.get_traced_count() == 3


def test_a_cache_hit_runs_no_python_between_the_guard_and_the_executable():
    static, x, frames = dy2st.to_static(lambda x: (x + 1, -x)), tensor(1.0), []
    static(x)
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
    try:
        static(x)
    finally:
        sys.setprofile(earlier)
    assert [code.co_name for code in frames[:2]] == ["__call__", "check"]
    assert "backends" in Path(frames[2].co_filename).parts


@pytest.mark.parametrize("make", [Model, list, lambda: tensor(1.0), lambda: np.ones(2)])
def test_an_id_is_that_of_the_object_that_is_passed(make):
    first, second = make(), make()
    scales = {id(first): 2, id(second): 3}

    def scale(x, one, other):
        return x * scales[id(one)] + len(set(map(id, [one, other])))

    static = dy2st.to_static(scale)
    for pair in itertools.product([first, second], repeat=2):
        assert static(tensor(10.0), *pair) == scale(tensor(10.0), *pair)


def test_the_id_of_a_tensor_that_a_branch_chose_warns():
    with pytest.warns(UserWarning, match=r"test_guards.py:\d+: .* `id` cannot tell"):
        dy2st.to_static(lambda x: id(x if x > 0 else -x) == id(x))(tensor(1.0))


def test_the_factory_of_a_defaultdict_is_guarded():
    static = dy2st.to_static(lambda x, table: x + table["new"])
    tables = [collections.defaultdict(factory) for factory in (int, lambda: 5)]
    assert [static(tensor(1.0), table).item() for table in tables] == [1, 6]


FLAG = "FLAGS_call_stack_level"


@pytest.fixture
def flag():
    before = paddle.get_flags(FLAG)
    paddle.set_flags({FLAG: 1})
    yield
    paddle.set_flags(before)


@pytest.mark.parametrize("names", [FLAG, [FLAG, "FLAGS_check_nan_inf"]])
def test_a_flag_that_is_read_is_guarded(flag, names):
    static = dy2st.to_static(lambda x: x * paddle.get_flags(names)[FLAG])
    for level in (1, 2, 1):
        paddle.set_flags({FLAG: level})
        assert static(tensor(1.0)) == level
    assert static.get_traced_count() == 2


def test_setting_a_flag_warns(flag):
    def raise_level(x):
        paddle.set_flags({FLAG: paddle.get_flags(FLAG)[FLAG] + 1})
        return x * paddle.get_flags(FLAG)[FLAG]

    with pytest.warns(UserWarning, match=r"test_guards.py:\d+: `set_flags` runs while tracing"):
        assert dy2st.to_static(raise_level)(tensor(1.0)) == 2
