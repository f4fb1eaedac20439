"""Files and pickles that an earlier version saved still open, and compute what eager does."""

import pickle

import numpy as np
import paddle
import pytest

import dy2st
from dy2st.static_function import options_of
from tests.compatibility.models import SAVED, Halver, Reader, fold

# No iteration and several, on either side of the last `if`, with batches of several sizes.
INPUTS = [[[0.0, 0.0, 0.0]], [[3.0, 1.0, 9.0]] * 2, [[-3.0, -1.0, -9.0]] * 3, [[0.0, 0.0, -0.5]]]


def assert_like_eager(model):
    for x in map(paddle.to_tensor, INPUTS):
        np.testing.assert_allclose(model(x).numpy(), Halver()(x).numpy(), rtol=1e-6)
    with pytest.raises((ValueError, RuntimeError)):
        model(paddle.full([1, 3], float("nan")))


@pytest.mark.parametrize("name", ["halver.json", "halver.onnx"])
def test_a_model_file_keeps_its_results_weights_and_bounds(name):
    model = dy2st.load(SAVED / name)
    assert_like_eager(model)
    assert sorted(model.params) == ["mix.bias", "mix.weight"]
    with pytest.raises(ValueError, match="`batch` must be at most 8"):
        model(paddle.ones([9, 3]))


@pytest.mark.parametrize("suffix", [".json", ".onnx"])
@pytest.mark.parametrize(("name", "make"), [("reader", Reader), ("fold", lambda: fold)])
def test_recurrent_layers_lists_and_functions_without_weights_open(name, make, suffix):
    model, eager = dy2st.load(SAVED / f"{name}{suffix}"), make()
    for x in map(paddle.to_tensor, INPUTS):
        results = [paddle.utils.flatten(one(x)) for one in (model, eager)]
        for got, want in zip(*results, strict=True):
            np.testing.assert_allclose(got.numpy(), want.numpy(), 1e-5, 1e-6, strict=True)


def test_a_model_file_can_be_saved_again(tmp_path):
    dy2st.save(dy2st.load(SAVED / "halver.json"), tmp_path / "again")
    assert_like_eager(paddle.jit.load(str(tmp_path / "again")))


def test_a_pickled_function_keeps_its_options():
    static = pickle.loads((SAVED / "fold.pickle").read_bytes())
    assert static(paddle.to_tensor([-2.0])).tolist() == [2.0]
    options = options_of(static)
    assert options.backend == "onnxruntime" and options.freeze_params and not options.full_graph


@pytest.mark.parametrize("name", ["converted", "with_options", "decorated"])
def test_a_pickled_layer_is_still_converted_and_trains(name):
    layer, eager = pickle.loads((SAVED / f"{name}.pickle").read_bytes()), Halver()
    assert_like_eager(layer)
    assert layer.forward.get_traced_count() > 0
    for one in (layer, eager):
        one(paddle.to_tensor(INPUTS[1])).sum().backward()
    np.testing.assert_allclose(layer.mix.weight.grad.numpy(), eager.mix.weight.grad.numpy(), 1e-6)


def test_a_pickled_layer_keeps_its_options():
    layer = pickle.loads((SAVED / "with_options.pickle").read_bytes())
    for x in map(paddle.to_tensor, INPUTS):
        layer(x)
    assert layer.forward.get_traced_count() == 1
    with pytest.raises(ValueError, match="batch"):
        layer(paddle.ones([9, 3]))
