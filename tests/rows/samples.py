"""Sample arguments that several families share."""

from math import inf, nan

import numpy as np

SPECIAL = [nan, inf, -inf, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, 1e-8, 30.0]
UNARY = [(3, 4)], [()], [(0, 3)], [SPECIAL]
BINARY = (
    [(3, 4), (3, 4)],
    [(3, 1), (2, 1, 4)],
    [(2,), ()],
    [(0, 3), (3,)],
    [[nan, 1, nan, inf, -3, 2, 0], [1, nan, nan, inf, -3, -inf, -2]],
)
SINGLE = ("float32",)
REALS = ("float32", "float64")


def ints(*values):
    return np.array(values, "int64")


def scalar(value):
    return np.array(value, "int64")


def bools(*values):
    return np.array(values, "bool")
