import numpy as np
import pytest

OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<", "=="]


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("number", ["3", "0.1", "n.item()", "r.item()"])
def test_a_number_promotes_a_tensor_as_in_eager(same, dtype, shape, number):
    terms = [f"x {op} {number}, {number} {op} x" for op in OPERATORS]
    same(", ".join(terms), x=np.full(shape, 7, dtype), n=3, r=np.array(0.1))


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_numpy_operands(same, dtype):
    body = "x * np.float32(2.5), np.float64(2.5) * x, x + np.int64(2), x + np.array(2.0), "
    same(body + f"np.ones(2, '{dtype}') - x, x + True", x=np.array([1, 2], dtype))


@pytest.mark.parametrize("number", ["1.2345678", "r.item()"])
def test_a_half_tensor_meets_a_number_with_eagers_rounding(same, number):
    x = np.random.RandomState(0).randn(64).astype("float16")
    terms = [f"x {op} {number}, {number} {op} x" for op in "+-*"] + [f"x / {number}"]
    same(f"[one.astype('float32') for one in ({', '.join(terms)})]", x=x, r=np.array(1.2345678))


def test_wide_numbers_keep_their_digits(same):
    body = (
        "n + (2**60 + 1), n * (2**40 + 1), n == 2**60 + 1, (x * 0.1 - 0.1) * 1e12, x / 3 == 1 / 3"
    )
    same(body, n=[2**60 + 1, 1], x=np.ones(2))


def test_bits_none_and_matmul(same):
    same("n & n, n | n, n ^ n, ~n, n << 2, n >> 1, 3 & n, n == None, n != None", n=[5, -6])
    same("x @ x, -x, abs(x), +x, x + 1j", x=[[1.0, -2.0], [3.0, 4.0]])


@pytest.mark.parametrize("divisor", [3, 0.7, -4])
def test_division_by_a_number_is_exact_to_the_last_bit(same, divisor):
    x = np.random.RandomState(0).rand(64).astype("float32")
    same(f"x / {divisor} == x / paddle.full_like(x, {divisor})", x=x)
