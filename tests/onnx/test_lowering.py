import numpy as np
import onnx
import paddle
import pytest

import dy2st
from dy2st import ConversionError
from dy2st.ir import Block, Graph, Input, Op, TensorType, Var
from dy2st.onnx import lower
from dy2st.tracing.snapshot import snapshot
from tests.rows.cases import compare, trace

from .consistency import session

FLAG, NUMBER = TensorType("bool", ()), TensorType("int64", ())


def graph_of(function, *arrays):
    return snapshot(function, [paddle.to_tensor(array) for array in arrays]).graph


def assert_exports(function, *calls):
    run = session(graph_of(function, *calls[0]))
    for arrays in calls:
        expected = paddle.utils.flatten(function(*map(paddle.to_tensor, arrays)))
        compare(run(*arrays), [np.asarray(one) for one in expected], 0)


def floats(*values):
    return (np.array(values, "float32"),)


def nest(depth):
    """`if n == 0: 0, elif n == 1: 1, ...`, else -1, as `if`s that are each inside the last."""

    def constant(block, value):
        block.ops.append(Op("constant", [], [Var(NUMBER)], {"value": np.array(value)}))
        return block.ops[-1].results[0]

    n = Var(NUMBER)
    block = body = Block([n])
    for level in range(depth):
        here, test, result, inner = constant(block, level), Var(FLAG), Var(NUMBER), Block()
        block.ops.append(Op("pd_op.equal", [n, here], [test]))
        block.ops.append(Op("if", [test], [result], blocks=[Block([], [], [here]), inner]))
        block.results, block = [result], inner
    block.results = [constant(block, -1)]
    return Graph(body, [Input("n")])


def test_branches_inside_a_loop_follow_the_data():
    def settle(x):
        while x.abs().max() > 1:
            x = x[1:] if x[0] > 9 else x / 2
        return x

    assert_exports(settle, floats(20, 3, 1), floats(0.5, 0, 0), floats(-8, 3, 1))


def test_a_list_that_grows_is_read_written_and_joined():
    def powers(x):
        items = []
        while x.sum() < 50:
            x = x * 2
            items.append(x)
        items[0] = items.pop()
        return paddle.stack(items, 1), paddle.concat(items), items[-1], len(items)

    assert_exports(powers, floats(1, 2), floats(10, 5))


def test_a_result_keeps_the_rank_of_the_branch_taken():
    def either(x):
        y = x.sum() if x[0] > 0 else x[:1]
        return y + 1

    assert_exports(either, floats(1, 2), floats(-1, 2))


def test_a_chain_of_a_hundred_elifs_loads_and_takes_each_branch():
    run = session(nest(100))
    assert [run(n)[0] for n in range(101)] == [*range(100), -1]


def test_loops_nested_beyond_what_onnx_holds_are_refused():
    test = Var(FLAG)
    block = Block([], [], [test])
    for _ in range(40):
        block = Block([], [Op("while", [test], [], blocks=[block])], [test])
    block.args = [test]
    with pytest.raises(ConversionError, match="nested more than 30 deep"):
        lower(Graph(block, [Input("test")]), input_names=["test"], output_names=["y"])


def test_a_raise_fails_only_on_its_path_and_before_the_loop_that_it_guards():
    def count_down(x):
        if x.sum() < 0:
            raise ValueError("negative")
        print(x)
        while x.sum() != 0:
            x = x - 1
            assert x.sum() != 7, "unlucky"
        return x

    run = session(graph_of(count_down, *floats(3)))
    assert run(*floats(3)) == [0]
    with pytest.raises(Exception, match=r"raise ValueError: negative \(test_lowering.py:\d+\)"):
        run(*floats(-1))
    with pytest.raises(Exception, match="raise AssertionError: unlucky"):
        run(*floats(9))


def test_a_constant_that_would_fail_is_left_for_its_branch():
    def risky(x):
        if x[0] > 9:
            return paddle.ones([1], "int64") // paddle.zeros([1], "int64")
        if x[0] > 5:
            return paddle.arange(2).gather(paddle.to_tensor([5]))
        return x.astype("int64")

    run = session(graph_of(risky, *floats(1)))
    assert run(*floats(2)) == [2]
    for value in (7, 10):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(*floats(value))


def test_a_deep_nest_keeps_its_loops_lists_and_raises():
    def sift(x):
        items = [x]
        while x[0] < 20:
            if x[0] > 1:
                y = x + 1
                if x[0] > 2:
                    if x[0] > 3:
                        items.append(y)
                        if x[0] > 4:
                            if x[0] > 5:
                                while y[0] < 9:
                                    y = y * 1.5
                                if x[0] > 6:
                                    if x[0] > 7:
                                        assert x[0] != 11.5
                                        if x[0] > 8:
                                            y = y + items[-1]
                                y = y - 1
                x = y
            x = x + 0.25
        return x, paddle.concat(items)

    assert_exports(sift, *(floats(n) for n in (0, 3.5, 6.5, 7.5, 30)))
    with pytest.raises(Exception, match="raise AssertionError"):
        session(graph_of(sift, *floats(0)))(*floats(11.5))


def test_one_error_lists_every_op_that_has_no_lowering():
    def unusual(x):
        y = paddle.linalg.svdvals(x)
        if x.sum() > 0:
            y = paddle.complex(y, y).tanh().real()
        return y

    with pytest.raises(ConversionError) as caught:
        session(graph_of(unusual, np.eye(2, dtype="float32")))
    rule, first, second, _ = str(caught.value).splitlines()
    assert rule == "ONNX has no lowering for `svdvals`, `tanh` on complex tensors"
    assert "y = paddle.linalg.svdvals(x)" in first
    assert "y = paddle.complex(y, y).tanh().real()" in second


def test_a_complex_result_is_refused_by_name():
    with pytest.raises(ConversionError, match="`y0` is complex64"):
        session(graph_of(lambda x: paddle.complex(x, x), *floats(1)))


def test_results_may_repeat_and_be_inputs_or_constants():
    assert_exports(lambda x: (x, x + 1, x + 1, paddle.ones([2])), floats(1, 2))


def test_weights_and_dimensions_take_their_names():
    x, w, y = (Var(TensorType("float32", shape)) for shape in [(None, 2), (2,), (None, 2)])
    graph = Graph(Block([x, w], [Op("pd_op.add", [x, w], [y])], [y]), [Input("x"), Input("w")])
    model = lower(
        graph,
        input_names=["v0", "w"],
        output_names=["v1"],
        weights={1: np.ones(2, "float32")},
        dim_names={0: {0: "batch"}},
    )
    onnx.checker.check_model(model, full_check=True)
    (given,) = model.graph.input
    assert given.type.tensor_type.shape.dim[0].dim_param == "batch"
    assert [one.name for one in model.graph.initializer] == ["w"]
    with pytest.raises(ValueError, match="'w' is repeated"):
        lower(graph, input_names=["x", "w"], output_names=["w"])


def test_a_double_cosine_keeps_double_precision():
    x = np.concatenate([np.arange(-9, 9) * np.pi / 2, np.linspace(-7, 7, 99), [1e-300, 1e9]])
    [got] = session(trace(paddle.cos, [x]))(x)
    np.testing.assert_allclose(got, paddle.cos(paddle.to_tensor(x)).numpy(), rtol=0, atol=1e-14)


@pytest.mark.parametrize("width", [5, 8])
def test_softmax_of_a_row_that_is_all_masked_is_that_of_eager_with_avx(width):
    x = np.full([2, width], -np.inf, "float32")
    x[1, 0] = np.finfo("float32").min
    [got] = session(trace(paddle.nn.functional.softmax, [x], any_size=True))(x)
    np.testing.assert_allclose(got[0], 1 / 8 if width == 8 else np.nan)
    np.testing.assert_allclose(got[1], [1] + [np.exp(-64)] * (width - 1), rtol=1e-5)


def test_a_search_needs_no_table_of_edges_by_values():
    edges = np.arange(200_000, dtype="float32")  # The table would take 40 GB.
    [got] = session(trace(paddle.searchsorted, [edges, edges], any_size=True))(edges, edges + 0.5)
    np.testing.assert_array_equal(got, edges + 1)


def test_a_spectrum_of_any_length_is_gated_and_inverted():
    def gate(wave):
        taper = paddle.audio.functional.get_window("hann", 16, dtype="float32")
        bins = paddle.signal.stft(wave, 16, 4, window=taper)
        bins = bins * paddle.nn.functional.sigmoid(bins.abs() - 1)
        return paddle.signal.istft(bins, 16, 4, window=taper, length=wave.shape[1])

    run = session(snapshot(gate, [paddle.static.InputSpec([None, None])]).graph)
    for wave in (paddle.randn([1, 64]), paddle.randn([2, 96])):
        compare(run(wave.numpy()), [gate(wave).numpy()], 1e-4)


def test_a_fourier_layer_mixes_its_low_modes(tmp_path):
    weight = paddle.randn([2, 2, 2, 2, 2])

    def mix(x):
        modes = paddle.fft.rfft2(x)
        mixed = paddle.zeros_like(modes)
        low = paddle.einsum("bixy,ioxy->boxy", modes[..., :2, :2], paddle.as_complex(weight))
        mixed[..., :2, :2] = low
        return paddle.fft.irfft2(mixed, s=x.shape[2:])

    dy2st.export_onnx(mix, tmp_path / "m.onnx", [paddle.static.InputSpec([None, 2, None, None])])
    for x in (paddle.randn([1, 2, 4, 4]), paddle.randn([2, 2, 6, 5])):
        compare([dy2st.load(tmp_path / "m.onnx")(x).numpy()], [mix(x).numpy()], 1e-4)
