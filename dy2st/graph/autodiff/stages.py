"""Divide a graph among several autograd nodes, so that each result sees all of its gradient.

In eager mode, what reaches `y` in `h = f(x); y = g(h); return y, h` goes on through the tensor `h`,
where a hook, `retain_grads` or `paddle.grad` can watch it. So `f` and `g` are two *stages*, each
with a backward program and a node of its own. The forward program stays one. A value that a later
stage takes from an earlier one is a *cut*, and becomes a hidden result unless it is a result.

Results that share no op are in different stages too, since a `backward()` through one must neither
use up the history of the other nor give it zeros.

An `if` or a loop lies in one stage. A result that it has also used for another is *entangled*: all
gradients of the inputs are right, but the result's own lacks a part, so it may not be watched.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...errors import ConversionError, Location, Site
from ...ir import Block, Graph, ListType, Op, Var
from ...ir.flow import closure
from ...ir.ops import base_name, moved
from ..marks import Mark, Origins, mark_of, marked
from .activity import active_variables

MOST_STAGES = 32  # Each costs a compilation, and a node on every call.


@dataclass(frozen=True, slots=True)
class Stage:
    ops: list[int]  # positions in the graph's body
    seeded: list[int]  # the positions of its results that have a gradient
    cuts: list[int]  # the positions of the results that it is computed from


@dataclass(slots=True)
class Roles:
    """The positions of the results that need more than a place in the autograd graph."""

    leaves: list[int] = field(default_factory=list)
    retained: list[int] = field(default_factory=list)
    entangled: dict[int, Location | None] = field(default_factory=dict)


def sources_of(graph: Graph) -> list[Var]:
    """The variables at which gradients end: inputs, and the leaves that `pin_results` found."""
    inputs = zip(graph.body.args, graph.inputs, strict=True)
    leaves = [op.results[0] for op in graph.body.ops if mark_of(op) is Mark.PINNED_LEAF]
    return [var for var, one in inputs if one.requires_grad] + leaves


def pin_results(graph: Graph) -> Roles:
    """Give each result an identity that simplifying keeps, and find what role it plays.

    Without it, a result and its `clone()` would become one variable.
    """
    body, roles = graph.body, Roles()
    origins = Origins(body)
    active = active_variables(body.ops, sources_of(graph))
    flagged = marked(body, Mark.LEAF)
    for var in [var for op in body.ops for var in op.results if flagged and var in body.results]:
        if var not in active and flagged.keys() & origins.of(var):
            roles.leaves.append(body.results.index(var))
            _pin(body, [var], Mark.PINNED_LEAF)
            active, origins = active_variables(body.ops, sources_of(graph)), Origins(body)

    outputs = {at: var for at, var in enumerate(body.results) if var in active}
    retained = marked(body, Mark.RETAINED)
    for op in body.walk() if retained else ():
        if lost := retained.keys() & moved(op):
            raise _unseen(retained[lost.pop()])
    hooked = marked(body, Mark.HOOK)
    for at, var in outputs.items():
        names = origins.of(var)
        asked = [retained[one] for one in names if one in retained]
        roles.retained += [at] * bool(asked)
        asked += [flagged[one] for one in names if one in flagged and at in roles.leaves]
        earlier = (names - {var}) & (active | flagged.keys())
        if is_bypassed(body, var, earlier, outputs.values()):
            if asked:
                raise _unseen(asked[0])
            roles.entangled[at] = next(op.location for op in body.ops if var in op.results)
        elif hooks := names & hooked.keys():  # A later hook would run first.
            roles.entangled[at] = hooked[hooks.pop()].location

    ends = set(sources_of(graph))
    inner = [var for var in dict.fromkeys(outputs.values()) if var not in ends]
    if len(inner) > 1 and max(map(body.use_counts().__getitem__, inner)) > 1:
        _pin(body, inner, Mark.PINNED)
    return roles


def _pin(body: Block, variables: list[Var], mark: Mark) -> None:
    locations = {var: op.location for op in body.ops for var in op.results}
    pins = {}
    for var in variables:
        gradient = Var(var.type)
        sources = () if mark is Mark.PINNED_LEAF else (var,)
        backward = Block([gradient], [], [gradient] * len(sources))
        pin = Op("custom_gradient", [sources, (var,)], [Var(var.type)], {"mark": mark}, [backward])
        pin.location, pins[var] = locations[var], [pin]
    body.rename({var: pin.results[0] for var, [pin] in pins.items()})
    body.insert_after_definitions(pins)


def is_bypassed(body: Block, var: Var, origins: set[Var], outputs: Iterable[Var]) -> bool:
    """True if a gradient may go from `outputs` to a tensor's `origins` without passing `var`."""
    others = set(outputs) - {var}
    if not origins or not others:
        return False
    detour = body.copy(names := dict[Var, Var]())
    for loop in (op for op in detour.walk() if op.name == "while"):
        if names[var] in (block := loop.blocks[0]).args:
            slot = block.args.index(names[var]) + 1
            loop.inputs[slot] = block.results[slot] = Var(var.type)
    detour.rename({names[var]: Var(var.type)})
    reached = active_variables(detour.ops, [names[one] for one in origins])
    return any(names[one] in reached for one in others)


def _unseen(op: Op) -> ConversionError:
    return ConversionError(
        "this tensor cannot be given its gradient, because a tensor-dependent `if` or loop both "
        "uses it and hands it on",
        "Make it before the `if` or the loop, or call `paddle.grad` in the converted function.",
        [Site(op.location)],
    )


def find_stages(graph: Graph, roles: Roles) -> list[Stage]:
    """Divide the ops into stages, earliest first, and add the hidden results to the graph."""
    body = graph.body
    active = active_variables(body.ops, sources_of(graph))
    operands = _useful_operands(body, active)
    reshapes = _reshaped_inputs(body, operands)
    for op in reshapes.values():
        del operands[op]
    # The graph of a higher derivative still has the pins of results that it does not give.
    pins = (op for op in operands if mark_of(op) is Mark.PINNED)
    pinned = {op.results[0]: op for op in pins if op.results[0] in body.results}
    leaves = {body.results[at] for at in roles.leaves}

    def divide(pins: Iterable[Var]) -> tuple[dict[Var, int], list[set[Var]]]:
        """The stage that defines each variable, and the cuts of each stage."""
        after = dict.fromkeys(pins, 1)
        levels, cuts = dict.fromkeys(leaves, -1), defaultdict[int, set[Var]](set, {0: set()})
        for op, used in operands.items():
            level = max([0, *(levels.get(var, 0) + after.get(var, 0) for var in used)])
            cuts[level].update(var for var in used if levels.get(var, level) < level)
            levels.update(dict.fromkeys(op.results, level))
        return levels, [cuts[level] for level in range(len(cuts))]

    levels, cuts = divide(pinned)
    crossing = set[Var]().union(*cuts)
    if len(cuts) > MOST_STAGES or any(isinstance(var.type, ListType) for var in crossing):
        for var in crossing.intersection(pinned):
            roles.entangled[body.results.index(var)] = pinned[var].location
        levels, cuts = divide(())
        crossing = cuts[0]
    body.results += [var for var in levels if var in crossing and var not in body.results]

    groups = [[op for op in operands if levels[op.results[0]] == n] for n in range(len(cuts))]
    parts = [part for ops in groups for part in _connected(ops, operands)]
    positions = {op: at for at, op in enumerate(body.ops)}
    seeded = [(at, v) for at, v in enumerate(body.results) if v in active and v.type.is_inexact]
    stages: list[Stage] = []
    for ops in parts if 0 < len(parts) <= MOST_STAGES else groups:
        own = {var for op in ops for var in op.results}
        used = {var for op in ops for var in operands[op]} - own
        ops = [*(reshapes[var] for var in used & reshapes.keys()), *ops]
        # The first stage also passes on the inputs that are results.
        results = [at for at, var in seeded if var in own or not (stages or var in levels)]
        taken = map(body.results.index, used & levels.keys())
        stages.append(Stage(sorted(map(positions.__getitem__, ops)), results, sorted(taken)))
    return stages


def _reshaped_inputs(body: Block, operands: dict[Op, list[Var]]) -> dict[Var, Op]:
    """Ops that join no stages, since each can have them. Two calls of a convolution share one."""
    inputs, results = set(body.args), set(body.results)
    return {
        op.results[0]: op
        for op, used in operands.items()
        if base_name(op) == "reshape" and inputs.issuperset(used) and op.results[0] not in results
    }


def _connected(ops: list[Op], operands: dict[Op, list[Var]]) -> list[list[Op]]:
    """Divide some ops into the groups between which no gradient flows, and keep their order."""
    makers = {var: op for op in ops for var in op.results}
    neighbours = defaultdict[Op, list[Op]](list)
    for op in ops:
        for maker in (makers[var] for var in operands[op] if var in makers):
            neighbours[op].append(maker)
            neighbours[maker].append(op)
    firsts, groups = dict[Op, Op](), defaultdict[Op, list[Op]](list)
    for op in ops:
        if op not in firsts:
            firsts.update(dict.fromkeys(closure([op], neighbours.__getitem__), op))
        groups[firsts[op]].append(op)
    return list(groups.values())


def _useful_operands(body: Block, active: set[Var]) -> dict[Op, list[Var]]:
    """The ops that a result's gradient may pass, in order, each with its active operands."""
    wanted, found = active.intersection(body.results), {}
    for op in reversed(body.ops):
        if not wanted.isdisjoint(op.results) and mark_of(op) is not Mark.PINNED_LEAF:
            found[op] = [var for var in Block(ops=[op]).captures() if var in active]
            wanted.update(found[op])
    return dict(reversed(found.items()))
