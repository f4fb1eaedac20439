"""Write random programs that are well typed and always end.

Each name keeps one type, and is bound before the random part starts. Each program uses a random
subset of the features, because a fault that needs two of them hides when all are mixed in.
"""

import re
import textwrap

# A rule is `weight, template, feature needed`. `<kind>` is a hole, and `<kind!>` is a hole that is
# filled like the last one of its kind. The first rule of a kind has the fewest holes.
EXPRESSIONS = {
    "v": [(3, "a"), (3, "b"), (2, "c"), (2, "x"), (1, "y")],
    "s": [(1, "s"), (1, "t")],
    "i": [(1, "i"), (1, "j")],
    "float": [(1, text) for text in ("0.5", "-0.75", "1.25", "0.37", "-0.11", "2.0")],
    "digit": [(1, text) for text in ("1", "0", "2", "3")],
    "place": [(1, text) for text in ("0", "1", "2", "-1")],
    "order": [(1, text) for text in ("<", ">", "<=", ">=")],
    "compare": [(2, "<order>"), (1, "=="), (1, "!=")],
    "index": [(3, "<place>"), (2, "<int> % 3"), (1, "n % 3"), (1, "<int> % 3 - 3")],
    "matrix": [(1, "m"), (1, "p")],
    "vec": [
        (6, "<v>"),
        (4, "(<vec> * <float>)"),
        (3, "(<vec> + <vec>)"),
        (2, "(<vec> - <scalar>)"),
        (2, "(paddle.tanh(<vec>) * <v>)"),
        (2, "(<vec> + <int>)"),
        (1, "(<vec> * rate)"),
        (1, "paddle.sin(<vec>)"),
        (1, "paddle.ones([3])"),
        (1, "paddle.to_tensor([<float>, 1.0, <float>])"),
        (1, "(<matrix>[<index>] * <float>)"),
        (1, "paddle.tanh(<matrix> @ <v>)"),
        (2, "(<vec> if <test> else <vec>)", "logic"),
        (2, "<matrix>[<index>]", "views"),
        (1, "<matrix>[:, <index>]", "views"),
        (1, "<matrix>.T[<index>]", "views"),
        (1, "<matrix>.reshape([-1])[1::3]", "views"),
        (1, "<matrix>.flatten()[2:5]", "views"),
        (1, "<matrix>.diagonal()", "views"),
        (1, "<matrix>.unbind(1)[<place>]", "views"),
        (1, "<v>.detach()", "views"),
        (1, "(<v> * 1).detach()"),
        (2, "(items[-1] if items else <v>)", "lists"),
        (1, "(items[<int> % len(items)] * 1 if len(items) > 0 else <v>)", "lists"),
        (1, "paddle.stack(items + [<v>]).mean(axis=0)", "lists"),
        (2, "pair[0]", "containers"),
        (2, "table['v']", "containers"),
        (2, "box.total", "state"),
        (4, "helper(<vec>, <int>)", "calls"),
        (2, "history.mean(axis=0)", "shapes"),
        (1, "(history[-1] * 1)", "shapes"),
        (3, "(<v> if best is None else best)", "optional"),
        (1, "extras.get('u', <v>)", "optional"),
        (1, "sum(items, <v> * 1)", "lists"),
        (1, "(lambda u: u * <float> if <test> else -u)(<vec>)", "closures"),
        (1, "(a, b * 1, x)[<int> % 3]", "containers"),
    ],
    "scalar": [
        (3, "<s>"),
        (3, "<v>.sum()"),
        (2, "<vec>.mean()"),
        (2, "(<v>[<index>] * <float>)"),
        (1, "(<scalar> + <scalar>)"),
        (1, "(<scalar> * <float>)"),
        (1, "max(<scalar>, <scalar>)", "logic"),
        (1, "(<scalar> if <test> else <scalar>)", "logic"),
        (1, "<v>[<index>]", "views"),
    ],
    "int": [
        (4, "<i>"),
        (3, "<digit>"),
        (2, "(<int> + <int>)"),
        (1, "(<int> - <digit>)"),
        (1, "(<int> * <int> % 5)"),
        (1, "(<int> // 2)"),
        (1, "int(n)"),
        (1, "min(<int>, <int>)", "logic"),
        (1, "abs(<int>)", "logic"),
        (1, "(<int> if <test> else <int>)", "logic"),
        (1, "(<int> or <int>)", "logic"),
        (1, "(<int> and <int>)", "logic"),
        (2, "len(items)", "lists"),
        (1, "pair[1]", "containers"),
        (1, "table['k']", "containers"),
        (1, "box.count", "state"),
        (1, "seq.shape[0]", "shapes"),
        (1, "len(history)", "shapes"),
    ],
    "test": [
        (6, "<scalar> <order> <float>"),
        (3, "<int> <compare> <int>"),
        (2, "n <compare> <int>"),
        (1, "<v>[<place>] <order> <scalar>"),
        (1, "(<v> > <float>).any()"),
        (1, "on"),
        (2, "ok"),
        (1, "<i> % 2"),
        (2, "(<test> and <test>)", "logic"),
        (2, "(<test> or <test>)", "logic"),
        (2, "(not <test>)", "logic"),
        (1, "-1.3 < <scalar> < <float>", "logic"),
        (1, "<int> <order> n <compare> <int>", "logic"),
        (1, "<int> in (0, 2)", "logic"),
        (1, "items", "lists"),
        (2, "best is None", "optional"),
        (1, "'u' in extras", "optional"),
        (1, "rate <order> <float>"),
        (1, "any(u.sum() > <float> for u in (a, b))", "logic"),
        (1, "all([<test>, <test>])", "logic"),
    ],
    "iteration": [
        (3, "<i> in range(n)"),
        (3, "<i> in range(<digit>)"),
        (1, "_ in range(<int> % 3)"),
        (1, "<i> in range(n, 0, -2)"),
        (1, "<i> in range(<digit>, n + 1)"),
        (1, "<v> in <matrix> * 1"),
        (1, "<s> in <v> * 1"),
        (1, "<v> in (<vec>, <vec>)"),
        (2, "<v> in <matrix>", "views"),
        (1, "<v> in items[:2]", "lists"),
        (2, "<v> in seq * 1", "shapes"),
        (1, "<i>, <v> in enumerate(seq * 1)", "shapes"),
        (1, "<v>, <s> in zip(seq * 1, <v> * 1)", "shapes"),
        (1, "<i> in reversed(range(len(seq)))", "shapes"),
    ],
    "simple": [
        (6, "<v> = <vec>"),
        (3, "<v> += <vec>"),
        (2, "<s> = <scalar>"),
        (3, "<i> += <digit>"),
        (2, "<i> = <int> % 7"),
        (1, "ok = bool(<test>)"),
        (1, "rate = rate * 0.5 + <int> / 4"),
        (1, "<v>, <v> = <v>, <vec>"),
        (1, "a, b, c = b, c, a"),
        (1, "<matrix> = <matrix> * 0.5 + <v>"),
        (4, "<v>[<index>] = <scalar>", "writes"),
        (2, "<v>[<index>] += <float>", "writes"),
        (2, "<matrix>[<index>] = <vec> * 1", "writes"),
        (1, "<matrix>[<index>, <index>] = <float>", "writes"),
        (1, "<matrix>[<index>][<index>] = <scalar>", "writes"),
        (1, "<v>[1:] = <float>", "writes"),
        (1, "<v>[<v!> > <float>] = 0.25", "writes"),
        (2, "<v>.add_(<vec> * 1)", "writes"),
        (1, "<v>.scale_(<float>)", "writes"),
        (1, "with paddle.no_grad():\n    <v>[<index>] = <float>", "writes"),
        (2, "<v> = <v>", "writes"),
        (1, "<matrix> = <matrix>.T", "views"),
        (5, "items.append(<vec>)", "lists"),
        (1, "items.extend([<vec>, <vec>])", "lists"),
        (2, "if items:\n    <v> = items.pop()", "lists"),
        (1, "if len(items) > 1:\n    items[1] = <vec>", "lists"),
        (1, "items = [item * <float> for item in items]", "lists"),
        (1, "pair = (<vec>, <int> % 7)", "containers"),
        (1, "<v>, <i> = pair", "containers"),
        (1, "table['v'] = <vec>", "containers"),
        (1, "table['k'] += 1", "containers"),
        (2, "box.total = <vec> * 0.5", "state"),
        (2, "box.count += 1", "state"),
        (2, "history = paddle.concat([history, <vec>.unsqueeze(0)])", "shapes"),
        (1, "history = history[-2:] * <float>", "shapes"),
        (1, "print('at', <int>)", "effects"),
        (1, "assert <test> or <test>, 'asserted'", "effects"),
        (2, "nudge()", "closures"),
        (4, "best = <vec>", "optional"),
        (1, "best = None", "optional"),
        (2, "if best is None or <v>.sum() > best.sum():\n    best = <v!>", "optional"),
        (2, "extras['u'] = <vec>", "optional"),
        (1, "items = items[1:]", "lists"),
        (1, "items = []", "lists"),
        (1, "box.total[<index>] = <float>", "state", "writes"),
        (1, "if (w := <scalar>) > 0.37:\n    <s> = w * 0.5", "logic"),
        (1, "match <i> % 3:\n case 0:\n  <v> = <vec>\n case 1:\n  j += 1", "logic"),
    ],
    "raise": [(1, "raise ValueError('raised')"), (1, 'raise ValueError(f"raised {<int>}")')],
}
FEATURES = (
    *("logic", "jumps", "returns", "writes", "views", "lists", "containers", "state"),
    *("calls", "closures", "shapes", "effects", "handlers", "optional"),
)
LOCALS = {
    "a": "x * 2",
    "b": "y - 0.5",
    "c": "paddle.zeros([3])",
    "s": "x.sum()",
    "t": "y.mean()",
    "p": "m * 0.5",
    "i": "0",
    "j": "1",
    "ok": "False",
    "rate": "0.5",
    "items": "[]",
    "pair": "(y * 3, 2)",
    "table": "{'v': x + y, 'k': 0}",
    "best": "None",
    "extras": "{}",
    "history": "m[:1] * 1",
}
ARGUMENTS = "x, y, m, seq, n, on"
HOLE = re.compile(r"<([a-z]+)(!?)>")


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ").splitlines()


class Author:
    def __init__(self, random, features):
        self.random, self.features = random, features
        self.loops = 0

    def number(self, low, high):
        return self.random.randint(low, high)

    def pick(self, rules):
        allowed = [rule for rule in rules if self.features.issuperset(rule[2:])]
        return self.random.choice([rule[1] for rule in allowed for _ in range(rule[0])])

    def fill(self, template, depth=2):
        last = {}

        def expand(hole):
            kind, repeated = hole.groups()
            if not repeated:
                rules = EXPRESSIONS[kind]
                if depth < 0 and kind in ("vec", "scalar", "int", "test"):
                    rules = rules[:2] if kind in ("scalar", "int") else rules[:1]
                last[kind] = self.fill(self.pick(rules), depth - 1)
            return last[kind]

        return HOLE.sub(expand, template)

    def block(self, depth, exits, least=1, most=3):
        """Statements, perhaps ended by one of the `exits` that are legal here."""
        count = self.number(least, most)
        return [line for _ in range(count) for line in self.statement(depth, exits)]

    def suite(self, header, depth, exits, leaving=False):
        lines = self.block(depth - 1, exits, least=0 if leaving else 1, most=2)
        if leaving:
            lines.append(self.fill(self.pick(exits), 1))
        return [self.fill(header, 1), *indented(lines)]

    def statement(self, depth, exits):
        kinds = [(6, self.simple)]
        if depth > 0:
            kinds += [(3, self.branch), (2, self.for_loop), (1, self.while_loop)]
            kinds += [(1, self.handler, "handlers")]
        if any(self.features.issuperset(rule[2:]) for rule in exits):
            kinds.append((2, self.guard))
        return self.pick(kinds)(depth, exits)

    def simple(self, depth, exits):
        return self.fill("<simple>").splitlines()

    def guard(self, depth, exits):
        return self.suite("if <test>:", min(depth, 1), exits, leaving=True)

    def branch(self, depth, exits):
        headers = ["if <test>:", *["elif <test>:"] * (self.number(0, 4) // 3)]
        headers += ["else:"] * self.number(0, 1)
        can_leave = any(self.features.issuperset(rule[2:]) for rule in exits)
        lines = []
        for header in headers:
            lines += self.suite(header, depth, exits, can_leave and self.number(0, 4) == 4)
        return lines

    def loop(self, header, prologue, depth, exits):
        jumps = [(3, "break", "jumps"), (2, "continue", "jumps")]
        body = self.block(depth - 1, jumps + [rule for rule in exits if rule not in jumps])
        lines = [self.fill(header, 1), *indented(prologue + body)]
        if "jumps" in self.features and self.number(0, 3) == 3:
            lines += self.suite("else:", depth, exits)
        return lines

    def for_loop(self, depth, exits):
        return self.loop("for <iteration>:", [], depth, exits)

    def while_loop(self, depth, exits):
        self.loops += 1
        fuel = f"fuel{self.loops}"
        test = self.pick(
            [
                (1, f"{fuel} < n"),
                (2, f"{fuel} < 3 and <test>"),
                (1, f"<test> and {fuel} < 2"),
                (1, "True", "jumps"),
            ]
        )
        prologue = [f"{fuel} += 1"]
        if test == "True":
            prologue += [f"if {fuel} > {self.pick([(1, 'n'), (1, '2')])}:", "    break"]
        return [f"{fuel} = 0", *self.loop(f"while {test}:", prologue, depth, exits)]

    def handler(self, depth, exits):
        closing = self.pick([(1, "finally:"), (1, "except ValueError:")])
        return self.suite("try:", depth, exits) + self.suite(closing, 1, [])

    def function(self, header, depth, result, start=()):
        exits = [(2, f"return {result}", "returns"), (1, "<raise>", "effects")]
        body = self.block(depth, exits, least=2, most=4)
        if any("nudge()" in line for line in body):
            body = self.closure() + body
        ending = self.fill(f"return {result}", 0)
        used = set(re.findall(r"\w+", "\n".join([*body, ending])))
        bindings = [f"{name} = {value}" for name, value in LOCALS.items() if name in used]
        return [header, *indented([*start, *bindings, *body, ending]), "", ""]

    def closure(self):
        body = Author(self.random, self.features - {"closures"}).block(1, [], most=2)
        names = {*LOCALS, "x", "y", "m"} & set(re.findall(r"\w+", "\n".join(body)))
        shared = [f"nonlocal {', '.join(sorted(names))}"] if names else []
        return ["def nudge():", *indented(shared + body)]


def write_program(random, grad=False, without=(), large=False):
    """The source of a module with `main`, and options for the oracle."""
    features = {name for name in FEATURES if random.randint(0, 4) > 2}
    features |= {"writes"} if "views" in features else set()
    features |= {name for name in ("logic", "jumps") if random.choice([False, True])}
    features -= set(without)
    results = ["<vec>", "<v> + <v> * <s>", "<i>"]
    shown = {
        "writes": "a, b, c, p",
        "lists": "paddle.stack([x] + items)",
        "containers": "pair, table",
        "shapes": "history",
        "optional": "best, extras.get('u', x)",
    }
    results += [text for feature, text in shown.items() if feature in features]
    depth = random.choice([2, 3] if large else [1, 2])  # Each level costs several times as much.
    lines = Author(random, features).function(f"def main({ARGUMENTS}):", depth, ", ".join(results))
    if any("helper(" in line for line in lines):
        author = Author(random, features - {"calls", "closures"})
        start = ["y, m, seq = x * 0.5 - 1, paddle.eye(3) + x, paddle.stack([x, -x])"]
        start += ["n, on = (x > 0).sum(), k > 1"]
        lines = author.function("def helper(x, k):", depth - 1, "<vec>", start) + lines
    header = [
        "import types",
        "import paddle",
        f"GRAD = {grad}",
        f"ON = {random.choice([False, True])}",
        f"DYNAMIC = {'shapes' in features}",
        "box = types.SimpleNamespace(total=paddle.ones([3]), count=0)",
    ]
    return "\n".join([*header, "", "", *lines]).rstrip() + "\n"
