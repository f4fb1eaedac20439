"""Leave outputs and inputs out of a saved program, as the options of `paddle.jit.save` ask."""

from __future__ import annotations

import collections
from collections.abc import Collection

import paddle

from ...bridge import stand_ins
from ...graph.simplify.dead_code import remove_dead_code
from ...ir import Graph, Op, Var
from ...ir.flow import closure, flows
from ...ir.ops import has_effect
from ...tracing.snapshot import Snapshot


def select_outputs(graph: Graph, output_spec: object) -> None:
    """Keep the results that are listed, by position or as items of a function's `outputs`."""
    if not isinstance(output_spec, list | tuple) or not output_spec:
        raise TypeError(f"`output_spec` must be a list of outputs, not {output_spec!r:.80}")
    results = graph.body.results
    if len(output_spec) == len(results) and all(map(_is_example, output_spec)):
        return  # A tensor does not tell which output it was, but these are all of them.
    graph.body.results = [results[_position(one, len(results))] for one in output_spec]


def _is_example(output: object) -> bool:
    return isinstance(output, paddle.Tensor)


def _position(output: object, count: int) -> int:
    position = output if type(output) is int else stand_ins.position_of(output)
    if position is None:
        raise ValueError(
            "`output_spec` takes positions, or items of a static function's `outputs`, and not a "
            f"{type(output).__name__}"
        )
    if not -count <= position < count:
        raise ValueError(f"`output_spec` has position {position}, but there are {count} outputs")
    return position


def passed_names(graph: Graph) -> list[str]:
    return [one.name for one in graph.inputs if one.weight is None]


def keep_inputs(snapshot: Snapshot, wanted: Collection[str]) -> list[str]:
    """Drop the passed inputs that are not wanted. Returns those that a result needs all the same.

    A check of a dropped input, such as that of a label's range, goes with it.
    """
    graph = snapshot.graph
    bare = graph.copy()
    remove_dead_code(bare, lambda op: False)
    uses = bare.body.use_counts()
    others = [at for at, name in enumerate(passed_names(graph)) if name not in wanted]
    needed = [graph.inputs[at].name for at in others if uses[bare.body.args[at]]]
    dropped = [at for at in others if not uses[bare.body.args[at]]]

    doomed = _dependants(graph, [graph.body.args[at] for at in dropped])
    remove_dead_code(graph, lambda op: has_effect(op) and op not in doomed)
    kept = [at for at in range(len(graph.inputs)) if at not in dropped]
    graph.body.args = [graph.body.args[at] for at in kept]
    graph.inputs = [graph.inputs[at] for at in kept]
    snapshot.dims = {kept.index(at): dims for at, dims in snapshot.dims.items() if at in kept}
    return needed


def _dependants(graph: Graph, sources: list[Var]) -> set[Var | Op]:
    """The variables and ops that need one of `sources`, if only to know whether they run."""
    users = collections.defaultdict[Var | Op, list[Var | Op]](list)
    for op in graph.body.walk():
        users[op] += [*op.results, *(inner for block in op.blocks for inner in block.ops)]
        read = [op.uses[0], op.blocks[0].results[0]] if op.name == "while" else op.uses
        for var in read:
            users[var].append(op)
        for target, origins in flows(op):
            for origin in origins:
                users[origin].append(target)
    return closure(sources, users.__getitem__)
