"""Calls that are repeated in Python, so that an `except` sees the failure of a kernel."""

import contextlib
import warnings

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same
from tests.samples import refusal, tensor

pytestmark = [
    pytest.mark.usefixtures("each_backend"),
    pytest.mark.filterwarnings("ignore:.*repeated in Python"),
]

GOOD, BAD = [[2.0, 0.5], [0.5, 1.0]], [[1.0, 1.5], [1.5, 1.0]]


def matrices():
    return [(tensor(one),) for one in (GOOD, BAD, GOOD, BAD)]


def factor(matrix):
    try:
        return paddle.linalg.cholesky(matrix)
    except Exception:
        return paddle.linalg.cholesky(matrix + 2 * paddle.eye(2))


def transcript(scenario, convert, capsys):
    paddle.seed(0)
    return scenario(convert), paddle.rand([1]).item(), capsys.readouterr().out


def test_the_handler_is_reached_with_a_warning():
    assert_same(factor, matrices(), grad=True)
    static = dy2st.to_static(factor)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        static(tensor(GOOD))
    with pytest.warns(UserWarning, match=r"test_supervision.py:\d+: .* repeated in Python") as seen:
        static(tensor(BAD))
    assert seen[0].filename == __file__ and static.get_traced_count() == 1


def test_a_kernel_that_only_tests_its_operand_is_kept():
    def is_definite(matrix):
        try:
            paddle.linalg.cholesky(matrix)
        except (RuntimeError, ValueError):
            return False
        return True

    def pick(x, index):
        total = x.sum()
        for i in range(index):
            with contextlib.suppress(IndexError, ValueError):
                paddle.gather(x, index[None] + i)
                total = total + 1
        return total

    def divides(a, b):
        try:
            a // b
        except Exception:
            return False
        return True

    assert_same(is_definite, matrices())
    assert_same(pick, [(paddle.ones([4]), tensor(n)) for n in (1, 3, 0, 2)])
    assert_same(divides, [(tensor([4]), tensor([n])) for n in (2, 0)])


def test_a_failure_that_no_handler_catches_is_raised_with_no_warning():
    def f(matrix):
        try:
            matrix = paddle.linalg.cholesky(matrix + 2 * paddle.eye(2)) - 9
        except ValueError:
            return matrix
        return paddle.linalg.cholesky(matrix)

    with warnings.catch_warnings(), pytest.raises(ValueError, match="Cholesky"):
        warnings.simplefilter("error")
        dy2st.to_static(f)(tensor(GOOD))


def test_a_handler_for_other_errors_leaves_the_program_alone():
    def f(matrix):
        try:
            paddle.linalg.cholesky(matrix)
        except KeyError:
            return -matrix
        return matrix

    assert dy2st.to_static(f)(tensor(BAD)).tolist() == BAD


def test_prints_draws_and_writes_happen_once(capsys):
    def scenario(convert):
        history, total = [], paddle.zeros([2, 2])

        @convert
        def f(matrix):
            print("start", matrix.sum().item())
            history.append(len(history))
            total.add_(matrix)
            noise = paddle.rand([2, 2])
            result = factor(matrix) + noise
            print("end")
            return result

        results = [np.round(f(*args).numpy(), 4).tolist() for args in matrices()]
        return results, history, total.tolist()

    assert transcript(scenario, dy2st.to_static, capsys) == transcript(
        scenario, lambda f: f, capsys
    )


def test_calls_in_python_happen_once_and_their_exceptions_are_caught(capsys):
    def scenario(convert):
        seen = []

        @dy2st.in_python(returns=dy2st.InputSpec([1]))
        def note(label, matrix):
            seen.append(label)
            print(label)
            if label == "checked" and matrix[0, 0] < 2:
                raise KeyError(label)
            return paddle.rand([1])

        @convert
        def f(matrix):
            shift = note("first", matrix)
            try:
                shift = shift + note("checked", matrix)
            except KeyError:
                shift = shift - note("handled", matrix)
            return factor(matrix) + shift + paddle.rand([1])

        return [np.round(f(*args).numpy(), 4).tolist() for args in matrices()], seen

    assert transcript(scenario, dy2st.to_static, capsys) == transcript(
        scenario, lambda f: f, capsys
    )


def test_writes_before_an_exception_of_in_python_land():
    state, seen = {"calls": 0, "done": 0}, []
    check = dy2st.in_python(lambda x: seen.append(1 / int(x)))

    @dy2st.to_static
    def f(x):
        state["calls"] += 1
        check(x + 1), check(x)
        state["done"] += 1

    f(tensor(1))
    with pytest.raises(ZeroDivisionError):
        f(tensor(0))
    assert state == {"calls": 2, "done": 1} and seen == [0.5, 1, 1]


def test_a_call_whose_output_is_out_cannot_be_repeated():
    def f(matrix):
        print("once")
        dy2st.in_python(len)(matrix)
        return factor(matrix)

    assert "cannot be repeated" in refusal(f, tensor(BAD))


def test_a_training_step_updates_its_weights_once():
    def scenario(convert):
        paddle.seed(0)
        net = nn.Linear(2, 2)
        optimizer = paddle.optimizer.Adam(0.1, parameters=net.parameters())

        @convert
        def step(matrix):
            net(matrix).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
            return factor(matrix)

        for args in matrices():
            step(*args)
        return net.weight.numpy()

    np.testing.assert_allclose(scenario(dy2st.to_static), scenario(lambda f: f), rtol=1e-4)
