import importlib

import numpy as np
import paddle
import pytest

import dy2st
from dy2st import bridge
from dy2st.bridge import pylayer_workaround


@pytest.mark.parametrize("version", ["2.6.2", "3.0.0rc1", "3.2.2"])
def test_an_old_paddle_is_refused_on_import(monkeypatch, version):
    monkeypatch.setattr(paddle, "__version__", version)
    with pytest.raises(ImportError, match=f"needs Paddle 3.3 or later, not {version}"):
        importlib.reload(bridge)


@pytest.mark.parametrize("version", ["0.0.0", "3.3.1", "3.10.0.dev20270101", "4.0.0"])
def test_a_later_paddle_or_a_build_from_source_is_let_in(monkeypatch, version):
    monkeypatch.setattr(paddle, "__version__", version)
    assert importlib.reload(bridge) is bridge


def test_training_on_an_untested_paddle_leaves_its_memory_alone(monkeypatch):
    def square(x):
        return (x * x).sum()

    monkeypatch.setattr(pylayer_workaround, "_IS_LAYOUT_KNOWN", False)
    monkeypatch.delattr(pylayer_workaround, "ctypes")
    x = paddle.to_tensor([1.0, -2.0], stop_gradient=False)
    [expected] = paddle.grad(square(x), x)
    dy2st.to_static(square)(x).backward()
    np.testing.assert_allclose(x.grad.numpy(), expected.numpy())
