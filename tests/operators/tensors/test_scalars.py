import numpy as np
import paddle
import pytest

import dy2st

INTS = (7, -7, 0, 2)
FLOATS = tuple(map(np.array, (2.5, -0.1, 0.0, 1.0)))
VALUES = {"int": INTS, "float": FLOATS, "bool": (True, False)}


@pytest.mark.parametrize("right", VALUES)
@pytest.mark.parametrize("left", VALUES)
def test_arithmetic_is_pythons(same, left, right):
    body = "a, b = x.item(), y.item(); a + b, a - b, a * b, a < b, a == b, -a, abs(a), a ** 3, "
    same(body + "a / b, a // b, a % b, divmod(7, b)", x=VALUES[left], y=VALUES[right])


@pytest.mark.parametrize(
    "body",
    [
        "a & 3, 5 | a, a ^ a, ~a, a >> 1, (a > 0) & (a < 5), (a > 0) + (a > 1), 1 << a",
        "a ** -1",
        "2 ** abs(a), abs(a) ** 0.5, (a + 2**40) * 2**20 + 1, (a + 14) ** 14",
        "a * np.int64(2), np.float64(0.5) * a, a < 2**70, bool(a), float(a), round(a)",
        "math.sqrt(a)",
        "math.log(a), math.log(8, a), math.log2(a)",
        "math.pow(a, 0.5)",
        "math.exp(a * 200)",
        "math.fmod(a, 4), math.hypot(a, 1), math.isclose(a, 7.0), math.prod([a, 2]), math.sin(a)",
    ],
)
def test_functions_of_an_int(same, body):
    same("a = x.item(); " + body, x=INTS)


def test_rounding_of_floats(same):
    body = "a = x.item(); round(a), round(a, 2), round(a, 1), math.floor(a), math.ceil(a), int(a)"
    numbers = (2.5, 3.5, -0.5, 2.675, 0.125, 0.35, -1.45, np.inf, np.nan)
    same(body, x=tuple(map(np.array, numbers)))


def test_builtins_take_tensors(same):
    same("int(x), float(x), bool(x), math.floor(x), math.sqrt(abs(x))", x=(2.5, -1.5, 0.0))


def test_a_later_write_does_not_change_a_number(same):
    same("a = x.item(); b = x.numpy(); x.add_(x); a, b.item(), x", x=3)


def test_an_unknown_dimension_is_a_number(same):
    body = "n = x.shape[0]; x / n, x.reshape([n, -1]), +x.size, x.size(0), len(x), n ** -0.5"
    same(body, x=(np.ones((2, 3), "float32"), np.ones((1, 2), "float32")), dynamic=True)


@pytest.mark.parametrize("body", ["{x.item(): 1}", "np.tri(x.item())", "'a' * x.item()"])
def test_a_use_that_needs_the_value_is_refused(define, body):
    with pytest.raises(dy2st.ConversionError, match="not known until the graph runs"):
        dy2st.to_static(define("x", body))(paddle.to_tensor(2))


def test_is_integer_gives_a_bool(same):
    same("type(a := (x.item() / 2).is_integer()).__name__, a", x=(3, 4))
