"""The least of conversions: a function's calls go through a router, and all else stays Python."""

from __future__ import annotations

import ast
import copy
from types import CodeType, FunctionType

from .compiling import bare, compile_enclosed, enclose, named_after
from .conversion import ByIdentity, workspace
from .errors import SourceUnavailable, TooDeep
from .source import find_source

# The router becomes a constant of the code. A variable would show in `locals()`.
_PLACEHOLDER = "<the router of calls>"


class CallRouting:
    """Rewrites each `f(x)` as `router.callee(f)(x)`."""

    def __init__(self, router: object) -> None:
        self._router = router
        self._codes: ByIdentity[list[CodeType]] = ByIdentity()

    def apply(self, function: FunctionType) -> FunctionType:
        """The function with its calls routed, or as it is if it has no source."""
        original = function.__code__
        if (codes := self._codes.get(original)) is None:
            try:
                codes = [self._compile(function)]
            except (SourceUnavailable, TooDeep):
                codes = []
            self._codes.put(original, codes)
        if not codes:
            return function
        cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in codes[0].co_freevars)
        routed = FunctionType(codes[0], function.__globals__, None, function.__defaults__, closure)
        routed.__kwdefaults__, routed.__qualname__ = function.__kwdefaults__, function.__qualname__
        return routed

    def _compile(self, function: FunctionType) -> CodeType:
        original = function.__code__
        with workspace(original.co_filename, original.co_firstlineno):
            source = find_source(function)
            root = _Route().visit(copy.deepcopy(bare(source.node)))
            module = enclose(ast.fix_missing_locations(root), source.owner, original.co_freevars)
            code = compile_enclosed(module, source.owner, original.co_filename, original.co_flags)
        return self._linked(named_after(original, code, ()))

    def _linked(self, code: CodeType) -> CodeType:
        def link(constant: object) -> object:
            if isinstance(constant, CodeType):
                return self._linked(constant)
            return self._router if type(constant) is str and constant == _PLACEHOLDER else constant

        return code.replace(co_consts=tuple(map(link, code.co_consts)))


class _Route(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        router = ast.Attribute(ast.Constant(_PLACEHOLDER), "callee", ast.Load())
        node.func = ast.copy_location(ast.Call(router, [node.func], []), node.func)
        return node
