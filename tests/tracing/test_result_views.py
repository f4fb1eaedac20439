"""A result or stored tensor shares memory with what it does in eager mode."""

import itertools
import re

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same
from tests.samples import tensor

BACKENDS = ["paddle", "native"]


def grid():
    return paddle.arange(12.0).reshape([3, 4]).clone()


def slices(x, n):
    return x[0], x[:, 1:3], x[::2], x[-1, None], x[...]


def layouts(x, n):
    return x.T, x.reshape([-1]), x.unsqueeze(0).squeeze(0), x.diagonal(), x.unbind(1)[2]


def copies(x, n):
    return x.T.reshape([-1]), x[[0, 1]], x.clone()[0], x.T.contiguous(), x[:0]


def itself(x, n):
    return x.detach(), x.contiguous(), x.data[1]


def staged_bounds(x, n):
    return x[n], x[:, n], x[n:, : n + 1], x[:, :: n + 1], x[:n].flatten()


def branches(x, n):
    if n > 1:
        return x[1], x * 2
    return (x[n] if n > 0 else x[0] + 1), x


def view_of_a_choice(x, n):
    y = x if n == 0 else x.flip(0) if n == 1 else x[::-1]
    return (y[1:].T,)


def loop_that_may_not_run(x, n):
    for _ in range(n):
        x = x / 2
    return (x,)


def loop_that_narrows(x, n):
    for _ in range(n):
        x = x[:, 1:]
    return (x,)


def best_row(x, n):
    best = x[0]
    for i in range(n + 1):
        if x[i].sum() > best.sum():
            best = x[i]
    return (best,)


def each_other(x, n):
    y, z = x * 2, x * 3
    return y[0], y, y if n > 0 else y + 1, z[:2], z[1:]


def after_a_write(x, n):
    row = x[1]
    x[n] = -1.0
    return row, x[:, 0]


def two_names(x, n):
    first = second = x * 2
    if n > 0:
        first = (x * 3).reshape([3, 4])
        second = first if n > 1 else x + 1
    return first, second, second[0]


def best_so_far(x, n):
    best = last = x
    for i in range(n):
        last = last + 1
        if i == 0:
            best = last
    return best, last


def one_start(x, n):
    first = second = x + 1
    for _ in range(n):
        first, second = first * 2, second * 3
    return first, second


PROGRAMS = [
    *(two_names, best_so_far, one_start),
    *(slices, layouts, copies, itself, staged_bounds, branches, view_of_a_choice),
    *(loop_that_may_not_run, loop_that_narrows, best_row, each_other, after_a_write),
]


def sharing(function, x, n):
    """What every tensor holds after a write to each of them in turn, and which are one object."""
    held = [x, *function(x, tensor(n))]
    seen = [[first is second for first, second in itertools.combinations(held, 2)]]
    for number, one in enumerate(held):
        if one.size:
            one[...] = one + number + 1
        seen.append([other.tolist() for other in held])
    return seen


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_writes_go_through_results(program, backend):
    static = dy2st.to_static(program, backend=backend)
    for n in range(3):
        assert sharing(static, grid(), n) == sharing(program, grid(), n)


@pytest.mark.parametrize("program", [layouts, copies, itself])
def test_the_strides_of_an_argument_decide_what_is_a_view(program):
    static = dy2st.to_static(program)
    for make in (grid, lambda: grid().reshape([4, 3]).T):
        assert sharing(static, make(), 0) == sharing(program, make(), 0)


def test_on_onnxruntime():
    static = dy2st.to_static(best_row, backend="onnxruntime")
    assert sharing(static, grid(), 1) == sharing(best_row, grid(), 1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "program", [slices, branches, loop_that_narrows, each_other, two_names, best_so_far, one_start]
)
def test_views_keep_their_gradients(program, backend):
    static = dy2st.to_static(program, backend=backend)
    assert_same(static, [(grid(), tensor(n)) for n in range(3)], grad=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_view_with_a_history_follows_its_base(backend):
    def f(x):
        row = x[1]
        return row, (row * row).sum()

    found = []
    for function in (f, dy2st.to_static(f, backend=backend)):
        x = grid()
        x.stop_gradient = False
        row, loss = function(x)
        [inner] = paddle.grad(loss, row, retain_graph=True)
        (loss + row.sum()).backward()
        with paddle.no_grad():
            x[1] = 0.0
        found.append([inner.tolist(), x.grad.tolist(), row.tolist()])
    assert found[0] == found[1]


def test_numbers_that_become_tensors_share_nothing():
    def sums(x, n):
        first = second = n.item() * 0.5
        for i in range(n):
            first, second = first + x[i, 0], second + x[i, 1]
        return first, second

    first, second = dy2st.to_static(sums)(grid(), tensor(0))
    first.fill_(1)
    assert second == 0


def test_following_a_view_does_not_make_inference_record_gradients():
    weight = paddle.create_parameter([4], "float32")

    def shrink(x, n):
        for _ in range(n):
            x = x * weight
        return x, n.item() * 3

    with paddle.no_grad():
        static = dy2st.to_static(shrink)
        static(grid(), tensor(1))
    assert not static._state.cache.entries[0].needs_grad


def test_a_stored_detach_follows_training():
    class Tied(nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear, self.frozen = nn.Linear(4, 4), None

        def forward(self, x):
            if self.frozen is None:
                self.frozen = self.linear.weight.detach()
            return x @ self.frozen

    net = dy2st.to_static(Tied())
    before = net(grid())
    net.linear(grid()).sum().backward()
    paddle.optimizer.SGD(0.1, parameters=net.parameters()).step()
    assert net.frozen.stop_gradient and not paddle.allclose(before, net(grid()))
    np.testing.assert_allclose(net(grid()), grid() @ net.linear.weight.detach(), rtol=1e-6)


def test_a_view_of_a_captured_array_is_that_view():
    table = np.zeros((3, 2))
    dy2st.to_static(lambda x: (x, table[1]))(tensor(1))[1][:] = 5
    assert table[1].tolist() == [5, 5]


def rows(x, n):
    return [x[i] for i in range(n)]


def last_row(x, n):
    return rows(x, n)[-1][1:]


def row_of_a_step(x, n):
    row = x[0] * 1
    for _ in range(n):
        x = x + 1
        row = x[0]
    return row, x


def windows(x, n):
    return x.unfold(1, 2, 2)


@pytest.mark.parametrize("program", [rows, last_row, windows, row_of_a_step])
def test_a_view_that_comes_back_as_a_copy_warns(program):
    with pytest.warns(UserWarning, match=r"test_result_views.py:\d+: the result has a copy"):
        assert_same(program, [(grid(), tensor(2))])


def parts_of_a_step(first, second):
    def program(x, n):
        a, b = x[first] * 1, x[second] * 1
        if n > 0:
            y = x * 2
            a, b = y[first], y[second]
        return a, b

    return program


@pytest.mark.parametrize("size", [4, None])
@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        (np.s_[:, :2], np.s_[:, 1:], True),
        (np.s_[0], np.s_[:, 0], True),
        (np.s_[:, 2], np.s_[:, -2], True),
        (np.s_[:, ::2], np.s_[:, ::3], True),
        (np.s_[:, :2], np.s_[:, 2:], False),
        (np.s_[:, :-1], np.s_[:, -1:], False),
        (np.s_[:, ::2], np.s_[:, 1::2], False),
        (np.s_[0], np.s_[1], False),
    ],
)
def test_views_of_what_a_block_drops_warn_if_they_overlap(first, second, overlap, size, recwarn):
    spec = [dy2st.InputSpec([3, size]), dy2st.InputSpec([], "int64")]
    dy2st.to_static(parts_of_a_step(first, second), input_spec=spec)(grid(), tensor(1))
    assert any("may overlap another result" in str(one.message) for one in recwarn) == overlap


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("stored", "is_view"),
    [
        (lambda x: x[1:], True),
        (lambda x: [y := x * 2, y[0]], True),
        (lambda x: (x * 2)[1:], False),
        (lambda x: (x * 2).unbind(0), False),
        (lambda x: x, False),
    ],
)
def test_a_view_that_is_stored_before_a_raise_warns_then(stored, is_view, backend, recwarn):
    state = {}

    @dy2st.to_static(backend=backend)
    def step(x, n):
        state["kept"] = stored(x)
        assert n > 0

    step(grid(), tensor(1))
    assert not recwarn
    with pytest.raises(AssertionError):
        step(grid(), tensor(0))
    pattern = r"test_result_views.py:\d+: since the call raises here, `state\['kept'\]` has a copy"
    assert [bool(re.search(pattern, str(one.message))) for one in recwarn] == [True] * is_view
