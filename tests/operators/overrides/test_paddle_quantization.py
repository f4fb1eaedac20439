import paddle
import pytest
from paddle import nn
from paddle.nn.quant.format import LinearDequanter, LinearQuanter
from paddle.quantization import PTQ, QAT, ImperativeQuantAware, QuantConfig
from paddle.quantization.observers import AbsmaxObserver
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver

import dy2st
from dy2st.testing import assert_same


def network():
    return nn.Sequential(nn.Conv2D(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2))


pytestmark = pytest.mark.filterwarnings("error:Every eager call failed")


def batches():
    return [(paddle.randn([2, 2, 3, 3]) * gain,) for gain in (1, 3, 0.5)]


def quanters():
    quanter = FakeQuanterWithAbsMaxObserver(moving_rate=0.9)
    return QAT(QuantConfig(quanter, quanter))


def imperative(**options):
    ImperativeQuantAware(**options).quantize(net := network())
    return net


NETWORKS = {
    "quanters": lambda: quanters().quantize(network()),
    "observers": lambda: PTQ(QuantConfig(AbsmaxObserver(), AbsmaxObserver())).quantize(
        network().eval()
    ),
    "imperative": imperative,
    "channels": lambda: imperative(weight_quantize_type="channel_wise_abs_max"),
    "learnt steps": lambda: imperative(activation_quantize_type="lsq_act"),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_training_updates_the_scales_and_passes_gradients(each_backend, kind):
    assert_same(NETWORKS[kind]().train(), batches(), grad=True)


@pytest.mark.parametrize("kind", ["quanters", "imperative", "channels"])
def test_eval_mode_uses_the_scales_that_training_left(each_backend, kind):
    net = NETWORKS[kind]()
    with paddle.no_grad():
        net(*batches()[0])
    assert_same(net.eval(), batches())


def test_a_network_converted_for_deployment_keeps_its_rounding(each_backend):
    net = NETWORKS["observers"]()
    with paddle.no_grad():
        net(*batches()[0])
    assert_same(PTQ(QuantConfig(None, None)).convert(net).eval(), batches())


def test_each_channel_has_a_scale_of_its_own():
    options = {"scales": [1.0, 2.0, 4.0], "zero_point": [0, 1, 2], "quant_axis": 1}
    net = nn.Sequential(LinearQuanter(**options), LinearDequanter(**options))
    assert_same(net, [(paddle.randn([4, 3]),)], grad=True)


def test_only_the_path_taken_updates_its_scales():
    class Gated(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = imperative()

        def forward(self, x):
            return self.inner(x).sum() if x.abs().mean() > 0.6 else x.sum()

    assert_same(Gated(), batches(), grad=True)


def test_a_whole_step_trains_as_in_eager():
    def losses(convert):
        paddle.seed(0)
        net = imperative()
        optimizer = paddle.optimizer.Momentum(0.01, parameters=net.parameters())

        def step(x):
            (loss := net(x).square().mean()).backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        run = convert(step)
        return [run(x).item() for (x,) in batches()]

    assert losses(dy2st.to_static) == pytest.approx(losses(lambda step: step), rel=1e-5)


def test_a_scale_shared_between_processes_is_refused():
    layer = paddle.nn.quant.quant_layers.FakeQuantMovingAverageAbsMax(reduce_type="max")
    with pytest.raises(dy2st.ConversionError, match="between processes"):
        dy2st.to_static(layer)(paddle.ones([2]))
