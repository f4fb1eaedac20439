"""The `backward` op: which leaves it reaches, and what it leaves of the autograd graph.

A *leaf* is a tensor that collects a gradient, such as a parameter. While a function is traced,
`possible_sources` and `certain_sources` tell which leaves a loss leads back to. Once the graph is
pure, `resolve_backward` checks each op and turns it into a `grad`.

Unless it retains the graph, a backward pass *spends* the ops that it goes through: eager mode frees
what they saved, and raises if another pass comes that way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ...errors import ConversionError, Site
from ...ir import Block, Graph, Op, Var, flat
from ...ir.flow import closure, flows, paths_to
from ...ir.ops import info, is_kernel, moved
from ...ir.passes import after_pass
from .activity import active_variables, differentiable_inputs, differentiable_outputs


class History:
    """The edges along which gradients flow back through some ops, which may include `write`s."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.makers: dict[Var, Op] = {}
        self._origins = defaultdict[Var, list[Var]](list)
        self._rewritten: set[Var] = set()
        same, writes = defaultdict[Var, list[Var]](list), []
        for op in Block(ops=list(ops)).walk():
            self.makers.update(dict.fromkeys(op.results, op))
            if op.name == "write" and op.differentiable:
                writes.append(op.uses)
            for target, origins in [*flows(op), *((var, moved(op)) for var in op.results)]:
                self._origins[target] += origins
                for origin in origins:
                    same[origin].append(target)
                    same[target].append(origin)
        for target, new in writes:  # Any variable that may be the same object takes on the history.
            for var in closure([target], same.__getitem__):
                self._origins[var].append(new)
                self._rewritten.add(var)

    def possible_sources(self, *roots: Var, stops: Collection[Var] = ()) -> set[Var]:
        """All that `roots` lead back to on some path, without going past `stops`."""

        def before(var: Var) -> list[Var]:
            return [] if var in stops else self._origins[var] + self._operands(var)

        return {var for var in closure(roots, before) if var.type.is_inexact}

    def is_handed_on(self, var: Var) -> bool:
        """True if `var` may be the very tensor that an earlier variable is."""
        return bool(self._origins[var])

    def certain_sources(self, root: Var) -> set[Var]:
        """Variables that `root` leads back to on every path. Only kernels are followed."""

        def before(var: Var) -> list[Var]:
            op = self.makers.get(var)
            is_plain = op and is_kernel(op) and var not in self._rewritten
            return self._operands(var) if is_plain else []

        return closure([root], before)

    def _operands(self, var: Var) -> list[Var]:
        op = self.makers.get(var)
        operands = differentiable_inputs(op) if op and var.type.is_inexact else []
        return operands if op and operands and var in differentiable_outputs(op) else []


def resolve_backward(graph: Graph, leaves: Collection[int]) -> list[int]:
    """Turn each `backward` op of a pure graph into a `grad`, and cut the history that is spent.

    `leaves` has the positions of results that only replace a leaf's contents, and so need no
    history either. Returns the positions of the other results that lead back to a spent op,
    or to a weight as it was before an update.
    If no result has a history left, no input requires a gradient any more.
    """
    body, history = graph.body, History(graph.body.ops)
    inputs = dict(zip(body.args, graph.inputs, strict=True))
    trained = {var: one.name for var, one in inputs.items() if one.requires_grad}
    active = active_variables(body.ops, trained)
    spent: dict[Var, tuple[Op, Block]] = {}
    paths = list(paths_to(body, lambda op: op.name == "backward"))
    for path in paths:
        op, blocks = path[-1][1], [block for block, _ in path]
        roots, _, targets = (list(flat([operand])) for operand in op.inputs)
        reached = history.possible_sources(*roots, stops=targets) - {*targets}
        _check_reach(op, reached, trained, [var for one in blocks[1:] for var in one.args], active)
        if any(var in body.results and var not in inputs and var not in active for var in targets):
            raise ConversionError(
                "a tensor that is made in the function gets a gradient, and outlives the call",
                "Return its `.grad` and its `.detach()`, or make it outside the function.",
                [Site(op.location)],
            )
        passed = (reached & active_variables(body.ops, targets)).intersection(history.makers)
        _check_dense(op, [history.makers[var] for var in passed])
        earlier = map(spent.__getitem__, passed & spent.keys())
        _check_unspent(op, [first for first, block in earlier if block in blocks])
        if not op.attrs["retain_graph"]:
            spent.update(dict.fromkeys(passed, (op, blocks[-1])))
    for *_, (_, op) in paths:
        op.name, op.attrs = "grad", {"create_graph": False}
    lost = active_variables(body.ops, [*spent, *_outdated(body, history)])
    positions = [at for at, var in enumerate(body.results) if var in lost and at not in leaves]
    _detach_results(body, [*positions, *leaves])
    if active_variables(body.ops, trained).isdisjoint(body.results):
        graph.inputs = [replace(one, requires_grad=False) for one in graph.inputs]
    after_pass("resolve_backward", graph)
    return positions


def _outdated(body: Block, history: History) -> list[Var]:
    """What kernels computed from a weight before an optimizer's step.

    Eager mode would take their gradients with the new weight, which a graph cannot imitate.
    """
    weights = [op.uses[0] for op in body.walk() if info(op).updates_weight]
    old = history.possible_sources(*weights)
    users = [op for op in body.walk() if is_kernel(op) and not old.isdisjoint(op.uses)]
    users = [op for op in users if not old.isdisjoint(differentiable_inputs(op))]
    return [var for op in users for var in differentiable_outputs(op)]


def _check_reach(
    op: Op, reached: set[Var], trained: dict[Var, str], carried: list[Var], active: set[Var]
) -> None:
    """A backward pass must end at its leaves as they are now, within its own iteration."""
    if any(var in reached and var in active for var in carried):
        raise ConversionError(
            "`backward()` would have to go back through earlier iterations of the "
            "tensor-dependent loop that it is in",
            "Detach what the loop carries, or call it after the loop.",
            [Site(op.location)],
        )
    for var, name in trained.items():
        if var in reached:
            raise ConversionError(
                f"`backward()` goes through a use of `{name}`, which has been changed since",
                "Call it before the update, or compute the loss again after it.",
                [Site(op.location)],
            )


def _check_dense(op: Op, passed: list[Op]) -> None:
    """Optimizers treat the rows that a sparse gradient lacks otherwise than rows of zeros."""
    for one in passed:
        if one.attrs.get("sparse") or one.name == "pd_op.sparse_weight_embedding":
            raise ConversionError(
                "`backward()` cannot give an embedding a sparse gradient inside a graph",
                "Use `sparse=False`.",
                [Site(one.location), Site(op.location)],
            )


def _check_unspent(op: Op, earlier: list[Op]) -> None:
    if earlier:
        raise ConversionError(
            "`backward()` goes through ops that an earlier `backward()` has been through",
            "Pass `retain_graph=True` to the first, or detach what the two losses share.",
            [Site(earlier[0].location, "the first"), Site(op.location, "the second")],
        )


def _detach_results(body: Block, positions: Iterable[int]) -> None:
    for position in positions:
        var = body.results[position]
        body.results[position] = Var(var.type)
        body.ops.append(Op("detach", [var], [body.results[position]]))
