"""Tensors whose rank depends on the path taken: eager's `n // 2` turns a `[]` into a `[1]`."""

import paddle
import paddle.nn.functional as F
import pytest

import dy2st
from dy2st.backends import paddle as default
from dy2st.backends.base import Backend
from dy2st.graph.ranks import infer_ranks
from dy2st.testing import assert_same


def compile_exact(graph, *, freeze_params=False):
    """The default backend, held to the types as a backend that trusts them would be."""
    assert infer_ranks(graph).is_exact
    types = [var.tensor for var in graph.body.results]
    executable = default.compile_graph(graph)

    def run(inputs):
        results = executable(inputs)
        for kind, result in zip(types, results, strict=True):
            assert len(result.shape) == kind.rank
            assert all(n in (None, m) for n, m in zip(kind.shape, result.shape, strict=True))
        return results

    run.program, run.left_to_paddle = executable.program, ()
    return run


@pytest.fixture
def exact(monkeypatch):
    """Make the backend "onnxruntime" one that asks for exact ranks."""
    backend = Backend(compile_exact, default.BACKEND.tuning, exact_ranks=True)
    monkeypatch.setattr("dy2st.backends.onnxruntime.BACKEND", backend)
    return "onnxruntime"


def halving(use):
    def function(n, table):
        if n > 2:
            n = n // 2
        return use(n, table)

    return function


def both_paths():
    table = paddle.rand([4, 3])
    return [(paddle.to_tensor(n), table) for n in (1, 6)]


def collected(n, table):
    seen, i = [], paddle.to_tensor(0)
    while i < n + 1:
        seen.append(n)
        i += 1
    return paddle.stack(seen), seen[-1]


def written(n, table):
    table = table.clone()
    table[n] = 7.0
    table[n, n - 1] = n.astype("float32")
    return table


EXPRESSIBLE = {
    "itself": lambda n, t: (n, n + 1, n + paddle.ones([1], "int64"), n * n, t * n.astype(t.dtype)),
    "where": lambda n, t: (paddle.where(n > 1, n, -n), paddle.zeros_like(n), n.clip(0, 2)),
    "rows": lambda n, t: (t[n], t[n] * 2, t[n] + t[0], t[n] + t, t[n, n - 1], t[:, n - 1]),
    "reductions": lambda n, t: (n.sum(), n.max(0), n.sum(keepdim=True), n.argmax()),
    "row reductions": lambda n, t: (t[n].sum(-1), t[n].max(-1, True), t[n].argmax(-1), t[n].sum()),
    "along an axis": lambda n, t: (F.softmax(t[n]), t[n].cumsum(-1), t[n].argsort(), t[n].cumsum()),
    "along the axis": lambda n, t: (n.cumsum(0), n.cumsum(), F.softmax(n.astype("float32"))),
    "reshapes": lambda n, t: (n.reshape([]), n.flatten(), n.squeeze(), t[n].reshape([3, 1])),
    "new axes": lambda n, t: (n.unsqueeze(0), n.unsqueeze(-1), t[n].unsqueeze(-1), t[n][None]),
    "stack": lambda n, t: (paddle.stack([n, n + 1]), paddle.stack([t[n], t[n] + 1], -1)),
    "concat": lambda n, t: paddle.concat([t[n], t[n] + 1], -1),
    "repeats": lambda n, t: (n.expand([2, 2]), n.tile([2]), t[n].tile([2]), t[n].expand([2, 3])),
    "products": lambda n, t: (t[n] @ t.T, F.linear(t[n], t.T, t[:, 0])),
    "lookups": lambda n, t: (F.one_hot(n, 4), F.embedding(n, t), paddle.gather(t, n)),
    "sizes": lambda n, t: (paddle.shape(n), paddle.shape(t[n]), paddle.numel(t[n])),
    "lists": collected,
    "writes": written,
}


@pytest.mark.filterwarnings("error:this function runs on the default backend")
@pytest.mark.parametrize("use", EXPRESSIBLE.values(), ids=EXPRESSIBLE)
def test_exact_ranks_give_eagers_shapes_on_both_paths(exact, use):
    assert_same(halving(use), both_paths(), backend=exact)


@pytest.mark.parametrize("name", [name for name in EXPRESSIBLE if name != "writes"])
def test_simplifying_keeps_eagers_shapes_where_ranks_cannot_be_made_exact(name):
    assert_same(halving(lambda n, t: (EXPRESSIBLE[name](n, t), t[n].sum(0))), both_paths())


def test_ranks_that_differ_by_more_than_an_axis_go_to_the_default_backend(exact):
    with pytest.warns(UserWarning, match=r"default backend, because `sum` at .*test_ranks.py:\d+"):
        assert_same(halving(lambda n, t: t[n].sum(0)), both_paths(), backend=exact)


def test_an_op_that_needs_the_axis_fails_on_the_path_without_it(exact):
    function = halving(lambda n, t: paddle.concat([n, paddle.ones([2], "int64")]))
    static, (scalar, vector) = dy2st.to_static(function, backend=exact), both_paths()
    assert static(*vector).tolist() == function(*vector).tolist()
    with pytest.raises(ValueError):
        function(*scalar)
    with pytest.raises(ValueError, match=r"too few axes\n.*test_ranks.py:\d+"):
        static(*scalar)


def test_print_sees_eagers_shape(exact, capsys):
    static = dy2st.to_static(halving(lambda n, t: print(n)), backend=exact)
    for inputs in both_paths():
        static(*inputs)
    scalar, vector = capsys.readouterr().out.split("Tensor")[1:]
    assert "shape=[]" in scalar and "shape=[1]" in vector


@pytest.mark.parametrize("is_exact", [False, True])
def test_gradients_pass_through_a_loop_whose_rank_changes(exact, is_exact):
    def descend(n, table):
        total = table[0]
        while n > 0:
            total = total * table[n].sum(-1) + table[n].reshape([3]).sin()
            n = n // 2
        return total, table[n]

    table = paddle.rand([4, 3])
    table.stop_gradient = False
    inputs = [(paddle.to_tensor(n), table) for n in (3, 1, 0)]
    assert_same(descend, inputs, grad=True, backend=exact if is_exact else None)
