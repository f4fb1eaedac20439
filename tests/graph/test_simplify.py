import numpy as np
import paddle
from paddle.static import InputSpec

import dy2st
from dy2st.backends.paddle import compile_graph
from dy2st.graph.simplify.pipeline import optimize
from dy2st.ir import Block, Graph, Input, Op, TensorType, Var
from dy2st.testing import assert_same
from dy2st.tracing.snapshot import snapshot

tensor = paddle.to_tensor
CALLS = [(tensor([x, 2.0]), tensor(n)) for x, n in [(1.0, 3), (-5.0, 0), (-1.0, 2)]]


def optimized(function, shape=(2,)):
    """The graph of `function(x, n)`, which is also checked against eager."""
    assert_same(function, CALLS)
    graph = snapshot(function, [InputSpec(list(shape)), InputSpec([], "int64")]).graph
    optimize(graph)
    return graph.body


def names(ops):
    found = [op.name.removeprefix("pd_op.") for op in ops]
    return [name for name in found if name not in ("constant", "full", "full_int_array")]


def loop_of(body):
    return next(op for op in body.ops if op.name == "while").blocks[0]


def test_a_carried_value_that_only_feeds_itself_is_removed():
    def f(x, n):
        unused = x
        for _ in range(n):
            unused = unused.sin() if x.sum() > 0 else unused
            x = x * 2
        return (x, unused)[0]

    assert not {"sin", "if"} & set(names(optimized(f).walk()))


def test_unused_and_repeated_draws_still_advance_the_generator():
    def f(x):
        paddle.rand([2])
        return x + paddle.rand([2]) - paddle.rand([2])

    results = []
    for function in f, dy2st.to_static(f):
        paddle.seed(1)
        results.append(function(paddle.zeros([2])).tolist())
    assert results[0] == results[1]


def test_a_value_is_reused_only_where_it_has_been_computed():
    def f(x, n):
        y = x.sin()
        if n > 2:
            y = y + x.sin() + x.cos()
        return y + x.cos()

    found = names(optimized(f).walk())
    assert (found.count("sin"), found.count("cos")) == (1, 2)


def test_the_two_zeros_stay_apart():
    assert_same(lambda x: (1 / (x * 0.0), 1 / (x * -0.0)), [(tensor([1.0]),)])


def test_arithmetic_on_known_dimensions_decides_a_branch():
    def f(x, n):
        if paddle.shape(x)[0] * 2 > 3:
            return x.sin()
        return x.cos()

    assert names(optimized(f).walk()) == ["sin"]
    assert "if" in names(optimized(f, shape=[None]).walk())


def test_ops_that_change_nothing_are_dropped():
    def f(x, n):
        y = paddle.assign(x.sin()).reshape([1, 2]).unsqueeze(0).flatten().detach()
        return y.transpose([0]).cos()

    assert names(optimized(f).walk()) == ["sin", "cos"]


def test_a_flag_that_repeats_a_test_is_that_test():
    def f(x, n):
        done = False
        if n > 2:
            done = True
        if not done:
            x = x.sin()
        return x

    assert names(optimized(f).ops) == ["greater_than", "if"]


def test_a_small_branch_becomes_a_select_unless_it_can_fail():
    def safe(x, n):
        return n * 3 if x.sum() > 0 else n

    def guarded(x, n):
        return 6 // n if n != 0 else n

    assert "if" not in names(optimized(safe).ops)
    assert "if" in names(optimized(guarded).ops)


def test_only_what_cannot_fail_leaves_a_loop():
    def f(x, n):
        y = x
        for _ in range(n):
            y = y + x.sin() * (6 // n).astype("float32")
        return y

    inside = names(loop_of(optimized(f)).ops)
    assert "sin" not in inside
    assert "floor_divide" in inside


def test_a_draw_stays_in_its_loop():
    def f(x, n):
        for _ in range(n):
            x = x + paddle.rand([2])
        return x

    assert "uniform" in names(loop_of(optimized(f)).ops)


def test_a_copy_made_without_gradients_still_stops_them():
    def f(x):
        with paddle.no_grad():
            y = paddle.assign(x)
        return y * x + paddle.assign(x)

    assert_same(f, [(tensor([1.0, 2.0], stop_gradient=False),)], grad=True)


def test_deep_nests_compile_and_run():
    depth = 200
    flag, number = TensorType("bool", ()), TensorType("int64", (2,))
    tests, x = [Var(flag) for _ in range(depth)], Var(number)
    block = Block(results=[x])
    for level in reversed(range(depth)):
        mark, result = Var(number), Var(number)
        other = Block([], [Op("constant", [], [mark], {"value": np.full(2, level)})], [mark])
        block = Block([], [Op("if", [tests[level]], [result], blocks=[block, other])], [result])
    block.args = [x, *tests]
    executable = compile_graph(Graph(block, [Input("x")] * len(block.args)))
    for stop in 7, depth:
        [y] = executable([tensor([-1, -1]), *(tensor(n != stop) for n in range(depth))])
        assert y.tolist() == [stop if stop < depth else -1] * 2
