"""The training examples, for a few steps."""

import runpy
from pathlib import Path

import numpy as np
import pytest

pinn = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "physics_informed.py"))


@pytest.mark.parametrize("backend", ["paddle", "native"])
def test_the_physics_informed_networks_loss_follows_eagers(backend):
    (eager, expected), (converted, found) = (
        (u, [loss for loss, _ in steps])
        for u, steps in (pinn["train"](20, one) for one in (None, backend))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert found[-1] < found[0]
    assert pinn["relative_error"](converted) == pytest.approx(pinn["relative_error"](eager), 1e-3)
