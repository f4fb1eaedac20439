"""Sizes that keep changing."""

import math
import warnings

import numpy as np
import onnx
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same

pytestmark = pytest.mark.filterwarnings("error:.*again and again")


def rows(*sizes, width=3):
    return [(paddle.rand([n, width]),) for n in sizes]


def shapes(static):
    return [list(one.shape) for one in static.concrete_program.inputs]


def run(function, calls):
    """Call a function and its static one side by side, and return the latter."""
    static = dy2st.to_static(function)
    for args in calls:
        expected, found = function(*args), static(*args)
        assert type(found) is type(expected)
        np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-5)
    return static


@pytest.mark.usefixtures("each_backend")
def test_the_third_size_gets_a_program_for_all_others():
    def f(x):
        for i in range(1, x.shape[0]):
            x = x + x[i] / len(x)
        return x * 2 if x.shape[0] % 2 else x.mean(0, keepdim=True)

    static = run(f, rows(*range(2, 14), 1))
    assert static.get_traced_count() == 3 and shapes(static) == [[-1, 3]]
    assert_same(nn.Linear(3, 2), rows(2, 3, 4, 1, 6), grad=True)


def test_two_sizes_keep_their_own_programs_and_so_does_a_size_that_settles():
    static = run(lambda x: x * x.shape[0], rows(8, 8, 5, 8, 5))
    assert static.get_traced_count() == 2
    for size, shape in ((3, -1), (8, 8), (4, -1), (5, 5)):
        static(*rows(size)[0])
        assert shapes(static) == [[shape, 3]]
    for args in rows(*[6] * 70, 7, 6):
        static(*args)
    assert shapes(static) == [[6, 3]] and static.get_traced_count() == 4


def test_sizes_in_nests_and_in_state_vary_too():
    class Memory(nn.Layer):
        def __init__(self):
            super().__init__()
            self.seen = paddle.zeros([1, 4])

        def forward(self, batch):
            self.seen = paddle.concat([self.seen, *batch["boxes"]])
            return self.seen.sum(0) / len(self.seen)

    calls = [({"boxes": [paddle.rand([n, 4]), paddle.rand([9 - n, 4])]},) for n in range(1, 9)]
    plain, static = Memory(), dy2st.to_static(Memory())
    for args in calls:
        np.testing.assert_allclose(static(*args), plain(*args), rtol=1e-5)
    assert static.forward.get_traced_count() == 3


def test_an_empty_tensor_gets_a_program_of_its_own():
    static = run(lambda x: x.sum() if len(x) else paddle.zeros([2]).sum(), rows(2, 3, 4, 0))
    assert shapes(static) == [[0, 3]]


@pytest.mark.parametrize("width", [(), (2,)])
def test_a_number_that_a_size_keeps_from_becoming_a_tensor_stays_one(width):
    def total(x):
        found = 0
        for i in range(1, len(x)):
            found = found + x[i]
        return found

    calls = [(paddle.rand([n, *width]),) for n in (2, 3, 4, 1, 5)]
    assert run(total, calls).get_traced_count() == 3
    assert run(lambda x: 0 if len(x) > 4 else x.sum(), calls).get_traced_count() == 3


@dy2st.not_to_static
def count_ints(shape):
    return sum(type(size) is int for size in shape)


NEEDS_THE_SIZE = [
    lambda x: x * {n: n + 1 for n in range(9)}[len(x)] * len(str(len(x))),
    lambda x: x * float(np.linspace(0, 1, len(x)).cumsum()[-1]) * len(set(range(len(x)))),
    lambda x: x * count_ints(x.shape),
    lambda x: paddle.to_tensor(np.sqrt(len(x))),
    lambda x: 1 if len(x) == 5 else 1 / len(x),
    lambda x: x.sum() if len(x) > 4 else x.astype("int64"),
]


@pytest.mark.parametrize("function", NEEDS_THE_SIZE)
def test_a_function_that_needs_the_size_is_traced_by_size(function):
    assert run(function, rows(2, 3, 4, 5, 6)).get_traced_count() == 5


def test_a_general_program_that_fails_where_python_does_not_is_given_up():
    @dy2st.not_to_static
    def exactly(x):
        return math.prod(range(1, n + 1)) if type(n := x.shape[0]) is int else None + 1

    def f(x):
        x = x + paddle.rand([1])
        return x * exactly(x) if x.sum() < 0 else x

    found = []
    for function in (f, static := dy2st.to_static(f)):
        paddle.seed(0)
        calls = [paddle.full([n], sign) for n, sign in ((2, 1.0), (3, 1.0), (4, 1.0), (5, -9.0))]
        found.append([function(x).tolist() for x in calls * 2])
    assert found[0] == found[1] and shapes(static) == [[5]]


def test_errors_are_eagers():
    def f(x):
        assert len(x) != 6, f"{len(x)} rows"
        return x @ paddle.ones([3, 2])

    static = run(f, rows(2, 3, 4))
    with pytest.raises(AssertionError, match=r"^6 rows"):
        static(*rows(6)[0])
    with pytest.raises(ValueError, match="dim"):
        static(*rows(5, width=4)[0])
    static(*rows(7)[0])
    assert shapes(static)[0][0] == -1


def test_a_file_with_no_input_spec_has_the_sizes_of_the_last_call(tmp_path):
    static = dy2st.to_static(lambda x, y: x * len(y))
    for n in (2, 3, 4, 5):
        static(paddle.ones([n, 3]), paddle.ones([n + 2]))
    assert shapes(static) == [[-1, 3], [-1]]
    dy2st.export_onnx(static, path := tmp_path / "model.onnx")
    dims = [one.type.tensor_type.shape.dim for one in onnx.load(path).graph.input]
    assert [[size.dim_value for size in one] for one in dims] == [[5, 3], [7]]


def test_sizes_that_input_spec_gives_are_left_alone():
    static = dy2st.to_static(lambda x: x + 1, [dy2st.InputSpec([2, 3])])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for args in rows(2, 3, 4, 5):
            static(*args)
    assert static.get_traced_count() == 4


def test_a_test_of_a_size_is_no_branch_that_assert_same_must_cover():
    assert_same(lambda x: -x if len(x) > 99 else x, rows(2, 3, 4, 5), all_branches=True)
