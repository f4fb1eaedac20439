"""What every test starts from."""

import os

# Paddle reads this on import. The tests' tensors are tiny, and the tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["DY2ST_CACHE_DIR"] = os.devnull  # Every test compiles for itself.

import numpy as np
import paddle
import pytest

from dy2st.ir.passes import observing
from dy2st.ir.verify import verify_after


@pytest.fixture(autouse=True, scope="session")
def verified_graphs():
    """Check every graph after every pass."""
    with observing(verify_after):
        yield


@pytest.fixture(autouse=True)
def same_start():
    """Give each test the same random numbers, and blame the one that breaks eager mode."""
    paddle.seed(0)
    np.random.seed(0)
    with paddle.enable_grad():
        yield
    if not paddle.in_dynamic_mode():
        paddle.disable_static()
        pytest.fail("The test left Paddle in static mode")


@pytest.fixture(params=["paddle", "native"])
def each_backend(request, monkeypatch):
    """Run a test on both backends that train."""
    monkeypatch.setenv("DY2ST_BACKEND", request.param)
