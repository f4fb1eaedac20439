import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import dy2st
from dy2st.testing import assert_same
from tests.samples import signs

ARRAYS = [np.array(v, "float32") for v in ([3.0, -1.0], [-3.0, 1.0])]


def test_code_that_takes_an_array_for_a_tensor_runs_as_under_paddles_converter():
    def f(x):
        if paddle.mean(x) > 0:
            x = F.relu(x)
        y = x + 1
        y.stop_gradient = True
        return y

    static = dy2st.to_static(f)
    for array in ARRAYS:
        assert paddle.equal_all(static(array), f(paddle.to_tensor(array)))
    assert static.get_traced_count() == 1


def test_an_int_against_an_item_of_an_array_becomes_a_tensor():
    def f(x):
        return 0 if x[0] > 0 else x[0] + 2

    results = [dy2st.to_static(f)(array) for array in ARRAYS]
    assert all(map(paddle.is_tensor, results)) and results == [0, -1]
    assert_same(f, [(array,) for array in ARRAYS])


def test_an_array_is_changed_in_place_for_its_aliases():
    def f(x):
        first = second = x.numpy()
        first += 1
        return second

    assert_same(f, signs())


def test_a_method_that_is_added_to_tensors_is_converted(monkeypatch):
    monkeypatch.setattr(paddle.Tensor, "upright", lambda x: x if x.sum() > 0 else -x, raising=False)
    assert_same(lambda x: x.upright(), signs())


def test_a_sparse_argument_is_refused_by_name():
    with pytest.raises(dy2st.ConversionError, match="`x` is a sparse tensor"):
        dy2st.to_static(lambda x: x * 2)(paddle.eye(2).to_sparse_coo(2))


def test_a_file_refuses_an_input_that_contains_itself(tmp_path):
    items = [paddle.ones([1])]
    items.append(items)
    with pytest.raises(ValueError, match="contains itself"):
        dy2st.save(lambda given: given[0] + 1, tmp_path / "model", [items])
