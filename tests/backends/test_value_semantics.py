"""Random graphs that share, swap and overwrite values, run beside the same steps in eager mode."""

import os
import random

import numpy as np
import paddle
import pytest

from dy2st.backends.paddle import compile_graph
from dy2st.backends.paddle.executor import Executable
from dy2st.backends.paddle.writer import write
from dy2st.bridge.recorder import recording
from dy2st.ir import Block, Graph, Input, ListType, TensorType, Var

VECTOR, INDEX = TensorType("float32", (3,)), TensorType("int64", ())


class Eager:
    def op(self, function, *args):
        return function(*args)

    def overwrite(self, x, y):
        return x + y

    def new(self, x):
        return [x]

    def append(self, items, x):
        return [*items, x]

    def replace_first(self, items, x):
        return [x, *items[1:]]

    def pop(self, items):
        return items[:-1]

    def first(self, items):
        return items[0]

    def stack(self, items):
        return paddle.stack(items)

    def cond(self, test, one, other):
        return one() if test else other()

    def loop(self, count, body, values):
        for i in range(int(count)):
            values = body(paddle.to_tensor(i), values)
        return values


class Staged:
    def __init__(self, recorder):
        self.r = recorder
        self.zero = recorder.var(recorder.constant(np.int64(0)))

    def op(self, function, *args):
        return self.r.var(function(*map(self.r.value, args)))

    def overwrite(self, x, y):
        self.op(paddle._C_ops.add_, x, y)
        self.r.block.ops.pop()  # The `write`: without it, this is a pure op that reuses `x`.
        return self.r.block.ops[-1].results[0]

    def new(self, x):
        return self.r.add("list.new", [(x,)], [ListType(VECTOR)])[0]

    def append(self, items, x):
        return self.r.add("list.append", [items, x], [items.type])[0]

    def replace_first(self, items, x):
        return self.r.add("list.set", [items, self.zero, x], [items.type])[0]

    def pop(self, items):
        return self.r.add("list.pop", [items], [items.type])[0]

    def first(self, items):
        return self.r.add("list.get", [items, self.zero], [VECTOR])[0]

    def stack(self, items):
        return self.r.add("list.stack", [items], [TensorType("float32", (None, 3))], axis=0)[0]

    def cond(self, test, *branches):
        blocks = [Block(), Block()]
        for block, branch in zip(blocks, branches, strict=True):
            with self.r.inside(block):
                block.results = branch()
        return self.r.add("if", [test], [var.type for var in block.results], blocks)

    def loop(self, count, body, values):
        types = [INDEX, *(var.type for var in values)]
        block = Block([Var(kind) for kind in types])
        with self.r.inside(block):
            results = body(block.args[0], block.args[1:])
            following = self.op(lambda i: i + 1, block.args[0])
            block.results = [self.op(paddle.less_than, following, count), following, *results]
        test = self.op(paddle.less_than, self.zero, count)
        return self.r.add("while", [test, self.zero, *values], types, [block])[1:]


STEPS = [
    lambda x, y: x * 0.5 - y,
    lambda x, y: paddle.sin(x + y) * y,
    lambda x, y: paddle.tanh(x.reshape([1, 3]) * 2).squeeze(0),
    lambda x, y: paddle.assign(x),
    lambda x, y: x.detach(),
    lambda x, y: paddle.einsum("i->i", x),
    lambda x, y: paddle.ones([3]) * 2,
    lambda x, y: x - y.sum(),
]


def run_block(m, seed, depth, tensors, lists, counts):
    """Some random steps. Gives three tensors and two lists, which need not be new or distinct."""
    rng = random.Random(seed)
    tensors, lists = list(tensors), list(lists)

    def pick(values):
        return rng.choice(values[-3:] if rng.random() < 0.7 else values)

    for _ in range(rng.randrange(6 if depth else 9)):
        kind, inner = rng.randrange(11 if depth < 3 else 8), rng.random()
        x, y, items, count = pick(tensors), pick(tensors), pick(lists), pick(counts)
        if kind < 2:
            tensors.append(m.op(rng.choice(STEPS), x, y))
        elif kind < 4:
            tensors.append(m.overwrite(x, y))
        elif kind == 4:
            lists.append(m.append(items, x))
        elif kind == 5:
            lists.append(m.replace_first(items, x))
        elif kind == 6:
            lists.append(m.new(x) if inner < 0.5 else m.pop(m.append(items, x)))
        elif kind == 7:
            tensors.append(m.first(items))
        else:
            made = run_control_flow(m, rng, depth + 1, tensors, lists, counts, count)
            tensors += made[:3]
            lists += made[3:]
    if rng.random() < 0.5:
        return [*tensors[-3:], *lists[-2:]]
    return [pick(tensors), pick(tensors), pick(tensors), pick(lists), pick(lists)]


def run_control_flow(m, rng, depth, tensors, lists, counts, count):
    seed = rng.random()

    def branch(seed):
        return lambda: run_block(m, seed, depth, tensors, lists, counts)

    def body(i, values):
        return run_block(m, seed, depth, tensors + values[:3], lists + values[3:], [*counts, i])

    if rng.random() < 0.5:
        return m.cond(m.op(lambda n: n % 2 == 0, count), branch(seed), branch(seed + 1))
    initial = [*rng.choices(tensors[-4:], k=3), *rng.choices(lists[-3:], k=2)]
    return m.loop(count, body, initial)


def program(m, seed, x, y, n, k):
    results = run_block(m, seed, 0, [x, y, x], [m.new(x), m.new(y)], [n, k])
    return [*results[:3], *map(m.stack, results[3:])]


@pytest.mark.parametrize("build", [compile_graph, lambda graph: Executable(write(graph))])
@pytest.mark.parametrize("seed", range(int(os.environ.get("DY2ST_GRAPHS", "40"))))
def test_no_value_is_disturbed(seed, build):
    body = Block([Var(VECTOR), Var(VECTOR), Var(INDEX), Var(INDEX)])
    with recording(body) as recorder:
        body.results = program(Staged(recorder), seed, *body.args)
    executable = build(Graph(body, [Input(name) for name in "xynk"]))

    calls = []
    for n, k in [(3, 2), (0, 1), (2, 3), (1, 0)]:
        arrays = [*np.random.RandomState(n).randn(2, 3).astype("float32"), n, k]
        inputs = [paddle.to_tensor(array) for array in arrays]
        expected = [*arrays, *(t.numpy() for t in program(Eager(), seed, *inputs))]
        calls.append(([*inputs, *executable(inputs)], expected))

    tensors = [tensor for got, _ in calls for tensor in got]
    assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors)
    for got, expected in calls:
        for tensor, array in zip(got, expected, strict=True):
            np.testing.assert_array_equal(tensor.numpy(), array)
