import numpy as np
import onnxruntime
import paddle
import pytest

import dy2st
from dy2st import ConversionError, InputSpec


def in_branches(x):
    a = paddle.randn([2000]) if x > 0 else x.expand([2000])
    b = paddle.randn([2000]) if x > 1 else x.expand([2000])
    return a, b


def in_loops(x):
    a = b = paddle.zeros([2000])
    for _ in range(int(x)):
        a = a + paddle.rand([2000])
    for _ in range(int(x)):
        b = b + paddle.rand([2000])
    return a, b


def assert_independent(draws):
    correlations = np.corrcoef([one.numpy() for one in draws])
    np.testing.assert_allclose(correlations, np.eye(len(draws)), atol=0.16)  # 7 standard errors


@pytest.mark.parametrize("function", [in_branches, in_loops])
def test_subgraphs_calls_traces_and_files_all_draw_their_own_numbers(function, tmp_path):
    x, runs = paddle.to_tensor(2.0), []
    for name in ("a.onnx", "b.onnx"):
        dy2st.export_onnx(function, tmp_path / name, [x])
        runs += [dy2st.load(tmp_path / name), dy2st.to_static(function, backend="onnxruntime")]
    assert_independent([draw for run in runs * 2 for draw in run(x)])


def test_neighbouring_nodes_do_not_start_alike():
    firsts = dy2st.to_static(lambda: [paddle.rand([]) for _ in range(30)], backend="onnxruntime")()
    assert paddle.stack(firsts).std() > 0.1


def test_a_file_follows_the_seed_of_the_runtime(tmp_path):

    dy2st.export_onnx(lambda: paddle.rand([2000]), tmp_path / "m.onnx", [])
    draws = []
    for seed in (1, 77777, 1):
        onnxruntime.set_seed(seed)
        draws.append(dy2st.load(tmp_path / "m.onnx")())
    assert_independent(draws[:2])
    assert paddle.equal_all(draws[0], draws[2])


def seeded(x):
    noise = paddle.tensor.random.gaussian(x.shape, 1, 2, seed=3)
    return paddle.uniform(x.shape, min=2, max=5, seed=7), noise, (x + 0).uniform_(seed=5)


def test_an_op_with_a_seed_of_its_own_repeats_the_numbers_of_eager():
    static, x = dy2st.to_static(seeded, backend="onnxruntime"), paddle.zeros([2, 3])
    for got, want in zip([*static(x), *static(x)], seeded(x) * 2, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-6)
    with pytest.raises(ConversionError, match="`uniform` with a `seed`"):
        dy2st.to_static(seeded, [InputSpec([None, 3])], backend="onnxruntime")(x)
