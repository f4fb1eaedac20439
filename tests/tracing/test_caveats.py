"""Where a program could be seen to differ from the Python, it is right, or a warning says so."""

import builtins
import functools
import math
import types

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import dy2st
from dy2st.bridge.patches import patched, routed
from dy2st.testing import assert_same
from tests.samples import signs, tensor

SCALE = 2


def int_or_float(x):
    k = 1 if x.sum() > 0 else 0.5
    return x * isinstance(k * 2, int)


def shown(x):
    return f"{1 if x.sum() > 0 else 0.5}"


def number_or_tensor(x):
    total = 0
    for value in x[x > 0]:
        total = total + value if paddle.is_tensor(total) else value
    return total


def inexact(x):
    return 2**60 + 1 if x.sum() > 0 else 0.5


def halved(x):
    n = x.argmax()
    while n > 1:
        n = n // 2
    return x * n.ndim


def validated(x):
    paddle.linalg.cholesky(paddle.diag(x))
    return x * 2


@functools.cache
def noise(x):
    return x + 1


def cached(x):
    return noise(x)


def executed(x):
    exec("SCALE", globals())
    return x


@pytest.mark.parametrize(
    ("function", "line", "text"),
    [
        (int_or_float, 2, "a Python int on some paths"),
        (shown, 1, "a Python int on some paths"),
        (number_or_tensor, 3, "a Python int on some paths"),
        (inexact, 1, "1152921504606846977 merges into float64"),
        (halved, 4, "one axis more on some paths"),
        (validated, 1, "leaves out its `cholesky`"),
        (cached, 1, "the cache of `noise` is bypassed"),
        (executed, 1, "`exec` runs while tracing"),
    ],
)
def test_a_difference_is_named_by_line(function, line, text):
    line += function.__code__.co_firstlineno
    with pytest.warns(UserWarning, match=rf"test_caveats.py:{line}: .*{text}"):
        dy2st.to_static(function)(*signs()[0])


def test_an_array_that_comes_back_as_a_tensor_warns():
    with pytest.warns(UserWarning, match="arrays in the result come back as tensors"):
        dy2st.to_static(lambda a: a + 1)(np.ones(2))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_merge_that_cannot_show_is_quiet():
    def f(x):
        k, n, total = 1 if x.sum() > 0 else 0.5, x.argmax(), 0
        while n > 1:
            n = n // 2
        for _ in x[x > 0]:
            total += x[n].sum()
        best = x[x.argmax()]
        return x * k * isinstance(k, int | float) + total + best * x.shape[0], f"{k:.2f}"

    assert_same(f, signs())


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [(F, "relu", paddle.sin), (math, "pi", 3.0), (builtins, "round", lambda number: 7)],
)
def test_a_patch_to_a_library_is_seen(monkeypatch, owner, name, patch):
    def f(x):
        return F.relu(x) * math.pi + round(2.5)

    static, (x,) = dy2st.to_static(f), signs()[0]
    before = static(x)
    with monkeypatch.context() as patches:
        patches.setattr(owner, name, patch)
        found, expected = static(x), f(x)
    assert paddle.allclose(found, expected) and not paddle.allclose(found, before)
    assert paddle.allclose(static(x), before) and static.get_traced_count() == 2


def test_a_trace_elsewhere_is_no_patch():
    static = dy2st.to_static(lambda x: paddle.take_along_axis(x, tensor([0]), 0))
    static(*signs()[0])
    with patched([routed(paddle, "take_along_axis", print)]):
        static(*signs()[0])
    assert static.get_traced_count() == 1


def test_what_eval_reads_is_guarded(monkeypatch):
    def f(x, options):
        return eval("x * SCALE + options.shift") + eval("extra", scope)

    static, scope = dy2st.to_static(f), {"extra": 0, "__builtins__": {}}
    arguments = tensor(1), types.SimpleNamespace(shift=0)
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: setattr(arguments[1], "shift", 10),
        lambda: scope.update(extra=100),
    ):
        change()
        assert static(*arguments) == f(*arguments)
