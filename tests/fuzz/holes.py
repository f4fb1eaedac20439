"""Fill the holes of one template with operands, axes and indices that fit its main operand."""

import math

from tests.fuzz.chain_ops import ANY

LONGEST_PRODUCT = 256  # A product of more terms might round.


class MisfitError(Exception):
    """The statement does not suit the values that the program has at this point."""


def require(condition):
    if not condition:
        raise MisfitError


class Holes(dict):
    """Maps a hole's name to its text, which the method of that name chooses on first use."""

    def __init__(self, author, x, candidates, **given):
        super().__init__(x=x, **given)
        self.author, self.random, self.candidates = author, author.random, candidates
        self.type, self.shapes = author.dtype(x), author.shapes(x)
        self.rank = len(self.shapes[0])

    def __missing__(self, name):
        self[name] = getattr(self, name)()
        return self[name]

    def sizes(self, axis):
        return [shape[axis] for shape in self.shapes]

    def one_of(self, options):
        require(options)
        return self.random.choice(options)

    def operand(self, fits, shapes):
        """A variable of `x`'s dtype whose shape `fits` that of `x`, or else a new argument."""
        found = [
            name
            for name in self.candidates
            if self.author.dtype(name) == self.type
            and all(map(fits, self.author.shapes(name), self.shapes))
        ]
        if found in ([], [self["x"]]) and self.random.random() < 0.7:
            return self.author.argument(self.type, shapes)
        return self.author.recent(found or [self.author.argument(self.type, shapes)])

    def shaped(self, shapes):
        """The variables of `x`'s dtype that have these shapes."""
        typed = [name for name in self.candidates if self.author.dtype(name) == self.type]
        return [name for name in typed if self.author.shapes(name) == shapes]

    # Numbers

    def flag(self):
        return self.one_of([False, True])

    def digit(self):
        return self.one_of([0, 1, 2, 3])

    def int(self):
        """A small number that is known only at run time."""
        return self.one_of(["int(n)", *self.author.counters * 3])

    def dtype(self):
        return repr(self.one_of(ANY))

    def compare(self):
        return self.one_of(["<", "<=", ">", ">=", "==", "!="])

    # Axes

    def axis_where(self, holds):
        axis = self.one_of([a for a in range(self.rank) if all(map(holds, self.sizes(a)))])
        return self.one_of([axis, axis - self.rank])

    def axis(self):
        return self.axis_where(lambda size: True)

    def filled(self):
        return self.axis_where(lambda size: size > 0)

    def short(self):
        return self.axis_where(lambda size: 0 < size <= 3)

    def unit(self):
        axis = self.axis_where(lambda size: size == 1)
        require(not self.author.dynamic)  # Or the rank would depend on a size.
        return axis

    def gap(self):
        return self.random.randint(-self.rank - 1, self.rank)

    def axes(self):
        return sorted(self.random.sample(range(self.rank), self.random.randint(1, self.rank)))

    def permutation(self):
        return self.random.sample(range(self.rank), self.rank)

    def before(self):
        """The subscripts that skip to `axis`."""
        return ":, " * (self["axis"] % self.rank)

    def k(self):
        least = min(self.sizes(self["axis"]))
        require(least > 0)
        return self.random.randint(1, least)

    def width(self):
        (width, *others) = set(self.sizes(-1))
        require(width and not others)
        return width

    def repeats(self):
        return [self.one_of([1, 1, 2, 3]) for _ in range(self.rank)]

    def padding(self):
        return [self.one_of([0, 0, 1, 2]) for _ in range(2 * self.rank)]

    def reshaped(self):
        common = math.gcd(*map(math.prod, self.shapes))
        factor = self.one_of([size for size in range(1, 34) if common % size == 0])
        sizes = [f"{self['x']}.shape[{axis}]" for axis in self.permutation()]
        return self.one_of([[-1, factor], [factor, -1], [factor, 1, -1], f"[{', '.join(sizes)}]"])

    # Subscripts

    def subscript(self, axis):
        least, moving = min(self.sizes(axis)), self.int()
        options = [":", ":", "1:", ":-1", "::2", "1::3", "::-1", "-2::-2", "-3:", "2:40"]
        options += [f"{moving}:", f":{moving} + 1", f"{moving}:{moving} + 2", f"-{moving} - 1:"]
        if least:
            fixed = self.random.randrange(-least, least)
            options += [fixed, fixed, f"{moving} % {least}", f"n % {least} - {least}"] * 2
        return str(self.one_of(options))

    def item(self):
        count = self.random.randint(1, self.rank)
        if self.random.random() < 0.2:
            return ", ".join(["...", *map(self.subscript, range(-count, 0))])
        return ", ".join(map(self.subscript, range(count)))

    def index(self, axis, shapes):
        bounds = self.sizes(axis)
        require(all(bounds))
        name = self.author.argument("int64", shapes, below=bounds)
        moved = f"(({name} + {self.int()}) % {self['x']}.shape[{axis}])"
        # In a loop `x` may shrink, and eager does not check every index.
        return moved if self.author.counters else self.one_of([name, name, moved])

    def vectors(self):
        return [[max(size, 1)] for size in self.author.dimension()]

    def indices(self):
        return self.index(self["axis"], self.vectors())

    def rows(self):
        return self.index(0, self.vectors())

    def index_table(self):
        return self.index(self["axis"], [[2, *shape] for shape in self.vectors()])

    def index_like(self):
        self.full()
        return self.index(self["axis"], self.shapes)

    def index_pair(self):
        shapes = self.vectors()
        return f"{self.index(0, shapes)}, {self.index(1, shapes)}"

    # Tensors

    def full(self):
        """`x`, if it is never empty."""
        require(all(map(all, self.shapes)))
        return self["x"]

    def distinct(self):
        """`x` with its ties broken."""
        x = self.full()
        return f"({x}.astype('float64') + paddle.arange({x}.size).reshape({x}.shape) / 65536)"

    def narrowed(self, shapes):
        """Shapes that broadcast to these, some of them in one call and not in the next."""
        start = self.one_of([0, 0, self.random.randint(0, len(shapes[0]))])
        shapes = [list(shape[start:]) for shape in shapes]
        for axis in range(len(shapes[0])):
            chance = self.one_of([0, 0, 0, 1, 1, 0.5 * self.author.dynamic])
            for shape in shapes:
                shape[axis] = 1 if self.random.random() < chance else shape[axis]
        return shapes

    def y(self):
        def broadcasts(one, other):
            return all(a == b or 1 in (a, b) for a, b in zip(one[::-1], other[::-1], strict=False))

        return self.operand(broadcasts, self.narrowed(self.shapes))

    z = y

    def same(self):
        return self.operand(lambda one, other: one == other, self.shapes)

    def kin(self):
        """A tensor that can take the place of `x` in a branch or a loop."""
        return self.operand(lambda one, other: len(one) == len(other), self.shapes)

    def longer(self):
        """A tensor that can be joined to `x` along `axis`."""
        axis = self["axis"] % self.rank

        def fits(one, other):
            return len(one) == len(other) and resized(one, axis, 0) == resized(other, axis, 0)

        sizes = zip(self.shapes, self.author.dimension(), strict=True)
        return self.operand(fits, [resized(shape, axis, size) for shape, size in sizes])

    def piece(self):
        """A tensor that can be written to `x[item]`."""
        shapes = self.author.shapes(f"{self['x']}[{self['item']}]")
        found = self.shaped(shapes)
        return self.one_of([*found, self.author.argument(self.type, self.narrowed(shapes))])

    def mask(self):
        return self.one_of(
            [self.whole_mask(), self.author.argument("bool", self.narrowed(self.shapes))]
        )

    def whole_mask(self):
        if self.author.is_exact(self["x"]) and self.type != "bool" and self.flag():
            return f"{self['x']} {self.compare()} {self.digit()}"
        return self.author.argument("bool", self.shapes)

    def row_mask(self):
        return self.author.argument("bool", [shape[:1] for shape in self.shapes])

    def factor(self, axis, arrange):
        """A tensor to multiply `x` by. `arrange` orders its inner and outer sizes."""
        require(max(max(shape) for shape in self.shapes) <= LONGEST_PRODUCT)
        batches = self.narrowed([shape[:-2] for shape in self.shapes])
        sizes = zip(batches, self.sizes(axis), self.author.dimension(), strict=True)
        shapes = [[*batch, *arrange(inner, outer)] for batch, inner, outer in sizes]
        if self.random.random() < 0.2:
            shapes = [[inner] for inner in self.sizes(axis)]
        return self.one_of([*self.shaped(shapes), self.author.argument(self.type, shapes)])

    def right(self):
        return self.factor(-1, lambda inner, outer: (inner, outer))

    def across(self):
        return self.factor(-1, lambda inner, outer: (outer, inner))

    def left(self):
        return self.factor(-min(self.rank, 2), lambda inner, outer: (outer, inner))

    def weight_and_bias(self):
        inner, outer = self.width(), max(self.author.dimension())
        require(inner <= LONGEST_PRODUCT)
        shapes = [[inner, outer]] * len(self.shapes), [[outer]] * len(self.shapes)
        return ", ".join(self.author.argument(self.type, one) for one in shapes)


def resized(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]
