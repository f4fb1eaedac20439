"""A Python int gives Python's answer or raises `OverflowError`, and is checked only if need be."""

import functools
import itertools
import math
import operator
import random

import paddle
import pytest
from paddle.static import InputSpec

import dy2st
from dy2st.ir.passes import observing
from tests.samples import tensor

BACKENDS = ["paddle", "native", "onnxruntime"]
EDGES = (0, 1, -1, 3, 2**31, -(2**32), 3037000500, 2**62, 2**63 - 1, -(2**63))
COUNTS = (0, 1, 31, 39, 40, 62, 63, 64, 2000)

OPERATIONS = {
    "add": (lambda a, b: a + b, EDGES),
    "subtract": (lambda a, b: a - b, EDGES),
    "multiply": (lambda a, b: a * b, EDGES),
    "divide": (lambda a, b: a // b, (1, -1, 7)),
    "negate": (lambda a, b: -a, (0,)),
    "abs": (lambda a, b: abs(a), (0,)),
    "by a constant": (lambda a, b: a * -3, (0,)),
    "plus a constant": (lambda a, b: a + 2**62, (0,)),
    "from a constant": (lambda a, b: 5 - a, (0,)),
    "shift": (lambda a, b: a << b, COUNTS),
    "power": (lambda a, b: a**b, COUNTS),
    "power of two": (lambda a, b: 2**b, COUNTS),
    "builtins": (lambda a, b: math.prod([sum([a, b]), 1]), (1, -1)),
    "operator": (lambda a, b: functools.reduce(operator.mul, [a, b]), (2, -1)),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_result_is_exact_or_raises(name, backend):
    operation, seconds = OPERATIONS[name]
    static = dy2st.to_static(lambda x, y: operation(x.item(), y.item()), backend=backend)
    for a, b in itertools.product(EDGES, seconds):
        operands, exact = (tensor(a, "int64"), tensor(b, "int64")), operation(a, b)
        if -(2**63) <= exact < 2**63:
            assert static(*operands) == exact, (a, b)
        else:
            with pytest.raises(OverflowError):
                static(*operands)


def fingerprint(ids, count):
    h = 0
    for i in range(count):
        h = (h * 1000003 + int(ids[i])) % (2**61 - 1)
    return h


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_error_names_the_line(backend):
    static, ids = dy2st.to_static(fingerprint, backend=backend), tensor([5, 17, 99, 3, 4, 8])
    assert static(ids, tensor(3)) == fingerprint(ids, 3)
    with pytest.raises(OverflowError, match=r"test_integers.py:\d+  h = \(h \* 1000003"):
        static(ids, tensor(6))


@pytest.mark.parametrize("export", [dy2st.export_onnx, dy2st.save])
def test_a_file_fails_too(export, tmp_path):
    path, ids = tmp_path / "model", tensor([5, 17, 99, 3, 4, 8])
    path = path.with_suffix(".onnx") if export is dy2st.export_onnx else path
    export(fingerprint, path, [ids, tensor(2)])
    loaded = dy2st.load(path)
    assert loaded(ids, tensor(3)) == fingerprint(ids, 3)
    with pytest.raises(Exception, match=r"OverflowError|64 bits|Assert"):
        loaded(ids, tensor(6))


def test_a_handler_is_no_reason_to_refuse():
    def f(x):
        try:
            return x.item() * 3
        except Exception:
            return 0

    assert dy2st.to_static(f)(tensor(2)) == 6


def test_gradients_pass_a_check():
    def f(x, n):
        k = 1
        for _ in range(n):
            k *= 3
            x = x * k
        return x

    x = tensor(1.0, stop_gradient=False)
    dy2st.to_static(f)(x, tensor(2)).backward()
    assert x.grad == 27


def low_bits(x, n):
    h = g = unused = 1
    for i in range(n):
        h = (h * 6364136223846793005 + 1442695040888963407 + i) & (2**63 - 1)
        g = g * 1000003 ^ (h << 7)
        unused = unused * h // 3
    return h, g % 2**32


def counters(x, n):
    hits, left = 0, int(n)
    while left > 0:
        left -= 1
        for j in range(int(n), 0, -2):
            if x.sum() > j:
                hits += 2
    return hits * 100


def sizes(x, n):
    batch, height, width = x.shape
    total = x.reshape([batch * height * width]).sum() / (batch * (height + 1) * width * 3)
    for i in range(height):
        for j in range(i + 1, width):
            total = total + x.flatten()[i * width + j]
    return total, len(x) * len(x)


def lists(x, n):
    items = [x.sum()]
    for i, row in enumerate(x, 1):
        items.append(items[-1] + row[n - 1 :].sum() * i)
    return paddle.stack([a + b for a, b in zip(reversed(items), items[1:], strict=False)])


@pytest.mark.parametrize("program", [low_bits, counters, sizes, lists])
def test_what_cannot_change_an_answer_is_not_checked(program):
    specs = [InputSpec([None] * 3), InputSpec([], "int64")]
    arguments, graphs = (paddle.ones([2, 3, 4]), tensor(3)), []
    with observing(lambda name, graph: graphs.append(str(graph))):
        found = dy2st.to_static(program, input_spec=specs)(*arguments)
    assert str(found) == str(program(*arguments))
    assert graphs and not any("OverflowError" in text for text in graphs)


@pytest.mark.parametrize(
    "step", [lambda k, x: k + k, lambda k, x: k + int(x), lambda k, x: k - 2**61]
)
def test_a_variable_that_grows_quickly_is_checked(step):
    def f(x, n):
        k = 1
        for _ in range(n):
            k = step(k, x)
        return k

    with pytest.raises(OverflowError):
        dy2st.to_static(f)(tensor(2**60), tensor(70))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_quotient_is_rounded_once(backend):
    static = dy2st.to_static(lambda x, y: x.item() / y.item(), backend=backend)
    draw = random.Random(0)
    numbers = [*EDGES, 2**53, 2**53 + 1, -(2**53) - 3, 2**54 + 2, 3 * (2**54 + 2) + 1]
    numbers += [draw.randint(-(2**bits), 2**bits) for bits in (8, 30, *range(52, 63))]
    for a, b in itertools.product(numbers, filter(None, numbers)):
        assert repr(static(tensor(a, "int64"), tensor(b, "int64"))) == repr(a / b), (a, b)


@pytest.mark.parametrize("export", [dy2st.export_onnx, dy2st.save])
def test_a_file_rounds_a_quotient_once(export, tmp_path):
    path = tmp_path / ("model.onnx" if export is dy2st.export_onnx else "model")
    export(lambda x: x.item() / 3, path, [tensor(1)])
    for number in (7, 2**53 + 1):
        assert dy2st.load(path)(tensor(number)).item() == number / 3


@pytest.mark.parametrize(
    "quotient",
    [
        lambda x: (x > 0).sum().item() / 3,
        lambda x: (x > 0).astype("int64").sum().item() / 3,
        lambda x: x.argmax().item() / 3,
        lambda x: x.max().item() / 32,
    ],
)
def test_a_quotient_that_floats_give_exactly_has_no_branch(quotient):
    names = set()
    with observing(lambda name, graph: names.update(op.name for op in graph.body.walk())):
        assert dy2st.to_static(quotient)(x := tensor([1, 5, 0])) == quotient(x)
    assert "if" not in names
