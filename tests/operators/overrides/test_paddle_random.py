import warnings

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


def test_a_long_permutation_is_eagers_or_warns(each_backend, recwarn):
    static, outcomes = dy2st.to_static(lambda n: paddle.randperm(n.item())), set()
    warnings.simplefilter("always")
    for seed, size in enumerate([1000, 100_000, 200_000, 500_000, 500_000]):
        recwarn.clear()
        paddle.seed(seed)
        found = static(paddle.to_tensor(size))
        paddle.seed(seed)
        warned = any("test_paddle_random.py:" in str(one.message) for one in recwarn)
        outcomes.add((bool(paddle.equal_all(found, paddle.randperm(size))), warned))
    assert outcomes - {(True, True)} == {(True, False), (False, True)}
