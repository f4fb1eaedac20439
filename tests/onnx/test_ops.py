import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from dy2st.onnx.registry import COMPLEX_RULES, RULES
from tests.rows import ROWS, complex, gradients
from tests.rows.cases import trace
from tests.rows.random import DRAWS
from tests.rows.samples import ints

from . import op_table
from .consistency import differences, session


def names_in(graph):
    return {op.name.removeprefix("pd_op.").removesuffix("_") for op in graph.body.walk()}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.op)
def test_op_gives_what_eager_gives(row):
    errors, lowered = differences(row)
    assert f"pd_op.{row.op}" in lowered or row.op in lowered
    for known, reason in row.fails.items():
        assert any(known in label for label in errors), f"{known} passes now: {reason}"
    unexpected = [label for label in errors if not any(known in label for known in row.fails)]
    assert not unexpected, "\n".join(f"{label}: {errors[label]}" for label in unexpected)


@pytest.mark.parametrize("op", DRAWS)
def test_random_op_has_the_distribution_of_eager(op):
    chances = np.tile(np.array([0.1, 0.0, 0.6, 0.3], "float32"), [5000, 1])
    graph = trace(DRAWS[op], [chances])
    assert op in names_in(graph)
    run = session(graph)
    expected = paddle.utils.flatten(DRAWS[op](paddle.to_tensor(chances)))
    for got, again, want in zip(run(chances), run(chances), expected, strict=True):
        want = want.numpy()
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert (got != again).any()
        for moment in (np.mean, np.std):
            slack = 0.15 * want.std()  # over seven standard errors
            np.testing.assert_allclose(moment(got, 0), moment(want, 0), atol=slack)


@pytest.mark.parametrize(
    ("function", "index"),
    [
        (paddle.gather, 3),
        (paddle.index_select, -4),
        (lambda x, i: F.embedding(i, x), -1),
        (lambda x, i: F.one_hot(i, 3), 3),
        (lambda x, i: F.cross_entropy(x[:1], i), 3),
        (lambda x, i: paddle.scatter(x, i, x[:1]), 3),
        (lambda x, i: x.index_put((i,), x[0]), 3),
        (lambda x, i: x.astype("int64") // i, 0),
        (lambda x, i: x.astype("int64") % i, 0),
        (lambda x, i: paddle.inverse(x * i.astype("float32")), 0),
        (lambda x, i: paddle.linalg.cholesky(x * i.astype("float32")), -1),
    ],
)
def test_op_fails_on_a_bad_index_or_divisor(function, index):
    x = np.eye(3, dtype="float32")
    run = session(trace(function, [x, ints(index)]))
    run(x, ints(1))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(x, ints(index))


def test_every_lowering_has_a_row():
    assert op_table.paddle_ops(RULES) <= {row.op for row in ROWS} | set(DRAWS)
    assert op_table.paddle_ops(COMPLEX_RULES) <= {row.op for row in complex.ROWS + gradients.ROWS}


def test_the_page_of_ops_is_current():
    assert op_table.PAGE.read_text() == op_table.page(), "Run `python -m tests.onnx.op_table`."
