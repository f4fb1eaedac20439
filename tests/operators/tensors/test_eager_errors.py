import paddle
import pytest
from paddle.static import InputSpec

import dy2st
from dy2st.testing import assert_same
from tests.samples import refusal, signs


@pytest.mark.parametrize("word", ["static", "Variable", "other"])
def test_an_error_that_eager_has_too_can_be_caught_whatever_it_says(word):
    def f(x):
        try:
            return paddle.nn.functional.dropout(x, p=word)
        except TypeError:
            pass
        try:
            return paddle.linalg.norm(x, p=word)
        except ValueError:
            return -x

    assert_same(f, signs())


def test_an_error_of_static_mode_alone_is_refused_and_never_caught():
    def f(x):
        try:
            return x.unbind()[0]
        except Exception:
            return x

    with pytest.raises(dy2st.ConversionError):
        dy2st.to_static(f, [InputSpec([None, 2])])(paddle.ones([2, 2]))


def test_a_failed_call_with_effects_is_not_tried_on_other_data(tmp_path):
    path = tmp_path / "x.pdtensor"

    def f(x):
        paddle.save(x, str(path), protocol="two")  # Eager rejects this too.
        return x

    assert "`save`" in refusal(f)
    assert not path.exists() or not path.read_bytes()


def test_a_library_can_ask_whether_fleet_is_set_up():
    def scaled(x):
        try:
            ranks = paddle.distributed.fleet.get_hybrid_communicate_group().nranks
        except AttributeError:
            ranks = 1
        return x / ranks

    assert dy2st.to_static(scaled)(paddle.ones([2])).tolist() == [1, 1]
