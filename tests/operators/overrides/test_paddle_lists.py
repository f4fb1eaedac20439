import numpy as np
import paddle
import pytest

import dy2st

ROWS = tuple(np.arange(n * 2, dtype="float32").reshape(n, 2) for n in (6, 12))


@pytest.mark.parametrize(
    "body",
    [
        "x[:, 0].tolist(), paddle.tolist(x[:, 1] > 4), x.numpy()[:, 0].tolist(), x[:0, 0].tolist()",
        "[a * b for a, b in x.reshape([-1, 2]).tolist()], max(x.flatten().tolist())",
    ],
)
def test_tolist_gives_a_list_of_run_time_length(same, each_backend, body):
    same(body, x=ROWS, dynamic=True)


@pytest.mark.parametrize(
    "pieces",
    [
        "paddle.split(x, (c * (len(x) // 6)).tolist())",
        "x.T.split(c[1:].tolist() + [-1], axis=-1)",
        "paddle.compat.split(x[:6], c.tolist())",
        "paddle.compat.split(x, 5)",
        "x.split(len(c))",
        "x[1:].tensor_split(len(c))",
        "paddle.tensor_split(x * 1, c.cumsum().tolist())",
        "paddle.vsplit(x[:6] * 1, [1, c[0].item()])",
        "paddle.tensor_split(x * 1, [1], 0 if len(c) > 2 else 1)",
        "paddle.hsplit(x.T * 1, [1, -1])",
        "paddle.chunk(x, len(c), dim=0)",
        "x.unbind()",
        "paddle.unstack(x, 1)",
    ],
)
def test_a_tensor_splits_into_a_run_time_number_of_pieces(same, pieces):
    body = f"parts = {pieces}; parts, paddle.stack([part.square().sum() for part in parts])"
    same(body, x=ROWS, c=([1, 3, 2], [6, 0]), dynamic=True, grad=True)


def test_pieces_of_any_lengths_are_padded_and_stacked(same, each_backend):
    body = "parts = x.split(c.tolist()); n = max(len(part) for part in parts); "
    body += "paddle.stack([F.pad(part, [0, n - len(part), 0, 0]) for part in parts])"
    same(body, x=ROWS[0], c=([1, 3, 2], [5, 1]), dynamic=True, grad=True)


@pytest.mark.parametrize("sections", [[2, 2], [4, 4], [-1, -1], [8, -2]])
def test_sections_that_do_not_add_up_raise(define, sections):
    specs = [dy2st.InputSpec([None, 2]), dy2st.InputSpec([None], "int64")]
    subject = dy2st.to_static(define("x, c", "x.split(c.tolist())"), specs)
    with pytest.raises(ValueError, match="add up"):
        subject(paddle.to_tensor(ROWS[0]), paddle.to_tensor(sections))


def test_pieces_are_copies(same):
    same(
        "y = x * 1; parts = y.split(c.tolist()); y[0] = 9; parts", x=ROWS[0], c=[2, 4], dynamic=True
    )


@pytest.mark.parametrize("write", ["y[0] = 9", "rows[0][0] = 9"])
def test_a_write_to_what_unbound_rows_share_is_refused(define, write):
    subject = define("x", f"y = x * 1; rows = y.unbind(); {write}; rows, y")
    with pytest.raises(dy2st.ConversionError):
        dy2st.to_static(subject, [dy2st.InputSpec([None, 2])])(paddle.to_tensor(ROWS[0]))


@pytest.mark.parametrize(
    "body",
    [
        "sorted(kept.tolist()), sorted(kept.tolist(), reverse=True)[:2]",
        "found = [(int(v), n) for n, v in enumerate(kept)]; found.sort(key=lambda p: p[0]); found",
        "sorted([{'at': n, 'v': v * 1} for n, v in enumerate(kept)], key=lambda d: d['v'] > 2, "
        "reverse=True)",
    ],
)
def test_a_list_that_grows_is_sorted_stably(same, each_backend, body):
    x = np.array([2.5, 1.5, 2.25, 9.0, 1.25, 2.5], "float32")
    same("kept = x[x > least]; " + body, x=x, least=(0.0, 5.0, 10.0))


def test_a_list_that_grows_is_sorted_only_by_numbers(define):
    with pytest.raises(dy2st.ConversionError, match="sorted only by numbers"):
        dy2st.to_static(define("x", "sorted((v, -v) for v in x[x > 0].tolist())"))(paddle.ones([2]))
