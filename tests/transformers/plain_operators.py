"""The operators as plain Python: the meaning that converted code relies on."""

import builtins
import contextlib
import functools
import operator
import sys
import types


class Sentinel:
    """A value that the user's code must never touch."""

    def __init__(self, name):
        self.name = name

    def _refuse(self, *args):
        raise SystemExit(f"the sentinel {self.name} was used")

    __bool__ = __eq__ = __lt__ = __gt__ = __add__ = __radd__ = __mod__ = __repr__ = _refuse


class Proxy:
    def __init__(self, get, set, delete):
        object.__setattr__(self, "actions", (get, set, delete))

    def __getattribute__(self, name):
        return object.__getattribute__(self, "actions")[0](name)

    def __setattr__(self, name, value):
        object.__getattribute__(self, "actions")[1](name, value)

    def __delattr__(self, name):
        object.__getattribute__(self, "actions")[2](name)


class Attempt(contextlib.nullcontext):
    cleanup = contextlib.nullcontext


def cells_of(*functions):
    return {
        name: cell
        for function in filter(None, functions)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
    }


def contents(cell):
    try:
        return cell.cell_contents
    except ValueError:
        return cell


def same(value, receiver=False):
    return value


class Plain:
    class Undefined(Sentinel):
        pass

    PLACEHOLDER = Sentinel("placeholder")
    callee_of_spread = staticmethod(same)
    evaluated = staticmethod(lambda builtin, source: source)
    measured = staticmethod(lambda function, container: function(container))
    attributes = items = callee = context = text = spread = iterate = inspected = staticmethod(same)
    formatted = staticmethod(same)
    truth, not_ = bool, operator.not_
    list_of, set_of, dict_of = list, set, dict

    def bound(self, value):
        if isinstance(value, self.Undefined):
            raise UnboundLocalError(value.name)
        return value

    @contextlib.contextmanager
    def region(self, functions, carry):
        """One run of a branch, or one iteration of a loop."""
        yield

    def discard(self, functions, names):
        """The names are said to be dead from here on."""

    def cond(self, test, taken, other=None, *, carry=()):
        with self.region([taken, other], carry):
            if chosen := taken if test else other:
                chosen()

    def switch(self, *cases, otherwise=None, carry=()):
        with self.region([otherwise, *(function for case in cases for function in case)], carry):
            for test, arm in (*cases, (lambda: True, otherwise)):
                if test():
                    return arm and arm()

    def unless(self, flag, rest, *, carry=(), drop=()):
        assert type(flag) is bool
        with self.region([rest], carry):
            self.discard([rest], drop) if flag else rest()

    def while_loop(self, test, body, *, carry=(), stop=None, drop=()):
        while not (stop and cells_of(body)[stop].cell_contents):
            with self.region([test, body], carry):
                if not test():
                    break
            with self.region([test, body], carry):
                body()
        self.discard([test, body], drop)

    def for_loop(self, iterable, body, *, carry=(), stop=None, drop=()):
        for item in iterable:
            with self.region([body], carry):
                body(item)
            if stop and cells_of(body)[stop].cell_contents:
                break
        self.discard([body], drop)

    def and_(self, value, *others):
        for other in others:
            if not value:
                break
            value = other()
        return value

    def or_(self, value, *others):
        for other in others:
            if value:
                break
            value = other()
        return value

    def all_(self, value, *others):
        return bool(value) and all(other() for other in others)

    def any_(self, value, *others):
        return bool(value) or any(other() for other in others)

    def if_exp(self, test, taken, other):
        return taken() if test else other()

    def assert_(self, test, message=None):
        if not test:
            raise AssertionError(message()) if message else AssertionError

    def assign(self, variable, value):
        self.cell(variable).value = value
        return value

    def each(self, iterable, element, *, where=None, target=None, flatten=False):
        code = element.__code__
        names = ", ".join(code.co_varnames[: code.co_argcount])
        rows = eval(f"([{names}] for {target or names} in it)", {"it": iterable})
        values = (element(*row) for row in rows if where is None or where(*row))
        return (inner for value in values for inner in value) if flatten else values

    def module(self, receiver=False):
        names = sys._getframe(1).f_globals

        def get(name):
            for space in (names, vars(builtins)):
                if name in space:
                    return space[name]
            raise NameError(name)

        return Proxy(get, names.__setitem__, names.__delitem__)

    def cell(self, variable, receiver=False):
        (cell,) = variable.__closure__
        return Proxy(
            lambda _: variable(),
            lambda _, value: self.write(cell, value),
            lambda _: delattr(cell, "cell_contents"),
        )

    def write(self, cell, value):
        cell.cell_contents = value

    def augmented(self, current, name, value):
        return getattr(operator, name)(current, value)

    def binary(self, a, name, b):
        return getattr(operator, f"__{name}__")(a, b)

    def compare(self, a, symbol, b):
        return eval(f"a {symbol} b", {"a": a, "b": b})

    def unpack(self, value, count, star=None):
        return value

    def attempt(self, caught=None):
        return Attempt()


class Poisoning(Plain):
    """Keeps only what a staged run would: an uncarried write, or a dropped name, is poisoned."""

    def __init__(self):
        self.tracked = {}

    def write(self, cell, value):
        self.tracked[id(cell)] = cell, value
        super().write(cell, value)

    @contextlib.contextmanager
    def region(self, functions, carry):
        cells = cells_of(*functions)
        if not set(carry) <= cells.keys():
            raise SystemExit(f"{carry} are not all free variables")
        before = {name: contents(cell) for name, cell in cells.items()}
        yield
        for name, cell in cells.items():
            value = contents(cell)
            is_tracked = self.tracked.get(id(cell), (None, cell))[1] is value
            if name not in carry and value is not before[name] and not is_tracked:
                cell.cell_contents = Sentinel(f"uncarried {name}")

    def discard(self, functions, names):
        cells = cells_of(*functions)
        for name in names:
            cells[name].cell_contents = Sentinel(f"dropped {name}")


class Merging(Plain):
    """Runs both sides of randomly chosen tests and merges them, as tracing does.

    The results mean nothing. What counts is that no merged sentinel reaches the user's code.
    """

    class Unknown:
        """A flag that differs between the sides."""

    class Maybe(Sentinel):
        """Bound on one side only."""

    def __init__(self, generator):
        self.random = generator

    def bound(self, value):
        return 1 if isinstance(value, self.Maybe) else super().bound(value)

    def merge(self, name, a, b):
        if a is b or b is self.PLACEHOLDER:
            return a
        if a is self.PLACEHOLDER:
            return b
        if name.startswith(("break", "continue", "returned")):
            return self.Unknown()
        unbound = [v for v in (a, b) if isinstance(v, (Sentinel, types.CellType))]
        if name.startswith("result"):
            return b if unbound and unbound[0] is a else a
        return self.Maybe(name) if unbound else a

    def both(self, sides, functions, carry):
        cells = cells_of(*functions)
        before, ends = {name: contents(cell) for name, cell in cells.items()}, []
        for side in sides:
            try:
                side and side()
                ends.append({name: contents(cells[name]) for name in carry})
            except Exception:  # A side that raises adds nothing to the merge.
                if side is sides[-1] and not ends:
                    raise
            finally:
                put(cells, before)
        put(cells, {name: self.merge(name, ends[0][name], ends[-1][name]) for name in carry})

    def cond(self, test, taken, other=None, *, carry=()):
        if self.random.random() < 0.4:
            return super().cond(test, taken, other)
        self.both([taken, other], [taken, other], carry)

    def unless(self, flag, rest, *, carry=(), drop=()):
        def skip():
            cells = cells_of(rest)
            put(cells, dict.fromkeys(drop, self.PLACEHOLDER))
            put(cells, {name: True for name in carry if contents(cells[name]) is flag})

        def run():
            try:
                rest()
            except Exception as error:
                raise Unreachable from error

        if isinstance(flag, self.Unknown):
            self.both([skip, run], [rest], carry)
        elif not flag:
            rest()

    def while_loop(self, test, body, *, carry=(), stop=None, drop=()):
        while not (stop and cells_of(body)[stop].cell_contents) and test():
            body()

    def for_loop(self, iterable, body, *, carry=(), stop=None, drop=()):
        for item in iterable:
            body(item)
            flag = stop and cells_of(body)[stop].cell_contents
            if isinstance(flag, self.Unknown):
                self.both([None, functools.partial(body, item)], [body], carry)
            if flag:
                break


class Unreachable(BaseException):
    """Every path has left or raised, which flags that are not known cannot show."""


def put(cells, values):
    for name, value in values.items():
        cells[name].cell_contents = value
        if value is cells[name]:
            del cells[name].cell_contents
