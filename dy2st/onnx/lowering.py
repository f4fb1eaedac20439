"""Walk a graph, and hand each op to its rule. Control flow is lowered here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx

from ..errors import ConversionError, Site
from ..graph.lower.decompose import Unsupported, Value, apply_rule
from ..graph.lower.decompose.arrays import full, known_as, reshape
from ..graph.lower.decompose.registry import Lowered
from ..ir import Block, ListType, Op, Operand, Var, dtypes
from ..ir.constants import Array
from ..ir.flow import closure, flows
from ..ir.ops import base_name, info
from . import scans
from .builder import Builder, OptionalTensor, TensorSequence
from .registry import rule_for
from .schemas import element_type, real_dtype


def lower_block(graph: Builder, body: Block, weights: Mapping[int, Array]) -> None:
    """Fill the builder's scope, or raise one error for all the ops that cannot be lowered."""
    rankless = _rankless(body)
    lowering = _Lowering(graph, rankless, scans.extract_scans(body, rankless))
    graph.scope.inputs = lowering.declare(body.args)
    graph.weights.update({graph.scope.inputs[at]: array for at, array in weights.items()})
    graph.scope.outputs = [
        graph.emit("Optional", [y], [OptionalTensor(graph, y.dtype, y.shape)])[0]
        if y in graph.rankless
        else y
        for y in lowering.block(body)
    ]
    if lowering.refused:
        names = dict.fromkeys(site.note for site in lowering.refused)
        raise ConversionError(
            f"ONNX has no lowering for {', '.join(names)}",
            "Write these with other ops, or use `dy2st.save`, which keeps Paddle's own.",
            lowering.refused,
        )


class _Lowering:
    def __init__(
        self, graph: Builder, rankless: set[Var], scanned: Mapping[Op, list[scans.Scan]]
    ) -> None:
        self.graph, self.scanned = graph, scanned
        self.rankless = rankless
        self.values: dict[Var, Value] = {}
        # The values that stand for a variable. Their shapes are not refined again, since what one
        # branch learns of a shape need not hold in another.
        self.bound: set[Value] = set()
        self.undefined_values: set[Value] = set()
        self.omitted: dict[Var, Op] = {}  # the results that their op's rule left out
        self.refused: dict[Site, None] = {}

    def declare(self, variables: Sequence[Var]) -> list[Value]:
        for var in variables:
            dtype, shape = var.tensor.dtype, var.tensor.shape
            if _is_complex(var):
                dtype, shape = real_dtype(dtype), (*shape, 2)
            kind = TensorSequence if isinstance(var.type, ListType) else Value
            self.values[var] = kind(self.graph, dtype, shape)
            self.bound.add(self.values[var])
            if var in self.rankless:
                self.graph.rankless.add(self.values[var])
        return [self.values[var] for var in variables]

    def block(self, block: Block) -> list[Value]:
        for op in block.ops:
            self.graph.location = op.location
            if op.name == "if":
                self.branch(op)
            elif op.name == "while":
                self.loop(op)
            elif op.name == "undefined":
                self.undefined(op.results[0])
            else:
                try:
                    self.apply_rule(op)
                except Unsupported as error:
                    self.refuse(op, str(error))
                    self.declare(op.results)
        return [self.value(var) for var in block.results]

    def branch(self, op: Op) -> None:
        test = self.value(op.uses[0])
        if test.constant is not None and self.rankless.isdisjoint(op.results):
            taken = op.blocks[0 if test.constant.item() else 1]
            self.values.update(zip(op.results, self.block(taken), strict=True))
            return
        scopes = {}
        for name, block in zip(("then_branch", "else_branch"), op.blocks, strict=True):
            with self.graph.subgraph() as scopes[name]:
                scopes[name].outputs = self.block(block)
        self.graph.emit("If", [test], self.declare(op.results), "If", **scopes)
        # Rules read axes from constants, and flattening passes those from one `if` to the next.
        for var, *sides in zip(op.results, *(one.outputs for one in scopes.values()), strict=True):
            defined = [side for side in sides if side not in self.undefined_values]
            if len(defined) == 1 and defined[0].constant is not None and var not in self.rankless:
                self.values[var] = defined[0]

    def loop(self, op: Op) -> None:
        (block,) = op.blocks
        trip, running = Value(self.graph, "int64", ()), Value(self.graph, "bool", ())
        with self.graph.subgraph([trip, running, *self.declare(block.args)]) as body:
            body.outputs = self.block(block)
            body.outputs[0] = self.pinned(body.outputs[0], ())
            stacks = {scan.items: self.scan_outputs(scan) for scan in self.scanned.get(op, ())}
        test, *initial = (self.value(var) for var in op.uses)
        inputs = [None, self.pinned(test, ()), *initial]
        outputs = [*self.declare(op.results), *(y for ys in stacks.values() for y in ys)]
        self.graph.emit("Loop", inputs, outputs, body=body)
        for scan in self.scanned.get(op, ()):
            [items] = self.declare([scan.items])
            earlier = self.value(scan.earlier) if scan.earlier else None
            scans.fill(self.graph, items, earlier, *stacks[scan.items])

    def scan_outputs(self, scan: scans.Scan) -> list[Value]:
        """Have the open loop body give a scan's values, and return their stacks over the loop."""
        values = [self.value(var) for var in (scan.item, scan.flag) if var]
        self.graph.scope.outputs += values
        return [Value(self.graph, one.dtype, (None, *one.shape)) for one in values]

    def undefined(self, var: Var) -> None:
        (kind,) = self.declare([var])
        self.undefined_values.add(kind)
        if isinstance(kind, TensorSequence):
            self.graph.emit("SequenceEmpty", [], [kind], dtype=element_type(kind.dtype))
        else:
            zeros = full(self.graph, [1 if n is None else n for n in kind.shape], 0, kind.dtype)
            self.graph.emit("Identity", [zeros], [kind])

    def apply_rule(self, op: Op) -> None:
        is_complex = any(map(_is_complex, op.uses + op.results))
        rule = rule_for(op.name, is_complex=is_complex)
        if rule is None:
            raise Unsupported("on complex tensors" if is_complex else "")
        operands = [self.operand(operand, pin=not info(op).elementwise) for operand in op.inputs]
        try:
            made = apply_rule(rule, self.graph, op, operands)
        except onnx.shape_inference.InferenceError as error:
            raise Unsupported(f"on these operands ({error})") from error
        for var in op.results:
            if var in made:
                self.bind(var, made[var])
            else:
                self.omitted[var] = op

    def operand(self, operand: Operand, *, pin: bool) -> Lowered:
        """With `pin`, a tensor whose rank may differ at run time is given its declared shape."""

        def one(var: Var) -> Value:
            value = self.value(var)
            return self.pinned(value, [1]) if pin and var in self.rankless else value

        if isinstance(operand, Var):
            return one(operand)
        return None if operand is None else [one(var) for var in operand]

    def value(self, var: Var) -> Value:
        if var in self.omitted:
            self.refuse(self.omitted.pop(var), "with its working values read")
            self.declare([var])
        return self.values[var]

    def pinned(self, value: Value, shape: Sequence[int]) -> Value:
        if value in self.graph.rankless:
            return self.graph.Reshape(value, shape)
        return reshape(value, shape)

    def bind(self, var: Var, value: Value) -> None:
        declared = var.tensor
        if _is_complex(var):
            value = value.to(real_dtype(declared.dtype))
        elif var.type is declared and value.rank == len(declared.shape):
            if value not in self.bound:
                known_as(value, declared.shape)
        if var in self.rankless:
            self.graph.rankless.add(value)
        self.values[var] = value
        self.bound.add(value)

    def refuse(self, op: Op, circumstance: str) -> None:
        self.refused[Site(op.location, f"`{base_name(op)}` {circumstance}".rstrip())] = None


def _is_complex(var: Var) -> bool:
    return dtypes.is_complex(var.tensor.dtype)


def _rankless(body: Block) -> set[Var]:
    """The tensors of type `[1]` that control flow may fill with one of shape `[]`."""
    successors: defaultdict[Var, list[Var]] = defaultdict(list)
    given_scalars: list[Var] = []
    for op in body.walk():
        for target, sources in flows(op):
            for source in sources:
                (successors[source] if source.tensor.shape else given_scalars).append(target)
        for var in op.uses if info(op).elementwise else ():
            successors[var] += op.results

    def singles(variables: list[Var]) -> list[Var]:
        tensors = (var for var in variables if not isinstance(var.type, ListType))
        return [var for var in tensors if var.tensor.shape == (1,)]

    return closure(singles(given_scalars), lambda var: singles(successors[var]))
