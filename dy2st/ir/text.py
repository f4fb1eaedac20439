"""Read a graph from the text that it prints as, for examples and tests.

>>> show(lambda graph: None, '''
... (%x: float32[2, ?]) {
...   %y: float32[2, ?] = pd_op.softmax(%x, axis=-1)
... } -> %y''')
(%x: float32[2, ?]) {
  %y: float32[2, ?] = pd_op.softmax(%x, axis=-1)
} -> %y
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

import numpy as np

from .constants import frozen
from .core import Block, Graph, Input, ListType, Op, Operand, TensorType, Var
from .passes import Pass
from .verify import verify

_DECLARATION = re.compile(r"%(\w+): (list of )?(\w+)\[([^]]*)\]")
_OP = re.compile(r"(?:(%.*?) = )?([\w.]+)\((.*)\)")


def parse(text: str) -> Graph:
    """The graph that prints as `text`. Each `print` and `raise` gets `print` as its action."""
    return _Parser(text).graph()


def show(run: Pass, text: str) -> None:
    """Print a graph after one pass, with the names that its variables had before."""
    parser = _Parser(text)
    graph = parser.graph()
    run(graph)
    verify(graph)
    print(graph.text({var: f"%{name}" for name, var in parser.variables.items()}))


class _Parser:
    def __init__(self, text: str) -> None:
        self._lines: Iterator[str] = filter(None, map(str.strip, text.splitlines()))
        self.variables: dict[str, Var] = {}

    def graph(self) -> Graph:
        body = self._block(next(self._lines))
        names = {var: name for name, var in self.variables.items()}
        graph = Graph(body, [Input(names[var]) for var in body.args])
        verify(graph)
        return graph

    def _block(self, opening: str) -> Block:
        block = Block(self._declare(opening))
        while not (line := next(self._lines)).startswith("}"):
            if line.endswith("{"):
                block.ops[-1].blocks.append(self._block(line))
            else:
                block.ops.append(self._op(line))
        block.results = [self.variables[name] for name in re.findall(r"%(\w+)", line)]
        return block

    def _declare(self, text: str) -> list[Var]:
        declared = []
        for name, is_list, dtype, dims in _DECLARATION.findall(text):
            sizes = dims.replace(",", " ").split()
            optional = next((axis for axis, n in enumerate(sizes) if n in ("1?", "??")), None)
            shape = tuple(None if n[0] == "?" else int(n.rstrip("?")) for n in sizes)
            kind = TensorType(dtype, shape, optional_axis=optional)
            declared.append(Var(ListType(kind) if is_list else kind))
            self.variables[name] = declared[-1]
        return declared

    def _op(self, line: str) -> Op:
        if (match := _OP.fullmatch(line)) is None:
            raise ValueError(f"not an op: {line}")
        results, name, arguments = match.groups("")
        call = ast.parse(f"op({re.sub('%', '_', arguments)})", mode="eval").body
        assert isinstance(call, ast.Call)
        attrs = {str(one.arg): ast.literal_eval(one.value) for one in call.keywords}
        op = Op(name, [*map(self._operand, call.args)], [*self._declare(results)], attrs)
        if name == "constant":
            attrs["value"] = frozen(np.array(attrs["value"], op.results[0].tensor.dtype))
        elif name in ("print", "python", "raise"):
            attrs["action"] = print
        return op

    def _operand(self, node: ast.expr) -> Operand:
        found = [self.variables[n.id[1:]] for n in ast.walk(node) if isinstance(n, ast.Name)]
        return tuple(found) if isinstance(node, ast.List) else next(iter(found), None)
