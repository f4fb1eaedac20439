"""Inputs that take every way through a small program, and a way to catch its refusal."""

import paddle
import pytest

import dy2st

tensor = paddle.to_tensor


def signs():
    return [(tensor(v),) for v in ([1.0, 2.0, 3.5], [-1.0, -2.5, 0.5], [0.5, -0.25, 4.0])]


def counts(*trips):
    return [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in trips or (3, 0, 1, 5)]


def refusal(function, *args, kind=dy2st.ConversionError):
    """The text of the error that converting `function` gives."""
    with pytest.raises(kind) as caught:
        dy2st.to_static(function)(*(args or signs()[0]))
    return str(caught.value)
