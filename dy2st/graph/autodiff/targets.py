"""The tensors that `paddle.grad` is asked about, its *targets*, and their other names.

Eager mode gives a tensor object the gradient of all its uses, and a graph gives a variable that of
its own. The two differ if the tensor is also used as another variable.
"""

from __future__ import annotations

from ...errors import ConversionError, Site
from ...ir import Graph, Op, Var, flat
from ..marks import Origins
from .backward import History
from .stages import is_bypassed


def check_targets(graph: Graph) -> dict[Op, tuple[list[int], list[int]]]:
    """Refuse a target that is used both before and after control flow has handed it on.

    Only a call can tell whether one input is another, or was computed from it. So this returns, for
    each `grad` op of a pure graph, the positions of the inputs that it involves, and of those among
    them that may be its targets.
    """
    body, found = graph.body, {}
    origins, history = Origins(body), History(body.ops)
    for op in (op for op in body.walk() if op.name == "grad"):
        roots = list(flat(op.inputs[:1]))
        names = {var: origins.with_inputs(var) for var in flat(op.inputs[2:])}
        if any(is_bypassed(body, var, names[var] - {var}, roots) for var in names):
            raise ConversionError(
                "`paddle.grad` cannot see the whole gradient of this input, which is also used "
                "before a tensor-dependent `if` or loop hands it on",
                "Take the gradient where the tensor is computed, or hand on a `.clone()`.",
                [Site(op.location)],
            )
        targets = set[Var]().union(*names.values())
        sources = targets | history.possible_sources(*roots)
        found[op] = _positions(sources, body.args), _positions(targets, body.args)
    return found


def _positions(variables: set[Var], inputs: list[Var]) -> list[int]:
    return [at for at, var in enumerate(inputs) if var in variables]
