"""Write random chains of tensor ops, inside branches and loops, over random shapes and dtypes.

Each statement is run in eager mode as it is written, on the arguments of every call, and is kept
only if it works. So the author needs no shape rules of its own.

A backend may reorder sums and fuse multiply-adds. The name of a variable says whether that shows:

- `t1` is *exact*: it holds small multiples of a half, which no order of arithmetic rounds. It may
  feed comparisons, indices and sorts, and must match eager to the bit.
- `r2` is *rounded*. It feeds only continuous ops, and is compared within a tolerance.
- `l3` is a list of exact tensors, and `i4` a loop's counter.
"""

import contextlib
import itertools
import math
import re

import numpy as np
import paddle

from tests.fuzz import chain_ops as ops
from tests.fuzz.control_flow import indented
from tests.fuzz.eager_bugs import stopping_at_eager_bugs
from tests.fuzz.holes import Holes, MisfitError, require
from tests.fuzz.operands import COUNTS, LAYOUTS, Operand

FEATURES = (*ops.EXPRESSIONS, "writes", "blocks", "lists", "dynamic", "empty", "special", "faults")
SMALL_SIZES = (1, 2, 2, 3, 3, 4, 5, 7)
VECTOR_SIZES = (8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 129)
MOST_ELEMENTS, MOST_AXES, LARGEST = 2**14, 5, 128
HEADER = """\
import paddle
import paddle.nn.functional as F
from tests.fuzz.operands import Operand
"""
DTYPES = {getattr(paddle, name): name for name in ops.ANY}
VARIABLE = re.compile(r"\b[trl]\d+\b")


class RangeError(MisfitError):
    """A value is too large or too fine for the arithmetic on it to be exact."""


class ReplayError(Exception):
    """Eager did something else when it ran the same statements again."""


class Variables(dict):
    """The local variables of one call, checked as they are assigned."""

    def __init__(self, n, may_be_empty):
        super().__init__(n=paddle.to_tensor(n))
        self.may_be_empty = may_be_empty

    def __setitem__(self, name, value):
        if name[0] in "tr":
            require(self.may_be_empty or all(value.shape))
            check(name, value)
        super().__setitem__(name, value)


def check(name, tensor):
    require(math.prod(tensor.shape) <= MOST_ELEMENTS and tensor.ndim <= MOST_AXES)
    require(DTYPES.get(tensor.dtype) in (ops.FLOAT if name[0] == "r" else ops.ANY))
    values = tensor.numpy()
    finite = values[np.isfinite(values)]
    if name[0] == "r":
        require(finite.size == values.size and (abs(finite) <= LARGEST).all())
    elif (abs(finite) > LARGEST).any() or (finite * 2 != np.rint(finite * 2)).any():
        raise RangeError


class Author:
    def __init__(self, random, features, grad, length):
        self.random, self.features, self.grad = random, features, grad
        self.dynamic, self.empty = "dynamic" in features, "empty" in features
        self.room = length  # how many more statements may be begun, in blocks or out of them
        self.numbers = itertools.count(1)
        self.globals = {"paddle": paddle, "F": paddle.nn.functional}
        self.operands = {}
        self.path = []  # the statements that lead here, with the enclosing blocks taken as entered
        self.scope, self.lists, self.counters = [], {}, []
        self.unread = set()
        self.calls = [Variables(n, self.empty) for n in COUNTS]
        self.dimensions = [self.new_dimension() for _ in range(4)]

    # What the holes ask

    def shapes(self, expression):
        if expression in self.calls[0]:
            return [variables[expression].shape for variables in self.calls]
        try:
            return [eval(expression, self.globals, variables).shape for variables in self.calls]
        except Exception as error:
            raise MisfitError from error

    def dtype(self, name):
        return DTYPES[self.calls[0][name].dtype]

    def is_exact(self, name):
        return name[0] == "t"

    def is_finite(self, name):
        return all(np.isfinite(variables[name].numpy()).all() for variables in self.calls)

    def recent(self, names):
        """One of the names, most often one that nothing has read, so that chains grow long."""
        require(names)
        weights = [(1 + at) * (1 + 4 * (name in self.unread)) for at, name in enumerate(names)]
        return self.random.choices(names, weights)[0]

    def new_dimension(self):
        sizes = self.random.choice([SMALL_SIZES, SMALL_SIZES + VECTOR_SIZES, VECTOR_SIZES])
        if self.dynamic and self.random.random() < 0.6:
            edges = [1, 0 if self.empty else self.random.choice([1, 2])]
            return self.random.sample([*self.random.sample(sizes, 2), *edges], len(COUNTS))
        is_zero = self.empty and self.random.random() < 0.1
        return [0 if is_zero else self.random.choice(sizes)] * len(COUNTS)

    def dimension(self):
        """A size for each call. A program has few, so that its tensors often fit each other."""
        return self.random.choice(self.dimensions)

    def argument(self, dtype, shapes, below=None):
        require(max(map(math.prod, shapes)) <= MOST_ELEMENTS)
        require(self.empty or all(map(all, shapes)))
        varying = [len(set(sizes)) > 1 for sizes in zip(*shapes, strict=True)]
        hidden = [varies or self.random.random() < 0.15 * self.dynamic for varies in varying]
        name = f"t{next(self.numbers)}"
        self.operands[name] = Operand(
            dtype,
            [list(shape) for shape in shapes],
            self.random.choice(LAYOUTS) if self.random.random() < 0.4 else "dense",
            below,
            "special" in self.features and dtype in ops.FLOAT and self.random.random() < 0.5,
            tuple(axis for axis, unknown in enumerate(hidden) if unknown),
        )
        self.bind([name])
        return name

    # Running what has been written

    def bind(self, arguments):
        for (call, variables), name in itertools.product(enumerate(self.calls), arguments):
            variables.update({name: self.operands[name].tensors(name, call)[1]})

    def run(self, text):
        code = compile(text, "<chain>", "exec")
        try:
            for variables in self.calls:
                exec(code, self.globals, variables)
                if "=" not in text.partition("[")[0] or "\n" in text:  # It may write in place.
                    for name in set(VARIABLE.findall(text)) & set(self.scope):
                        check(name, variables[name])
        except MisfitError:
            raise
        except Exception as error:
            raise MisfitError from error
        self.path.append(text)

    def rewind(self, length):
        """Go back to the state after the first statements of the path."""
        self.path = self.path[:length]
        named = {*self.scope, *VARIABLE.findall(" ".join(self.path))}
        self.calls = [Variables(n, self.empty) for n in COUNTS]
        self.bind(sorted(named & self.operands.keys()))
        try:
            for text in self.path:
                code = compile(text, "<chain>", "exec")
                for variables in self.calls:
                    exec(code, self.globals, variables)
        except Exception as error:
            raise ReplayError from error

    def perform(self, text):
        """Run a statement that may change variables, and undo it if it fails."""
        try:
            self.run(text)
        except MisfitError:
            self.rewind(len(self.path))
            raise
        self.unread |= set(VARIABLE.findall(text)[:1])
        return [text]

    # Statements

    def fill(self, rules, among=None, **given):
        """The text of one of the rules, and whether its result is rounded."""
        rule = self.random.choice(rules)
        require((rule.grad or not self.grad) and (rule.empty or not self.empty))
        tolerant = rule.continuity == ops.SMOOTH or (
            rule.continuity == ops.KINKED and not self.grad
        )
        names = [name for name in self.scope if tolerant or self.is_exact(name)]
        if rule.finite and "special" in self.features:
            names = list(filter(self.is_finite, names))
        fitting = [
            name
            for name in names
            if self.dtype(name) in rule.dtypes and self.calls[0][name].ndim >= rule.rank
        ]
        x = self.recent([name for name in fitting if among is None or name in among])
        if re.match(r"\{x\}(, \S+)? = ", rule.template):  # It must stay exact, or rounded.
            names = [name for name in names if name[0] == x[0]]
        text = rule.template.format_map(Holes(self, x, names, **given))
        operands = [name for name in VARIABLE.findall(text) if name[0] != "l"]
        if rule.finite and "special" in self.features:
            require(all(map(self.is_finite, operands)))
        return text, rule.rounds or not all(map(self.is_exact, operands))

    def assign(self, expression, rounded):
        name = f"{'r' if rounded else 't'}{next(self.numbers)}"
        try:
            self.run(f"{name} = {expression}")
        except RangeError:
            self.run(f"{name} = ({expression}) * 4 % 7")
        if len({(variables[name].ndim, variables[name].dtype) for variables in self.calls}) > 1:
            self.path.pop()
            raise MisfitError
        self.unread = self.unread - set(VARIABLE.findall(expression)) | {name}
        self.scope.append(name)
        return self.path[-1:]

    def expression(self, depth):
        families = [name for name in ops.EXPRESSIONS if name in self.features]
        return self.assign(*self.fill(ops.EXPRESSIONS[self.random.choice(families)]))

    def write(self, depth):
        return self.perform(self.fill(ops.WRITES)[0])

    def new_list(self, depth):
        require(not self.counters and len(self.lists) < 2)
        name, x = f"l{next(self.numbers)}", self.recent(self.scope)
        lines = self.perform(f"{name} = {self.fill(ops.NEW_LISTS, [x])[0]}")
        self.lists[name] = self.kind(x)
        return lines

    def use_list(self, rules, name):
        items = [one for one in self.scope if self.kind(one) == self.lists[name]]
        return self.fill(rules, items, list=name)[0]

    def write_list(self, depth):
        name = self.recent(list(self.lists))
        lines = self.perform(self.use_list(ops.LIST_WRITES, name))
        self.unread.add(name)
        return lines

    def read_list(self, depth):
        return self.assign(self.use_list(ops.LIST_READS, self.recent(list(self.lists))), False)

    def kind(self, name):
        """What must stay the same when a branch or a loop assigns to a variable."""
        return name[0], self.dtype(name), self.calls[0][name].ndim

    def carry(self, name, outer):
        """Make a variable from outside the block depend on `name`, which was made inside."""
        if kin := [one for one in outer if self.kind(one) == self.kind(name)]:
            lines = self.perform(f"{self.recent(kin)} = {name}")
        else:
            target = self.recent([one for one in outer if one[0] == name[0]])
            require(self.dtype(target) != "bool" and self.is_finite(name))
            total = f"{name}.sum().astype({self.dtype(target)!r})"
            total = f"{total} % 3" if self.is_exact(name) else f"{total} / 64"
            lines = self.perform(f"{target} = {target} + {total}")
        self.unread.discard(name)
        return lines

    def update(self, outer):
        kinds = [self.kind(name) for name in outer]
        text = self.fill(ops.UPDATES, outer)[0]
        targets = VARIABLE.findall(text.partition("=")[0])
        require(set(targets) <= set(outer))
        lines = self.perform(text)
        if kinds != [self.kind(name) for name in outer]:
            self.rewind(len(self.path) - 1)
            raise MisfitError
        return lines

    def suite(self, depth, counter=None):
        """The body of a branch or a loop. It leaves the state as it was before."""
        start, outer, lists = len(self.path), list(self.scope), dict(self.lists)
        if counter:
            self.run(f"{counter} = 1")
            self.counters.append(counter)
        lines = self.statements(self.random.randint(0, 4), depth - 1)
        for name in self.scope[len(outer) :]:
            if name in self.unread:
                lines += self.attempt(lambda name=name: self.carry(name, outer))
        for _ in range(self.random.randint(not lines, 2)):
            lines += self.attempt(lambda: self.update(outer))
        self.scope, self.lists = outer, lists
        if counter:
            self.counters.pop()
        self.rewind(start)
        return indented(lines or ["pass"])

    def block(self, lines):
        text = "\n".join(lines)
        self.bind(sorted(set(VARIABLE.findall(text)) & self.operands.keys() - self.calls[0].keys()))
        unread = set(self.unread)
        lines = self.perform(text)
        self.unread = unread
        return lines

    def branch(self, depth):
        lines = [f"if {self.fill(ops.TESTS)[0]}:", *self.suite(depth)]
        if self.random.random() < 0.5:
            lines += ["else:", *self.suite(depth)]
        return self.block(lines)

    def loop(self, depth):
        i, test = f"i{next(self.numbers)}", self.fill(ops.TESTS)[0]
        header = self.random.choice(
            [
                [f"for {i} in range(n):"],
                [f"for {i} in range(n + 2):"],
                [f"{i} = 0", f"while {i} < n or ({i} < 4 and {test}):", f"    {i} += 1"],
            ]
        )
        return self.block([*header, *self.suite(depth, i)])

    def fault(self):
        """A last statement that raises on some calls and not on others."""
        expression, _ = self.fill(ops.FAULTS)
        failures = 0
        for variables in self.calls:
            try:
                eval(expression, self.globals, variables)
            except Exception:
                failures += 1
        require(0 < failures < len(self.calls))
        self.scope.append(name := f"t{next(self.numbers)}")
        self.unread.add(name)
        return [f"{name} = {expression}"]

    def attempt(self, write):
        for _ in range(6):
            with contextlib.suppress(MisfitError):
                return write()
        return []

    def statements(self, count, depth):
        kinds = [self.expression] * 10 + [self.write] * 3 * ("writes" in self.features)
        if "lists" in self.features:
            kinds += [self.new_list, self.read_list] * 2 + [self.write_list] * 5
        if depth and "blocks" in self.features:
            kinds += [self.branch, self.loop, self.loop][: depth + 1]
        count = min(count, self.room)
        self.room -= count
        steps = (self.attempt(lambda: self.random.choice(kinds)(depth)) for _ in range(count))
        return [line for lines in steps for line in lines]

    def first_argument(self, dtype):
        axes = [self.dimension() for _ in range(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
        shapes = [[sizes[call] for sizes in axes] for call in range(len(COUNTS))]
        self.scope.append(self.argument(dtype, shapes))
        return self.scope[-1:]

    def function(self):
        usual = self.random.choice(["float32", "float32", "float64"])
        for dtype in usual, usual, self.random.choice(ops.ANY):
            self.attempt(lambda dtype=dtype: self.first_argument(dtype))
        given = len(self.scope)
        body = self.statements(self.random.randint(2, self.room * 2 // 3), depth=2)
        for name in self.unread & self.lists.keys() and self.lists:
            body += self.attempt(
                lambda name=name: self.assign(self.use_list(ops.LIST_READS, name), False)
            )
        if "faults" in self.features:
            body += self.attempt(self.fault)
        results = [
            name
            for at, name in enumerate(self.scope)
            if name in self.unread or (at >= given and self.random.random() < 0.1)
        ]
        body.append(f"return {{{', '.join(f'{name!r}: {name}' for name in results)}}}")
        named = set(VARIABLE.findall(" ".join(body)))
        self.operands = {name: one for name, one in self.operands.items() if name in named}
        return [f"def main({', '.join([*self.operands, 'n'])}):", *indented(body)]


def write_chain(random, grad=False, without=(), large=False):
    """The source of a module with `main`, and the description of its arguments."""
    chances = {"arithmetic": 0.9, "views": 0.7, "blocks": 0.6, "rare": 0.15, "lists": 0.25}
    chances |= {"empty": 0.25, "special": 0 if grad else 0.25, "faults": 0 if grad else 0.15}
    features = {name for name in FEATURES if random.random() < chances.get(name, 0.4)}
    features -= set(without)
    if features.isdisjoint(ops.EXPRESSIONS):
        features.add("arithmetic")
    author = Author(random, features, grad, length=18 if large else 7)
    try:
        with stopping_at_eager_bugs():
            function = author.function()
    except ReplayError:
        return write_chain(random, grad, without, large)
    operands = [f"{name!r}: {one}," for name, one in author.operands.items()]
    settings = [f"GRAD = {grad}", f"SHARED_DIMS = {random.random() < 0.5}"]
    settings += [f"FAULTS = {'faults' in features}", "OPERANDS = {", *indented(operands), "}"]
    return "\n".join([HEADER, *settings, "", "", *function, ""])
