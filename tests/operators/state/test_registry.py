import pkgutil

import paddle
import pytest

from dy2st.bridge.patches import Patch
from dy2st.operators import overrides
from dy2st.operators.state.registry import REGISTRY, Kind, Overrides


@pytest.mark.parametrize("declare", [Overrides.call, Overrides.paddle_function])
def test_a_second_override_of_a_function_is_an_error(declare):
    table, other = Overrides(), Overrides()
    table.call(paddle.tanh)(abs)
    with pytest.raises(ValueError, match=r"tanh.* already overridden"):
        declare(table, paddle.tanh)(round)
    declare(other, paddle.tanh)(round)
    with pytest.raises(ValueError, match="already overridden"):
        table.include(other)
    assert table.find(paddle.tanh, Kind.CALL) is abs


def test_a_second_override_of_an_op_or_a_method_is_an_error():
    table = Overrides()
    table.op("tanh")(abs)
    with pytest.raises(ValueError, match="`tanh` is already overridden"):
        table.op("tanh")(round)
    table.patches(lambda: [Patch(paddle.Tensor, "tanh", abs), Patch(paddle.Tensor, "tanh", round)])
    with pytest.raises(ValueError, match="patched twice"):
        table.make_patches()


def test_install_leaves_no_table_out_and_can_be_repeated():
    overrides.install()
    modules = [getattr(overrides, one.name) for one in pkgutil.iter_modules(overrides.__path__)]
    assert {one for one in modules if hasattr(one, "OVERRIDES")} == set(overrides._MODULES)
    assert REGISTRY.find(len, Kind.CALL) and REGISTRY.find(paddle.where, Kind.PADDLE_FUNCTION)
