"""Models of both of Paddle's APIs for quantisation-aware training, as files."""

from collections import Counter

import numpy as np
import onnx
import onnx.reference
import paddle
import pytest
from paddle.quantization import PTQ, QuantConfig
from paddle.quantization.observers import AbsmaxObserver

import dy2st
from tests.operators.overrides.test_paddle_quantization import NETWORKS, batches


def calibrated(net):
    with paddle.no_grad():
        for batch in batches():
            net(*batch)
    return net.eval()


def converted(**options):
    return (
        PTQ(QuantConfig(None, None)).convert(calibrated(NETWORKS["observers"]()), **options).eval()
    )


MODELS = {
    **{
        kind: lambda kind=kind: calibrated(NETWORKS[kind]())
        for kind in ("quanters", "imperative", "channels")
    },
    "converted": converted,
    "converted with float weights": lambda: converted(remain_weight=True),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_file_quantises_activations_and_stores_weights_in_8_bits(kind, tmp_path):
    net, path = MODELS[kind](), tmp_path / "m.onnx"
    x = paddle.randn([4, 2, 3, 3]) * 2
    dy2st.export_onnx(net, path, [x])
    graph = (model := onnx.load(path)).graph
    counts, stored = Counter(n.op_type for n in graph.node), {t.name for t in graph.initializer}
    assert counts["DequantizeLinear"] - 2 == counts["QuantizeLinear"] >= 2
    assert all(set(n.input[1:]) <= stored for n in graph.node if "uantize" in n.op_type)
    weights = [one for name, one in dy2st.load(path).params.items() if name.endswith("weight")]
    assert [one.dtype for one in weights] == [np.uint8] * 2
    [exact] = onnx.reference.ReferenceEvaluator(model).run(None, {graph.input[0].name: x.numpy()})
    np.testing.assert_allclose(exact, net(x).numpy(), atol=1e-5)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("kind", ["channels", "converted"])
def test_the_backend_is_within_a_level_of_eager(kind, freeze):
    net, x = MODELS[kind](), paddle.randn([4, 2, 3, 3])
    want = net(x).numpy()
    got = dy2st.to_static(lambda x: net(x), backend="onnxruntime", freeze_params=freeze)(x)
    np.testing.assert_allclose(got.numpy(), want, atol=0.02 * abs(want).max())


def test_integer_products_do_not_saturate(tmp_path):
    layer = paddle.nn.Linear(64, 4)
    layer.weight.set_value(paddle.ones([64, 4]))
    how = PTQ(QuantConfig(AbsmaxObserver(), AbsmaxObserver()))
    net, x = how.quantize(paddle.nn.Sequential(layer).eval()), paddle.ones([1, 64])
    net(x)
    dy2st.export_onnx(how.convert(net), tmp_path / "m.onnx", [x], verify=False)
    np.testing.assert_allclose(dy2st.load(tmp_path / "m.onnx")(x).numpy(), 64, rtol=1e-5)
