import paddle
import pytest

import dy2st


def test_a_permutation_of_run_time_size_has_eagers_draws(same, each_backend):
    body = "paddle.randperm(n), paddle.randperm(n.item() + 1, 'float32', device='cpu')"
    body += ", paddle.rand([2])"
    same(body, n=(0, 1, 2, 7, 1000))


@pytest.mark.parametrize("save", [dy2st.save, dy2st.export_onnx])
def test_a_file_draws_permutations(define, tmp_path, save):
    path = tmp_path / ("model" if save is dy2st.save else "model.onnx")
    save(define("x", "paddle.randperm(len(x))"), path, [dy2st.InputSpec([None])])
    order = dy2st.load(path)(paddle.ones([301])).tolist()
    assert sorted(order) == list(range(301)) != order
