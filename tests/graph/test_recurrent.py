"""Recurrent layers as loops of ordinary ops, which the native backend compiles."""

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same

tensor = paddle.to_tensor


def sequence(*shape):
    return tensor(np.random.standard_normal(shape).astype("float32"), stop_gradient=False)


def native(subject, spec=None):
    return dy2st.to_static(subject, spec, backend="native")


def left_to_paddle(static, *args):
    section = str(dy2st.explain(static, *args)).partition("Left to Paddle's kernels")[2]
    return section.partition("\n\n")[0]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"direction": "bidirect"}),
        (nn.GRU, {"num_layers": 2, "time_major": True}),
        (nn.SimpleRNN, {"activation": "relu"}),
        (nn.SimpleRNN, {"num_layers": 3, "dropout": 0.4}),
    ],
)
def test_results_and_gradients_are_eagers(kind, options):
    static, x = native(kind(5, 7, **options)), sequence(3, 4, 5)
    assert_same(static, [(x,)], grad=True)
    assert " 1 rnn" not in left_to_paddle(static, x)


def test_unknown_sizes_initial_states_and_lengths():
    layer = nn.LSTM(5, 5)

    def tag(x, lengths):
        return layer(x, (x[None, :, 0], x[None, :, -1]), lengths)

    static = native(tag, [dy2st.InputSpec([None, None, 5]), dy2st.InputSpec([None], "int64")])
    calls = [(sequence(3, 4, 5), tensor([4, 1, 3])), (sequence(1, 1, 5), tensor([1]))]
    assert_same(static, calls, grad=True)
    with pytest.raises(ValueError, match=r"`sequence_length` is negative(.|\n)*return layer"):
        static(sequence(1, 2, 5), tensor([3]))


@pytest.mark.parametrize("has_state", [False, True])
def test_padded_sequences_run_backwards_as_in_eager(has_state):
    layer = nn.SimpleRNN(5, 5, direction="bidirect")
    static = native(lambda x, n: layer(x, x[:, :2].transpose([1, 0, 2]) if has_state else None, n))
    call = sequence(3, 4, 5), tensor([4, 1, 3])
    assert_same(static, [call], grad=True)
    assert (" 1 rnn" in left_to_paddle(static, *call)) == has_state


def test_a_second_derivative_is_that_of_the_cells(each_backend):
    fused, cells = nn.GRU(3, 4), nn.RNN(nn.GRUCell(3, 4))
    for ours, theirs in zip(cells.parameters(), fused.parameters(), strict=False):
        ours.set_value(theirs)

    def curvature(layer, x):
        [slope] = paddle.grad(layer(x)[0].square().sum(), x, create_graph=True)
        return paddle.grad(slope.square().sum(), x)[0]

    x = sequence(2, 3, 3)
    actual = dy2st.to_static(curvature)(fused, x)
    np.testing.assert_allclose(actual.numpy(), curvature(cells, x).numpy(), 1e-4, 1e-6)
