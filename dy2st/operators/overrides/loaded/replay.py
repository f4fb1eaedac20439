"""Add the listing of a loaded program to the trace.

Each op is made anew from its actual operands, since the types in a file are not to be trusted, and
since the caller may know sizes that the file leaves open. A loop's body is replayed until its types
reach a fixed point.

An in-place op that keeps a tensor's type becomes a `write`. Any other, and any change to a tensor
array, *rebinds* the listing's variable, which the control flow around it then carries.

Paddle's converter gives a loop a *placeholder* for each name that its body is the first to bind.
If the loop does not run, reading that name is an error, as it was in the Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import paddle

from ....bridge.recorder import without_auto_cast
from ....errors import ConversionError
from ....ir import Block, Graph, ListType, Op, TensorType, Type, Var, flat
from ....ir.constants import literal
from ....ir.flow import closure, sources_in
from ....ir.ops import base_name, info, keeps_state, view_of
from ...state.graph_value import Value
from ...state.staged_effects import defer
from ...tensors.values import (
    builder,
    constant,
    copy,
    count,
    detach,
    dims,
    emit,
    overwrite,
    raise_if,
    recorder,
    value_of,
)
from . import arrays, kernels
from .arrays import Held, Items

_Bindings = dict[Var, Held]
_RESHAPING = ("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "cast")


def replay(listing: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Trace a listing on a value for each of its inputs, and return its results."""
    with without_auto_cast():
        body = listing.body
        found = _Replay(body).block(body, body.results, dict(zip(body.args, inputs, strict=True)))
        return [copy(_tensor(found[var])) for var in body.results]


class _Replay:
    def __init__(self, body: Block) -> None:
        ops = list(body.walk())
        self._inputs, self._uses = set(body.args), body.use_counts()
        self._held: dict[Var, Held] = {}
        self._unbound: dict[Var, Value] = {}  # the test that a variable holds only a placeholder
        self._live, self._written = _live(ops, body.results), _written(ops)
        self._makers = {var: op for op in ops for var in op.results if var not in self._written}
        self._item_types = arrays.item_types(ops)

    def block(self, block: Block, receivers: list[Var], args: _Bindings) -> _Bindings:
        """Replay a block whose results go to `receivers`, and return what the live ones get."""
        self._held.update(args)
        for op in block.ops:
            with paddle.set_grad_enabled(paddle.is_grad_enabled() and op.differentiable):
                results = self._op(op)
            for var, held in zip(op.results, results, strict=True):
                if held is not None:
                    self._held[var] = self._settled(op, var, held)
            for output, operand in op.reuses.items() if self._rebinds(op) else ():
                [target], [new] = flat([op.inputs[operand]]), flat([op.outputs[output]])
                self._held[target] = self._held[new]
        pairs = zip(block.results, receivers, strict=True)
        sources = {receiver: var for var, receiver in pairs if receiver in self._live}
        self._check_bound(sources.values())
        return {receiver: self._held[var] for receiver, var in sources.items()}

    def _check_bound(self, read: Iterable[Var]) -> None:
        for var in filter(self._unbound.__contains__, read):
            text = "the loaded program reads a variable that only a loop binds, and it did not run"
            raise_if(self._unbound[var], UnboundLocalError(text))

    def _settled(self, op: Op, var: Var, held: Held) -> Held:
        """Make a result behave as the executor's does, if the program overwrites anything."""
        if isinstance(held, Items) or not self._written or not self._uses[var]:
            return held
        if view_of(op) and op.name != "detach":  # It is a view in eager mode alone.
            return copy(held)
        if var in self._written:  # Paddle would infer shapes from its first value.
            return value_of(recorder().var(held), stop_gradient=held.stop_gradient)
        return held

    def _op(self, op: Op) -> Sequence[Held | None]:
        given = [self._held.get(var) for var in op.uses]
        self._check_bound(op.uses[:1] if op.name == "while" else op.uses)
        match op.name, given:
            case "if", [test]:
                branches = [functools.partial(self.block, one, op.results, {}) for one in op.blocks]
                return self._if(op, _tensor(test), branches)
            case "while", [test, *_]:
                self._follow_placeholders(op, _tensor(test))
                return self._while(op, _tensor(test))
            case "pd_op.full", _ if not op.attrs["shape"] and (kind := op.results[0].tensor).shape:
                # A placeholder is a scalar, which claims the type of what the loop will bind.
                self._unbound[op.results[0]] = constant(True)
                return [paddle.zeros([1 if n is None else n for n in kind.shape], kind.dtype)]
            case "detach", [x]:
                return [detach(_tensor(x))]
            case "pd_op.pylayer", _:
                return self._pylayer(op)
            case "pd_op.assert", [test, *_]:
                error = ValueError("an assertion in the loaded program fails")
                raise_if(paddle.logical_not(paddle.all(_tensor(test))), error)
                return []
            case "pd_op.print", [x]:
                defer(print, *filter(None, [op.attrs["message"]]), x)
                return [x]
            case "pd_op.assign_out_", [x, target]:
                new = copy(_tensor(x))
                return [new if self._rebinds(op) else overwrite(_tensor(target), new)]
            case "pd_op.create_array", _:
                return [arrays.empty(self._item_types[op.results[0]])]
            case "pd_op.slice", _ if size := self._known_size(op):
                return [emit("full", [], size, paddle.int64, paddle.CPUPlace())]
        if any(isinstance(var.type, ListType) for var in op.uses + op.results):
            return arrays.apply(op, given, self._uses)
        if op.blocks:
            raise ConversionError(f"the loaded program's `{op.name}` cannot be read into a graph")
        values = {var: _tensor(held) for var, held in zip(op.uses, given, strict=True)}
        return kernels.apply(op, values, self._makers, in_place=not self._rebinds(op))

    def _rebinds(self, op: Op) -> bool:
        if not op.reuses:
            return False
        if op.name == "pd_op.assign_out_":
            new, target = op.uses
            is_sized = target.tensor.is_static or target in self._inputs
            return new.type != target.type or not is_sized
        return isinstance(op.uses[0].type, ListType) or base_name(op) in _RESHAPING

    def _known_size(self, op: Op) -> int | None:
        """The value of `shape(x)[axis]`, if the caller's sizes tell it."""
        shape, start = (self._makers.get(var) for var in op.uses[:2])
        if not (shape and start and shape.name == "pd_op.shape64") or op.results[0].tensor.shape:
            return None
        x, axis = self._held[shape.uses[0]], literal(start)
        if axis is None or isinstance(x, Items) or shape.uses[0] in self._written:
            return None
        return dict(enumerate(dims(x))).get(axis.item())

    def _pylayer(self, op: Op) -> list[Held | None]:
        results = self.block(op.blocks[0], op.results, {})
        if paddle.is_grad_enabled() and not all(held.stop_gradient for held in results.values()):
            raise ConversionError(
                "the loaded program has a `PyLayer`, whose backward function is not in the file",
                "Call it under `paddle.no_grad()`.",
            )
        return list(map(results.get, op.results))

    # Control flow

    def _rebound(self, op: Op) -> list[Var]:
        """The variables from outside an op that its blocks rebind."""
        inner = Block(ops=[op])
        changes = (one for one in inner.walk() if self._rebinds(one))
        targets = set(flat(one.inputs[at] for one in changes for at in one.reuses.values()))
        captures = (var for block in op.blocks for var in block.captures())
        return [var for var in dict.fromkeys(captures) if var in targets]

    def _if(
        self, op: Op, test: Value, branches: Sequence[Callable[[], _Bindings]]
    ) -> list[Held | None]:
        test = _test(test)
        rebound, used = self._rebound(op), [var for var in op.results if var in self._live]
        before = {var: self._held[var] for var in rebound}
        blocks, sides = [], []
        for branch in branches:
            self._held.update(before)
            with builder().block() as block:
                yielded = branch()
                sides.append(
                    [*map(yielded.__getitem__, used), *map(self._held.__getitem__, rebound)]
                )
                block.results = list(map(_var, sides[-1]))
            blocks.append(block)
        kinds = [
            _join(_var(a).type, _var(b).type) or _refuse(a, b) for a, b in zip(*sides, strict=True)
        ]
        results = builder().add("if", [_var(test)], kinds, blocks)
        joined = {
            var: _hold(result, a.stop_gradient and b.stop_gradient)
            for var, result, a, b in zip(used + rebound, results, *sides, strict=True)
        }
        self._held.update(joined)
        return [joined.get(var) for var in op.results]

    def _follow_placeholders(self, op: Op, test: Value) -> None:
        for initial, arg, result in zip(op.uses[1:], op.blocks[0].args, op.results, strict=True):
            if initial not in self._unbound or arg not in self._live:
                continue
            if self._uses[arg]:
                self._check_bound([initial])
            else:
                is_skipped = paddle.logical_not(_test(test))
                self._unbound[result] = paddle.logical_and(self._unbound[initial], is_skipped)

    def _while(self, op: Op, test: Value) -> list[Held | None]:
        [body] = op.blocks
        again = body.results[0]
        # Paddle's converter carries every name that the body binds, whatever it first holds.
        rows = zip(body.args, op.results, op.uses[1:], strict=True)
        live = [(arg, result, self._held[var]) for arg, result, var in rows if arg in self._live]
        if self._is_false(again):
            initial = {arg: held for arg, _, held in live}
            once = functools.partial(self.block, body, [again, *op.results], initial)
            return self._if(op, test, [once, lambda: {result: held for _, result, held in live}])
        rebound = self._rebound(op)
        live += [(var, var, self._held[var]) for var in rebound]
        carried = [row[0] for row in live]

        def iterate(state: Sequence[Held]) -> tuple[Value, list[Held]]:
            found = self.block(body, [again, *body.args], dict(zip(carried, state, strict=True)))
            return _tensor(self._held[again]), [found.get(var, self._held[var]) for var in carried]

        final = _loop(test, [row[2] for row in live], iterate)
        results = dict(zip((row[1] for row in live), final, strict=True))
        self._held.update(results)
        return [results.get(var) for var in op.results]

    def _is_false(self, test: Var) -> bool:
        maker = self._makers.get(test)
        if maker and maker.name == "pd_op.assign":
            return self._is_false(maker.uses[0])
        return maker is not None and (value := literal(maker)) is not None and not value.any()


def _loop(
    test: Value,
    initial: list[Held],
    iterate: Callable[[Sequence[Held]], tuple[Value, list[Held]]],
    may_peel: bool = True,
) -> list[Held]:
    kinds, stops = [_var(one).type for one in initial], [one.stop_gradient for one in initial]
    while True:
        with builder().block(*kinds) as body:
            again, following = iterate(list(map(_hold, body.args, stops)))
            body.results = list(map(_var, [_test(again), *following]))
        wider = [_join(kind, _var(one).type) for kind, one in zip(kinds, following, strict=True)]
        if None in wider:
            if not may_peel:
                _refuse(initial[wider.index(None)], following[wider.index(None)])
            return _peeled(test, initial, iterate)
        fewer = [stop and one.stop_gradient for stop, one in zip(stops, following, strict=True)]
        if (wider, fewer) == (kinds, stops):
            final = builder().add("while", list(map(_var, [_test(test), *initial])), kinds, [body])
            return list(map(_hold, final, stops))
        kinds, stops = list(filter(None, wider)), fewer


def _peeled(
    test: Value, initial: list[Held], iterate: Callable[[Sequence[Held]], tuple[Value, list[Held]]]
) -> list[Held]:
    """Replay a loop whose first iteration changes a rank or a dtype, as a sum from 0 does."""
    error = ConversionError(
        "a loop of the loaded program does not run on this input, and its results then have "
        "another rank or dtype than on others",
        "Before the loop, give each variable the rank and dtype that it has after it, as with "
        "`paddle.zeros`, and save the model again.",
    )
    raise_if(paddle.logical_not(test), error)
    return _loop(*iterate(initial), iterate, may_peel=False)


def _test(test: Value) -> Value:
    if not count(test) or count(test) == 1:
        return test
    raise_if(constant(True), ValueError("a test in the loaded program has more than one element"))
    return constant(False)


def _live(ops: Sequence[Op], results: list[Var]) -> set[Var]:
    """The variables that are read, directly or after control flow passes them on."""
    sources = sources_in(ops)
    read = list(results)
    for op in ops:
        if op.name == "while":
            read += [op.uses[0], op.blocks[0].results[0]]
        elif op.name == "if":
            read += op.uses
        else:
            read += [*op.uses, *(var for block in op.blocks for var in block.results)]
    return closure(read, sources.__getitem__)


def _written(ops: Sequence[Op]) -> set[Var]:
    """The tensors that an in-place op may change, directly or after control flow passes them on."""
    sources = sources_in(ops)
    sources.update({op.results[0]: op.uses for op in ops if op.name == "detach"})
    changing = (op for op in ops if not (info(op).has_statistics and keeps_state(op)))
    targets = flat(op.inputs[position] for op in changing for position in op.reuses.values())
    return closure(
        (var for var in targets if isinstance(var.type, TensorType)), sources.__getitem__
    )


def _join(first: Type, second: Type) -> Type | None:
    if isinstance(first, ListType) and isinstance(second, ListType):
        item = arrays.join(first.item, second.item)
        return item and ListType(item)
    if isinstance(first, TensorType) and isinstance(second, TensorType):
        return arrays.join(first, second)
    return None


def _refuse(first: Held, second: Held) -> Type:
    raise ConversionError(
        f"a value in the loaded program is {_var(first).type} on one path and "
        f"{_var(second).type} on another, and one graph needs one dtype and rank for it"
    )


def _var(held: Held) -> Var:
    return held.var if isinstance(held, Items) else recorder().var(held)


def _hold(var: Var, stop_gradient: bool) -> Held:
    if isinstance(var.type, ListType):
        return Items(var, stop_gradient)
    return value_of(var, stop_gradient=stop_gradient)


def _tensor(held: Held | None) -> Value:
    if held is None or isinstance(held, Items):
        raise ConversionError("the loaded program has a tensor array where a tensor is needed")
    return held
