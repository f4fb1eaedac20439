"""Control flow, lists and growing tensors inside machine code, on every kind of target."""

import dataclasses
import platform

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

import dy2st
from dy2st.backends import native
from dy2st.backends.native import pipeline
from dy2st.backends.native.target import Target, this_processor
from dy2st.testing import assert_same

tensor = paddle.to_tensor
IS_X86 = platform.machine() in ("x86_64", "AMD64")
HOST = this_processor()


def rotate(x, n):
    a, b, c = x, x * 2, x + 1
    for i in range(n):
        if i % 2 == 0:
            a, b, c = b, c, a
        else:
            a, b, c = c, a + b, a
    return a, b, c, x


def share(x, n):
    a = b = x * 1
    for _ in range(n):
        a, b = a + b, a
        if a.sum() > 40:
            b = a
    return a, a, b


def write_and_keep(x, n):
    table, before = x.clone(), x[0]
    for i in range(n):
        before = table[i % 5] + table[(i + 1) % 5]
        table[i % 5] = table[(i + 2) % 5] * 0.5
        table[:, i % 3] += before[0]
    return table, before


def grow(x, n):
    rows, columns = x, x
    for i in range(n):
        rows = paddle.concat([rows, rows[-1:] * 0.5], 0)
        columns = paddle.concat([columns, columns[:, i : i + 1] + 1], 1)
    return rows, columns, paddle.concat([x, rows])


def shrink(x, n):
    left, rounds = x.flatten(), 0
    while left.shape[0] > 1 and rounds < n:
        left = left[left > left.mean()]
        rounds += 1
    return left, paddle.nonzero(x > 0)


def stack_and_pop(x, n):
    items = [x[0]]
    for i in range(n):
        items.append(items[-1] + x[i % 5])
        if i % 3 == 2:
            items[0] = items.pop() * 2
    return paddle.stack(items, 1), len(items)


def ragged(x, n):
    pieces = [x[:, :1]]
    for i in range(n):
        pieces.append(x[:, : i % 3 + 1] * i)
        pieces[0] = pieces[-1]
    return paddle.concat(pieces, 1)


def attend(x, n):
    orders = x.argmax(0), x.topk(2, 0)[1]
    for _ in range(n):
        scores = F.softmax(x @ x.T, -1)
        x = F.layer_norm(paddle.tanh(scores @ x) + F.gelu(x), x.shape[-1:])
    return x, x.cumsum(1), x.sort(0), orders


def nest(x, n):
    total = x[0, 0] * 0
    for i in range(n):
        for j in range(i):
            if x[j % 5, i % 3] < -0.5:
                break
            if j == 1:
                continue
            total += x[j % 5].abs().max()
        if total > 12:
            return -total
    return total


PROGRAMS = [rotate, share, write_and_keep, grow, shrink, stack_and_pop, ragged, attend, nest]


def inputs(*shapes):
    return [(paddle.randn(shape), tensor(n)) for shape in shapes for n in (7, 0, 1)]


def converted(program, spec=None):
    return dy2st.to_static(program, spec, backend="native")


@pytest.fixture
def compiled(monkeypatch):
    """The LLVM programs that the test has compiled so far."""
    programs, write = [], pipeline.write_program

    def keep(*args, **kwargs):
        programs.append(write(*args, **kwargs))
        return programs[-1]

    monkeypatch.setattr(pipeline, "write_program", keep)
    return programs


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_of_known_sizes(monkeypatch, program, guarded):
    monkeypatch.setattr(native, "BACKEND", native.backend_for(guarded=guarded))
    static = converted(program)
    assert_same(static, inputs([5, 3]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("program", [one for one in PROGRAMS if one is not attend])
def test_one_compile_serves_every_size_and_never_calls_paddle(monkeypatch, compiled, program):
    monkeypatch.setattr(native, "BACKEND", native.backend_for(guarded=True))
    static = converted(program, [InputSpec([None, None]), InputSpec([], "int64")])
    assert_same(static, inputs([5, 3], [37, 19]), rtol=1e-4, atol=1e-4)
    [only] = compiled
    assert only.held_count == 0


def everything(x, n):
    return attend(x, n), write_and_keep(x, n), shrink(x, n)


OLDER = {"x86-64": "", "haswell": "+avx2,+fma"} if IS_X86 and HOST.has("avx2") else {}


@pytest.mark.parametrize("cpu", OLDER)
def test_code_for_an_older_processor(monkeypatch, cpu):
    target = dataclasses.replace(HOST, cpu=cpu, features=OLDER[cpu])
    monkeypatch.setattr(native, "BACKEND", native.backend_for(target, guarded=True))
    static = converted(everything, [InputSpec([None, 19]), InputSpec([], "int64")])
    assert_same(static, [(paddle.randn([n, 19]), tensor(2)) for n in (5, 37)], rtol=1e-3, atol=1e-3)


def test_code_compiles_for_aarch64(monkeypatch):
    arm, write, objects = (
        Target("aarch64-linux-gnu", "generic", "+neon"),
        pipeline.write_program,
        [],
    )

    def for_both(lowered, plan, target, **options):
        objects.append(arm.compile(write(lowered, plan, arm, **options).module))
        return write(lowered, plan, target, **options)

    monkeypatch.setattr(pipeline, "write_program", for_both)
    converted(everything)(paddle.randn([7, 19]), tensor(2))
    [elf] = objects
    assert (elf[:4], int.from_bytes(elf[18:20], "little")) == (b"\x7fELF", 183)


def test_arguments_may_be_strided_empty_or_the_same():
    def combine(a, b):
        return a * b + a.sum(0), a

    whole = paddle.randn([6, 6])
    pairs = [(whole.T, whole), (whole, whole), (whole[::2, 1::2], whole[1:4, 2:5])]
    pairs += [(whole[:0], whole[:0]), (whole.as_strided([4, 3], [0, 2]), whole[:4, :1])]
    assert_same(converted(combine, [InputSpec([None, None])] * 2), pairs)
    assert not pairs[0][0].is_contiguous()


def test_a_result_shares_memory_with_no_other_call():
    static, x = converted(lambda x: (x * 2, paddle.ones([3]), x[x > 0])), tensor([1.0, -1.0, 2.0])
    for result in static(x):
        result.fill_(9)
    assert [one.tolist() for one in static(x)] == [[2, -2, 4], [1, 1, 1], [1, 2]]


def test_an_op_without_a_rule_runs_on_paddle_inside_the_loop(compiled):
    def iterate(x, n):
        for _ in range(n):
            x = paddle.linalg.inv(x @ x.T + paddle.eye(3)) + paddle.unique(x.sign()).sum()
        return x, x.astype("complex64") * 2

    assert_same(converted(iterate), inputs([3, 3]), rtol=1e-4, atol=1e-4)
    assert compiled[0].held_count > 0


@pytest.mark.parametrize("replaces", [False, True])
def test_a_list_of_one_size_takes_an_item_of_another(replaces):
    def collect(x, n):
        items = [x]
        for _ in range(n):
            items.append(items[-1] * 2)
        if replaces:
            items[0] = x[:n]
        else:
            items.append(x[:n])
        return paddle.concat(items)

    x = paddle.randn([3, 2])
    assert_same(collect, [(x, tensor(n)) for n in (0, 2)], backend="native")


def test_a_result_whose_size_only_its_kernel_knows_can_be_computed_with():
    def decode(emissions, transitions, lengths):
        scores, paths = paddle.text.viterbi_decode(emissions, transitions, lengths)
        return scores * 2, paths[0] + 1

    scores = paddle.randn([2, 5, 4]), paddle.randn([4, 4])
    assert_same(decode, [(*scores, tensor([n, 2])) for n in (3, 5)], backend="native")


def test_random_numbers_are_eagers():
    def walk(x, n):
        for _ in range(n):
            x = F.dropout(x, 0.3) + paddle.randn(x.shape)
            if paddle.rand([]) > 0.5:
                x = x[paddle.randperm(5)]
        return x

    assert_same(converted(walk), inputs([5, 3]))


def test_a_recurrent_layer_trains():
    class Recurrent(nn.Layer):
        def __init__(self):
            super().__init__()
            self.cell = nn.Linear(3, 3)

        def forward(self, x, n):
            for _ in range(n):
                x = paddle.tanh(self.cell(x)) if x.sum() > 0 else x * x.exp()
            return x

    assert_same(Recurrent(), inputs([5, 3]), grad=True, backend="native", rtol=1e-4, atol=1e-5)


def test_a_changed_weight_is_seen():
    layer, x = nn.Linear(4, 2), paddle.randn([3, 4])
    static = converted(lambda x: layer(x))
    with paddle.no_grad():
        static(x)
        layer.weight.set_value(paddle.randn([4, 2]))
        np.testing.assert_allclose(static(x), layer(x), atol=1e-5)
