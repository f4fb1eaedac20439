import paddle
import pytest

import dy2st
from dy2st import Dim, InputSpec


def attend(ids, *, mask=None, past=None):
    seen = ids if past is None else paddle.concat([past[0][0], ids], 1)
    return seen.sum(1) * seen.shape[1]


BATCH = Dim("batch", min=1, max=4)
SHAPES = {"ids": {0: BATCH, 1: Dim("new")}, "past": [({0: BATCH, 1: Dim("old")}, None)]}


def call(static, batch, new, old, past_batch=None):
    past = [(paddle.ones([past_batch or batch, old]), paddle.ones([1]))]
    return static(paddle.ones([batch, new]), past=past, mask=None)


def test_one_program_serves_every_size():
    static = dy2st.to_static(attend, dynamic_shapes=SHAPES)
    for sizes in ((1, 1, 1), (4, 3, 7), (2, 5, 0)):
        assert paddle.equal_all(call(static, *sizes), call(attend, *sizes))
    assert static.get_traced_count() == 1


def test_a_broken_bound_names_the_input_and_the_dimension():
    with pytest.raises(
        ValueError, match="'batch' is 5 in dimension 0 of `ids`, above its max of 4"
    ):
        call(dy2st.to_static(attend, dynamic_shapes=SHAPES), 5, 1, 1)


def test_one_name_with_two_sizes_names_both_inputs():
    with pytest.raises(ValueError, match=r"'batch' is 3 .* `past\[0\]\[0\]`, but 2 .* `ids`"):
        call(dy2st.to_static(attend, dynamic_shapes=SHAPES), 2, 1, 1, past_batch=3)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"dynamic_shapes": {"idz": {0: BATCH}}}, ValueError, "'idz', which is no parameter"),
        ({"dynamic_shapes": [{2: BATCH}]}, ValueError, "no axis 2"),
        ({"dynamic_shapes": [{0: 3}]}, TypeError, "needs a Dim"),
        ({"input_spec": [InputSpec([1, 1])] * 2}, ValueError, "2 entries"),
        ({"input_spec": InputSpec([1, 1])}, TypeError, "list by position"),
    ],
)
def test_a_bad_description_names_its_fault(options, error, text):
    with pytest.raises(error, match=text):
        dy2st.to_static(attend, **options)(paddle.ones([1, 1]))


def test_bounds_must_be_in_order():
    with pytest.raises(ValueError, match="min=3 above max=2"):
        Dim("n", min=3, max=2)


def test_a_call_outside_the_input_spec_is_right_and_warns():
    static = dy2st.to_static(attend, [InputSpec([None, 2])])
    with pytest.warns(UserWarning, match=r"`ids` is float32\[1, 3\]"):
        assert static(paddle.ones([1, 3])) == 9


def test_a_program_can_be_had_from_the_spec_alone():
    static = dy2st.to_static(attend, [InputSpec([None, 2], name="tokens")])
    assert [(s.name, s.shape) for s in static.concrete_program.inputs] == [("tokens", (-1, 2))]
    static(paddle.ones([5, 2]))
    assert static.get_traced_count() == 1
