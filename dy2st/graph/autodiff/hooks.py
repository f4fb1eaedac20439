"""Move each hook to the definition of its tensor, so that it covers the earlier uses too.

A trace leaves a `custom_gradient` where `register_hook` was called, and nothing uses its result.
Whatever the hook needs that is computed between the two points, its block computes again.
"""

from __future__ import annotations

from ...errors import ConversionError, Site
from ...ir import Block, Graph, Op, Var, flat, renamed
from ...ir.flow import Path, paths_to
from ...ir.ops import has_effect
from ...ir.passes import after_pass
from ..marks import Mark, Origins, mark_of, marked
from .stages import is_bypassed


def place_hooks(graph: Graph) -> None:
    """Place the hooks of a pure graph. Those of one tensor run in the order they were added."""
    body, origins = graph.body, Origins(graph.body)
    rewritten = {op.results[0]: op.uses[0] for op in marked(body, Mark.REWRITTEN).values()}
    roots = list(flat(op.inputs[0] for op in body.walk() if op.name in ("grad", "backward")))
    placements = []
    for path in list(paths_to(body, lambda op: mark_of(op) is Mark.HOOK)):
        hook = path[-1][1]
        var = hook.uses[0]
        while var in rewritten:
            var = rewritten[var]
        if is_bypassed(body, var, origins.of(var) - {var}, [*body.results, *roots]):
            raise _refusal(hook, "a tensor-dependent `if` or loop has also used the tensor")
        placements.append((_hoist(path, var), hook, var))
    for home, hook, var in placements:
        _insert(home, hook, var)
    after_pass("place_hooks", graph)


def _hoist(path: Path, var: Var) -> Block:
    """Take a hook out, and make its block valid at the definition of `var`. Returns that block."""
    home, hook = path.pop()
    position = home.ops.index(hook)
    del home.ops[position]
    while True:
        earlier = home.ops[:position]
        start = next((at + 1 for at, op in enumerate(earlier) if var in op.results), 0)
        _compute_again(hook, earlier[start:])
        if start or var in home.args:
            return home
        branch, (home, holder) = home, path.pop()
        if holder.name != "if":
            raise _refusal(hook, "it is added in a tensor-dependent loop to an earlier tensor")
        _make_conditional(hook, holder, branch)
        position = home.ops.index(holder)


def _compute_again(hook: Op, ops: list[Op]) -> None:
    """Give a hook's block its own copies of those ops that it depends on."""
    [block] = hook.blocks
    needed, chosen = set(block.captures()), list[Op]()
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            chosen.insert(0, op)
            needed.update(Block(ops=[op]).captures())
    copies = Block(ops=chosen).copy(names := dict[Var, Var]())
    if any(map(has_effect, copies.walk())):
        raise _refusal(hook, "it depends on a random number or a print that follows the tensor")
    block.rename(names)
    block.ops[:0] = copies.ops


def _make_conditional(hook: Op, choice: Op, branch: Block) -> None:
    [block] = hook.blocks
    [gradient], result = block.args, Var(block.args[0].type)
    hooked = Block([], block.ops, block.results)
    arms = [hooked if arm is branch else Block(results=[gradient]) for arm in choice.blocks]
    block.ops, block.results = [Op("if", choice.inputs[:1], [result], {}, arms)], [result]


def _insert(home: Block, hook: Op, var: Var) -> None:
    """The later a hook is inserted, the nearer it lies to the definition, and the later it runs."""
    home.rename({var: hook.results[0]})
    for op in home.walk():
        if op.name in ("grad", "backward"):  # These give what the tensor's hooks return.
            op.inputs[2] = renamed(op.inputs[2], {hook.results[0]: var})
    hook.inputs = [(var,), (var,)]
    home.insert_after_definitions({var: [hook]})


def _refusal(hook: Op, reason: str) -> ConversionError:
    return ConversionError(
        f"this hook cannot see the whole gradient of its tensor, because {reason}",
        "Add the hook where the tensor is computed.",
        [Site(hook.location)],
    )
