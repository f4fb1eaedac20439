"""Random functions of one integer, dense in control flow, that log all they compute."""

import random

PRELUDE = """
import contextlib

log = []

def note(value):
    log.append(value)
    return value

def risky(value):
    if note(value) % 4 == 0:
        raise KeyError(value)
    return value

def fuel():
    log.append("iteration")
    if len(log) > 300:
        raise TimeoutError
    return len(log)

@contextlib.contextmanager
def fragile(value):
    yield value
    risky(value)
"""
NAMES = "abcd"


def program(seed):
    writer = Writer(random.Random(seed))
    start = [f"{name} = n + {k}" for k, name in enumerate(NAMES) if writer.chance(0.85)]
    lines = [*start, *writer.block(3, False, 5), f"return {writer.value()}"]
    return "\n".join([PRELUDE, "def f(n):", *indent([*lines, "a = b = c = d = later = 0"]), ""])


def indent(lines):
    return ["    " + line for line in lines]


class Writer:
    def __init__(self, generator):
        self.pick, self.random = generator.choice, generator
        self.yields = self.chance(0.1)

    def chance(self, p):
        return self.random.random() < p

    def value(self, depth=1, binds=True):
        x, k = self.pick(NAMES), self.random.randrange(5)
        if depth == 0 or self.chance(0.6):
            return self.pick([x, x, f"{k}", f"(n + {k})", f"({x} + {k})"])
        a, b = self.value(depth - 1, binds), self.value(depth - 1, binds)
        return self.pick(
            [
                f"note({a})",
                f"risky({a})",
                f"({a} + {b})",
                f"({a} and {b})",
                f"({a} or {b})",
                f"({a} if {self.test(0)} else {b})",
                f"({x} := {a})" if binds else a,
                f"sum([{self.value(0)} + {x} for {x} in range(3) if {self.test(0)}])",
                f"sum(({x} := {a}) + k for k in range({k}))" if binds else b,
            ]
        )

    def test(self, depth=1):
        a, k = self.value(depth), self.pick([2, 2, 3])
        if depth == 0 or self.chance(0.6):
            return f"{a} % {k} == {self.random.randrange(k)}"
        p, q = self.test(0), self.test(0)
        return self.pick([f"{p} and {a}", f"{p} or {q}", f"not {p}", f"1 < {a} < {self.value()}"])

    def block(self, depth, in_loop, most=3):
        count = self.random.randint(1, most)
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]

    def suite(self, heading, depth, in_loop, p=1.0):
        return [heading, *indent(self.block(depth - 1, in_loop))] if self.chance(p) else []

    def statement(self, depth, in_loop):
        if depth and self.chance(0.55):
            kinds = [self.branch] * 3 + [self.loop] * 2 + [self.attempt, self.context, self.other]
            return self.pick(kinds)(depth, in_loop)
        x = self.pick(NAMES)
        if self.chance(0.3):
            jump = self.pick([f"return {self.value()}", *["break", "continue"] * 2 * in_loop])
            return [jump] if self.chance(0.4) else [f"if {self.test()}:", "    " + jump]
        if self.chance(0.08):
            return [self.pick([f"del {x}", "raise KeyError(n)", f"assert {self.test()}, {x}"])]
        if self.yields and self.chance(0.2):
            return [f"{x} = (yield {self.value()}) or 1"]
        return [self.pick([f"{x} = {{}}"] * 3 + [f"{x} += {{}}", "note({})"]).format(self.value())]

    def branch(self, depth, in_loop):
        lines = self.suite(f"if {self.test()}:", depth, in_loop)
        for _ in range(self.pick([0, 0, 0, 1, 2])):
            lines += self.suite(f"elif {self.test()}:", depth, in_loop)
        return lines + self.suite("else:", depth, in_loop, 0.5)

    def loop(self, depth, in_loop):
        x, y = self.pick(NAMES + "i"), self.pick(NAMES)
        heading = self.pick(
            [
                f"for {x} in range({self.value()} % 4):",
                f"for {x}, {y} in enumerate(range(n % 3)):",
                f"while fuel() % 5 and {self.test()}:",
                f"while ({x} := fuel()) % 3:",
                "while True:",
            ]
        )
        body = indent(["if len(log) > 300: raise TimeoutError", "fuel()"])
        body += indent(self.block(depth - 1, True))
        return [heading, *body, *self.suite("else:", depth, in_loop, 0.3)]

    def attempt(self, depth, in_loop):
        lines = self.suite("try:", depth, in_loop)
        if self.chance(0.3):
            return lines + self.suite("finally:", depth, in_loop)
        caught = self.pick(["KeyError", "(KeyError, NameError) as error"])
        lines += self.suite(f"except {caught}:", depth, in_loop)
        lines += self.suite("else:", depth, in_loop, 0.3)
        return lines + self.suite("finally:", depth, in_loop, 0.3)

    def context(self, depth, in_loop):
        quiet, loud = (
            "contextlib.suppress(KeyError)",
            f"fragile({self.value()}) as {self.pick(NAMES)}",
        )
        return self.suite(f"with {self.pick([quiet, loud, f'{quiet}, {loud}'])}:", depth, in_loop)

    def other(self, depth, in_loop):
        x, y = self.pick(NAMES), self.pick(NAMES)
        if self.chance(0.5):
            closure = ["def later():", f"    nonlocal {x}", f"    {x} += {y}", f"    return {x}"]
            return self.pick([closure, [f"later = lambda: {x}"], ["note(later())"]])
        subject, patterns = self.pick(
            [
                (f"{self.value()} % 4", ["0", f"1 | 2 if {self.test()}", f"{x} if {x} > 2", y]),
                (f"n % 2, {self.value()}", [f"0, {x} if {self.test()}", f"(1, 2 | 3 as {y})"]),
            ]
        )
        cases = [line for p in patterns for line in self.suite(f"case {p}:", depth, in_loop)]
        return [f"match {subject}:", *indent(cases)]
