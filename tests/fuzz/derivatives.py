"""Write random smooth programs, and take their first, second and third derivatives.

Eager mode lacks many higher derivatives, so it gives the first alone. The others are taken along a
fixed direction, and are checked against differences of that first one, in float64. A program says
how many it has (`ORDER`), and how many of those the converted function takes itself (`INSIDE`).

Every variable `r1` has the shape of the argument `x`. Some are returned, though later results are
made from them, and so have gradients of their own to compare.
"""

import itertools

import numpy as np
import paddle

import dy2st
from tests.fuzz.control_flow import indented
from tests.fuzz.operands import COUNTS

FEATURES = ("blocks", "lists", "writes", "dynamic", "inner-gradients", "intermediates")
HEADER = "import paddle\nimport paddle.nn.functional as F\n"
ROWS, WIDTH, STEP = (2, 3, 1, 4), 3, 2e-4
UNARY = """\
    {a}.tanh(); {a}.sin(); {a}.cos(); {a}.atan(); {a}.erf(); {a}.asinh(); {a}.abs(); -{a}
    F.sigmoid({a}); F.silu({a}); F.gelu({a}); F.softplus({a}); F.elu({a}); F.mish({a})
    F.relu({a}); F.leaky_relu({a}); F.softmax({a}); F.log_softmax({a}, 0)
    F.layer_norm({a} + b, 3, epsilon=1e-3); {a}.tanh().exp(); {a}.square().log1p()
    ({a} * {a} + 1).rsqrt(); ({a} ** 2 + 1).sqrt(); {a}.sin() ** 3; ({a}.cos() + 2) ** s
    1 / ({a}.square() + 2); {a}.clip(-0.7, 0.9); {a} * s; {a} + b; {a} @ w; F.linear({a}, w, b)
    paddle.matmul({a}, w, transpose_y=True); paddle.einsum('ij,kj->ik', {a}, w); {a}.flip(0)
    {a}.roll(1, 1); {a}.cumsum(0); {a}.tril(); {a}.sort(1); {a}.T.reshape({a}.shape)
    {a}[:, [2, 0, 2]]; {a}.tile([1, 2])[:, 1:4]; F.pad({a}, [0, 0, 1, 0])[:, :3]
    F.normalize({a} + 3); F.conv1d({a}[:, None], w[:1, None], padding=1)[:, 0]"""
BINARY = """\
    {a} + {b}; {a} - {b}; {a} * {b}.sin(); {a} / ({b}.square() + 1); {a} * {b}.mean()
    paddle.maximum({a}, {b} + 0.1); paddle.where({a} > 0.1, {a}, {b}); {a} * {b}[0].cos()
    {a} - {b}.sum(1, keepdim=True); {a} * {b}.logsumexp(0).tanh(); {a} + {b}.max(0)
    {a} + {b}[-1, 1]; {a} * ({b} + 3).norm(axis=1, keepdim=True).tanh()
    ({a} @ {b}.T).tanh() @ {a}; paddle.concat([{a}[:, :1], {b}[:, 1:]], 1)
    paddle.stack([{a}, {b}]).mean(0); paddle.concat([{a}, {b}])[::2]
    {a} * {b}.split(3, 1)[1].sin(); paddle.cross({a}, {b}.sin(), 1)"""
# Eager mode can differentiate the gradients of these.
INNER = ("{a}.sin() * {b}", "({a} @ w).tanh()", "{a}.tanh() * {a}")


def templates(text):
    return [one.strip() for line in text.splitlines() for one in line.split(";")]


class Author:
    def __init__(self, random, features):
        self.random, self.features, self.numbers = random, features, itertools.count(1)

    def expression(self, scope, choices=None):
        choices = choices or templates(self.random.choice([UNARY, UNARY, BINARY]))
        a, b = self.random.choices(scope, range(1, len(scope) + 1), k=2)
        return self.random.choice(choices).format(a=a, b=b)

    def block(self, scope, length, depth):
        """Statements that add their variables to `scope`."""
        kinds = {
            self.branch: 2 * ("blocks" in self.features and depth < 2),
            self.loop: 2 * ("blocks" in self.features and depth < 2),
            self.collect: "lists" in self.features and depth < 2,
            self.write: "writes" in self.features,
            self.descend: "inner-gradients" in self.features,
            lambda name, scope, depth: [f"{name} = {self.expression(scope)}"]: 12,
        }
        lines = []
        for kind in self.random.choices(list(kinds), list(kinds.values()), k=length):
            name = f"r{next(self.numbers)}"
            lines += kind(name, scope, depth)
            scope.append(name)
        return lines

    def body(self, scope, depth, last):
        scope = list(scope)
        lines = self.block(scope, self.random.randint(1, 2), depth + 1)
        return indented([*lines, last.format(scope[-1])])

    def test(self, scope):
        return self.random.choice(["n > 1", "n == 0", f"{self.random.choice(scope)}.sum() > 0.1"])

    def branch(self, name, scope, depth):
        arms = [self.body(scope, depth, f"{name} = {{}}") for _ in range(2)]
        return [f"if {self.test(scope)}:", *arms[0], "else:", *arms[1]]

    def loop(self, name, scope, depth):
        lines = [f"{name} = {scope[-1]} * 1", "for _ in range(n):"]
        lines += self.body([*scope, name], depth, f"{name} = {{}}.tanh()")
        if self.random.random() < 0.3:
            leave = [f"if {self.test([name])}:", *indented(["break"])]
            lines += indented(leave)
        return lines

    def collect(self, name, scope, depth):
        items = f"l{name[1:]}"
        body = self.body([*scope, f"{items}[-1]"], depth, f"{items}.append({{}}.sin())")
        joined = f"{name} = paddle.stack({items}).mean(0)"
        return [f"{items} = [{scope[-1]}]", "for _ in range(n):", *body, joined]

    def write(self, name, scope, depth):
        index = self.random.choice(["0", ":, 1", "-1, 1:", ":, ::2"])
        source = self.random.choice(scope)
        return [f"{name} = {scope[-1]} * 1", f"{name}[{index}] = {source}[{index}].sin()"]

    def descend(self, name, scope, depth):
        loss = self.random.choice(INNER).format(a=name, b=self.random.choice(scope))
        slope = f"paddle.grad(({loss}).sum(), {name}, create_graph=True)[0]"
        return [f"{name} = {scope[-1]} * 1", f"{name} = {name} - 0.3 * {slope}"]


def write_derivatives(random, grad=True, without=(), large=False):
    features = {one for one in FEATURES if one not in without and random.random() < 0.6}
    order = random.choice([1, 2, 2, 3, 3])
    scope = ["x"]
    lines = Author(random, features).block(scope, random.randint(2, 10 if large else 5), 0)
    results = [scope[-1], *random.sample(scope[1:-1], min(2, len(scope) - 2))]
    results = results if "intermediates" in features else results[:1]
    lines.append(f"return {{{', '.join(f'{name!r}: {name}' for name in results)}}}")
    settings = f"ORDER, INSIDE = {order}, {random.randint(0, order)}"
    main = ["def main(x, w, b, s, n):", *indented(lines)]
    return "\n".join([HEADER, settings, f"DYNAMIC = {'dynamic' in features}", *main]) + "\n"


def loss_of(results):
    return sum((value * (1 + at / 2)).sin().sum() for at, value in enumerate(results.values()))


def descend(loss, sources, directions, times, is_last=True):
    """The gradients of `loss`, those of their product with `directions`, and so on, as lists.

    The last product comes with them. A source that is not reached has zeros.
    """
    found = []
    for left in reversed(range(times)):
        goes_on = left > 0 or not is_last
        gradients = paddle.grad(loss, sources, None, True, goes_on, allow_unused=True)
        pairs = zip(gradients, sources)  # noqa: B905
        found.append([paddle.zeros_like(x) if dx is None else dx for dx, x in pairs])
        loss = sum((dx * v).sum() for dx, v in zip(found[-1], directions))  # noqa: B905
    return found, loss


class Derivatives:
    """Calls a program of this module."""

    def __init__(self, module):
        self.main, self.is_dynamic = module["main"], module["DYNAMIC"]
        self.order, self.inside = module["ORDER"], module["INSIDE"]

    def dims(self):
        return {name: {0: dy2st.Dim("rows")} for name in "xv"} if self.is_dynamic else None

    def subject(self):
        main, inside, is_last = self.main, self.inside, self.inside == self.order

        def differentiated(x, w, b, s, n, v, others):
            results = main(x, w, b, s, n)
            return results, *descend(loss_of(results), [x, w, b, s], [v, *others], inside, is_last)

        return differentiated

    def call(self, function, number):
        """The values and the gradients of one call. `function` is `main`, or the converted one."""
        random = np.random.default_rng(number)
        shapes = [(ROWS[number] if self.is_dynamic else 2, WIDTH), (WIDTH, WIDTH), (WIDTH,), ()]
        point, way = ([random.normal(size=shape) * 0.7 for shape in shapes] for _ in range(2))
        n = paddle.to_tensor(COUNTS[number])
        if function is self.main:
            results, own, orders = self.by_differences(point, way, n)
        else:
            sources, directions = leaves_of(point), [*map(paddle.to_tensor, way)]
            results, orders, loss = function(*sources, n, directions[0], directions[1:])
            own = self.of_results(results)
            orders += descend(loss, sources, directions, self.order - self.inside)[0]
        gradients = {
            f"derivative {order} for {name}": np.array(dx)
            for order, found in enumerate(orders, 1)
            for name, dx in zip("xwbs", found, strict=True)
        }
        return {name: value.numpy() for name, value in results.items()}, gradients | own

    def of_results(self, results):
        """The gradients of a loss for the results themselves, some of which feed others."""
        if self.inside or len(results) == 1:
            return {}
        distinct = {id(value): name for name, value in results.items()}.values()
        values = [results[name] for name in distinct]
        found = paddle.grad(loss_of(results), values, retain_graph=True)
        return {
            f"gradient for {name}": dx.numpy() for name, dx in zip(distinct, found, strict=True)
        }

    def by_differences(self, point, way, n):
        def first(step):
            sources = leaves_of(x + step * v for x, v in zip(point, way, strict=True))
            found = paddle.grad(loss_of(self.main(*sources, n)), sources, allow_unused=True)
            pairs = zip(found, point, strict=True)
            return np.concatenate(
                [np.ravel(x * 0 if dx is None else dx.numpy()) for dx, x in pairs]
            )

        def orders(step):
            ahead, behind = first(step), first(-step)
            found = [here, (ahead - behind) / (2 * step), (ahead - 2 * here + behind) / step**2]
            return np.array(found[: self.order])

        here = first(0)
        fine, coarse = orders(STEP), orders(2 * STEP)
        if (abs(fine - coarse).max(1) > 2e-5 * (1 + abs(fine).max(1))).any():
            raise ArithmeticError("it is not smooth enough")
        ends = np.cumsum([np.size(x) for x in point])[:-1]
        split = [
            [part.reshape(np.shape(x)) for part, x in zip(np.split(row, ends), point, strict=True)]
            for row in fine
        ]
        results = self.main(*leaves_of(point), n)
        return results, self.of_results(results), split


def leaves_of(arrays):
    return [paddle.to_tensor(np.array(array), stop_gradient=False) for array in arrays]
