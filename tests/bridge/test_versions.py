import importlib

import paddle
import pytest

from dy2st import bridge


@pytest.mark.parametrize("version", ["2.6.2", "3.0.0rc1", "3.2.2", "3.3.0"])
def test_an_old_paddle_is_refused_on_import(monkeypatch, version):
    monkeypatch.setattr(paddle, "__version__", version)
    with pytest.raises(ImportError, match=f"needs Paddle 3.3.1 or later, not {version}"):
        importlib.reload(bridge)


@pytest.mark.parametrize("version", ["0.0.0", "3.3.1", "3.10.0.dev20270101", "4.0.0"])
def test_a_later_paddle_or_a_build_from_source_is_let_in(monkeypatch, version):
    monkeypatch.setattr(paddle, "__version__", version)
    assert importlib.reload(bridge) is bridge
