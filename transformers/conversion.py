"""From a function to its converted code, once for each code object."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Generic, TypeVar, cast

import gast

from .analyses.depth import MAX_DEPTH
from .compiling import bare, compile_enclosed, enclose, named_after, walk_code
from .errors import SourceUnavailable, TooDeep
from .inversion import CONSUMER, invert_generator
from .passes.base import Pass
from .pipeline import PASSES, printed_stages
from .recursion import LOCK, extra_frames
from .source import Source, find_source
from .unit import Unit

Edit = Callable[[ast.AST], None]

_T = TypeVar("_T")
_FRAMES_A_LEVEL = 12  # the most that any walk spends on one level of the user's tree


class ByIdentity(Generic[_T]):
    """A weak table of code objects, which compare equal even when they come from two files."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[CodeType], _T]] = {}

    def get(self, code: CodeType) -> _T | None:
        entry = self._entries.get(id(code))
        return entry[1] if entry else None

    def put(self, code: CodeType, value: _T) -> None:
        key, entries = id(code), self._entries
        entries[key] = weakref.ref(code, lambda _: entries.pop(key, None)), value


_conversions: ByIdentity[Converted | SourceUnavailable | TooDeep] = ByIdentity()
_products: ByIdentity[weakref.ref[Converted]] = ByIdentity()


def convert(function: FunctionType, edit: Edit | None = None) -> Converted:
    """Convert the function's own code, or raise `SourceUnavailable` or `TooDeep`.

    `edit` first changes a copy of its tree. The result is kept, so always pass the same one.
    """
    code = function.__code__
    outcome = _conversions.get(code)
    if outcome is None:
        with LOCK:
            outcome = _conversions.get(code) or _attempt(function, edit)
            _conversions.put(code, outcome)
    if isinstance(outcome, Exception):
        raise copy.copy(outcome)
    return outcome


def _attempt(function: FunctionType, edit: Edit | None) -> Converted | SourceUnavailable | TooDeep:
    code = function.__code__
    try:
        with workspace(code.co_filename, code.co_firstlineno):
            source = find_source(function)
            if edit:
                source = source._replace(node=copy.deepcopy(source.node))
                edit(source.node)
            return Converted(source, code)
    except (SourceUnavailable, TooDeep) as error:
        return copy.copy(error)  # without the traceback, whose frames would keep the code alive


def is_converted(code: CodeType) -> bool:
    """Whether `code` came out of `convert`, as that of a nested function or lambda may have."""
    return _products.get(code) is not None


def conversion_of(code: CodeType) -> Converted | None:
    """The conversion that generated `code`, if one did and its original function is alive."""
    reference = _products.get(code)
    return reference() if reference else None


class Converted:
    """A converted function, not yet tied to a closure or to operators.

    `source` is the user's text, `tree` its `ast` (shared, so not to be changed) and `first_line`
    its place in the file. `generated` holds the variable names that conversion made up, and
    `results` those that hold a return value.
    """

    def __init__(self, source: Source, original: CodeType, free: Sequence[str] = ()) -> None:
        self._source, self._free = source, free or original.co_freevars
        self._inverted: dict[int, Converted | None] = {}
        self.source, self.first_line = source.text, original.co_firstlineno
        self.tree = source.node

        unit = self._new_unit()
        for rewrite in PASSES:
            rewrite(unit).run()
        self._operators = unit.operators
        self.generated, self.results = frozenset(unit.generated), frozenset(unit.results)

        function = bare(gast.gast_to_ast(unit.root))
        function.lineno = self.first_line
        module = enclose(function, source.owner, [*self._free, unit.operators])
        code = compile_enclosed(module, source.owner, source.filename, original.co_flags)
        self.code = named_after(original, code, self.generated)
        for part in walk_code(self.code):
            _products.put(part, weakref.ref(self))

    def inverted(self, generator: CodeType) -> Converted | None:
        """For a generator in `code`: a function that calls a consumer where it would yield."""
        if id(generator) not in self._inverted:
            with LOCK, workspace(generator.co_filename, generator.co_firstlineno):
                node = invert_generator(self.tree, generator)
                free = [name for name in generator.co_freevars if name not in self.generated]
                source = self._source._replace(node=node)
                self._inverted[id(generator)] = node and Converted(
                    source, generator, [*free, CONSUMER]
                )
        return self._inverted[id(generator)]

    def bind(
        self, function: FunctionType, operators: object, consumer: object = None
    ) -> FunctionType:
        """Make the converted function, with the globals, cells and defaults of `function`."""
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells |= {self._operators: CellType(operators), CONSUMER: CellType(consumer)}
        closure = tuple(cells[name] for name in self.code.co_freevars)
        bound = FunctionType(
            self.code, function.__globals__, function.__name__, function.__defaults__, closure
        )
        bound.__kwdefaults__, bound.__qualname__ = function.__kwdefaults__, function.__qualname__
        return bound

    @functools.cached_property
    def text(self) -> str:
        """The code as it is just before the last pass."""
        return self._replay(PASSES[-2:-1])[0][1]

    @functools.cached_property
    def origins(self) -> list[frozenset[int]]:
        """For each line of `text`, the lines of the file that it came from."""
        from .printer import line_origins  # It imports astor.

        with workspace(self.code.co_filename, self.first_line):
            unit = self._new_unit()
            for rewrite in PASSES[:-1]:
                rewrite(unit).run()
            return line_origins(unit.root)

    @functools.cached_property
    def stages(self) -> list[tuple[str, str]]:
        """The name of each pass, and the code after it."""
        return self._replay(PASSES)

    def _new_unit(self) -> Unit:
        root = gast.ast_to_gast(self._source.node)
        if not isinstance(root, gast.Lambda):
            root.decorator_list = []
        return Unit(root, self._source.owner, self._free)

    def _replay(self, shown: list[type[Pass]]) -> list[tuple[str, str]]:
        with workspace(self.code.co_filename, self.first_line):
            return list(printed_stages(self._new_unit(), shown))


@contextlib.contextmanager
def workspace(filename: str, line: int) -> Iterator[None]:
    """Give the walks room to recurse, and silence the warnings that the import gave already."""
    with LOCK, _silenced(), extra_frames(MAX_DEPTH * _FRAMES_A_LEVEL):
        try:
            yield
        except (RecursionError, SyntaxError) as error:
            if isinstance(error, SyntaxError) and "too many statically nested" not in error.msg:
                raise
            message = "the converted code is nested too deeply for Python to compile"
            raise TooDeep(message, filename, getattr(error, "lineno", None) or line) from None


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Ignore warnings in this thread. `catch_warnings` would in all, and drop their new filters."""
    thread = threading.get_ident()
    pattern = SimpleNamespace(match=lambda message: threading.get_ident() == thread)
    filters, entry = cast(list[object], warnings.filters), ("ignore", pattern, Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        if entry in filters:
            filters.remove(entry)
