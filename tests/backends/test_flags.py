"""Paddle's process-wide flags, under which its own executor would end the process."""

import numpy as np
import paddle
import pytest

import dy2st
from tests.samples import tensor


@pytest.fixture
def flag(request):
    paddle.set_flags({request.param: True})
    yield request.param
    paddle.set_flags({request.param: False})


@pytest.mark.parametrize(
    "flag", ["FLAGS_check_nan_inf", "FLAGS_use_mkldnn", "FLAGS_use_onednn"], indirect=True
)
def test_a_network_with_control_flow_trains_under_a_flag(flag, each_backend):
    convolution = paddle.nn.Conv2D(2, 2, 3)

    def forward(x):
        y = convolution(x) * 2 + 1
        if x.mean() > 0:
            y = paddle.nn.functional.max_pool2d(y, 1) + paddle.log(x).mean()
        while y.max() > 1:
            y = y / 2
        return y

    static = dy2st.to_static(forward)
    for offset in (-9, 9):
        x, found = paddle.rand([1, 2, 4, 4]) + offset, []
        for function in (forward, static):
            y = function(x)
            found.append([y, *paddle.grad(y.sum(), convolution.weight)])
        for expected, actual in zip(*found, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert paddle.get_flags(flag) == {flag: True}


@pytest.mark.parametrize("flag", ["FLAGS_check_nan_inf"], indirect=True)
def test_the_default_backend_checks_results_for_nan(flag):
    static = dy2st.to_static(lambda x, y: paddle.log(y) if x > 0 else y, backend="paddle")
    assert static(tensor(-1.0), tensor(-1.0)).item() == -1
    with pytest.raises(RuntimeError, match="NAN or INF"):
        static(tensor(1.0), tensor(-1.0))


@pytest.mark.parametrize("flag", ["FLAGS_check_nan_inf"], indirect=True)
def test_the_default_backend_checks_each_op_of_a_straight_line(flag):
    @dy2st.to_static(backend="paddle")
    def is_large(x):
        y = paddle.log(x)
        return y > 1

    assert is_large(tensor([9.0])).item()
    with pytest.raises(RuntimeError, match=r"(?s)NAN or INF.*y = paddle.log\(x\)"):
        is_large(tensor([-1.0]))


@pytest.mark.parametrize("flag", ["FLAGS_check_nan_inf"], indirect=True)
def test_a_program_may_call_python_under_the_nan_check(flag, each_backend):
    def double(x):
        print(x)
        return x * 2

    assert dy2st.to_static(double)(tensor(1.0)).item() == 2


def test_the_old_ir_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(paddle.base.framework.global_var, "_use_pir_api_", False)
    with pytest.raises(RuntimeError, match="FLAGS_enable_pir_api=0"):
        dy2st.to_static(lambda x: x + 1)(tensor(1.0))
