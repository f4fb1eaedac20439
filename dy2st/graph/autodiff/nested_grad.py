"""Expand the `grad` ops that `paddle.grad` leaves in a converted function.

>>> from dy2st.ir.text import show
>>> show(expand_gradients, '''
... (%x: float32[2], %dy: float32[2]) {
...   %y: float32[2] = pd_op.sin(%x)
...   %dx: float32[2] = grad([%y], [%dy], [%x], create_graph=False)
... } -> %dx''')
(%x: float32[2], %dy: float32[2]) {
  %y: float32[2] = pd_op.sin(%x)
  %0: float32[2] = pd_op.cos(%x)
  %1: float32[2] = pd_op.multiply(%dy, %0)
  %2: float32[2] = detach(%1)
} -> %2
"""

from __future__ import annotations

from ...errors import ConversionError, Location, Site
from ...ir import Block, Graph, Var, flat
from ...ir.flow import Path, paths_to
from ...ir.passes import after_pass
from ..recurrent import expand_recurrences, is_recurrence
from ..tuning import PORTABLE, Tuning
from .activity import active_variables
from .cotangents import Cotangent, Cotangents
from .reverse import reversing


def expand_gradients(graph: Graph, tuning: Tuning = PORTABLE) -> set[tuple[Location | None, int]]:
    """Replace every `grad` op by the ops that compute it.

    An op's attribute `assumed` has the positions of the targets that its trace took to have a
    gradient on every path. Returns those that do not, each after its op's location.
    """
    if any(map(is_recurrence, graph.body.walk())):
        expand_recurrences(graph, _beyond_kernels(graph.body, tuning))
    doubtful = set()
    while path := next(paths_to(graph.body, lambda op: op.name == "grad"), None):
        op = path[-1][1]
        found, xs = _expand(path, tuning), list(flat(op.inputs[2:]))
        for at in op.attrs.get("assumed", ()):
            if xs[at] not in found or found[xs[at]].present:
                doubtful.add((op.location, at))
    after_pass("expand_gradients", graph)
    return doubtful


def _beyond_kernels(body: Block, tuning: Tuning) -> set[Var]:
    """The active variables of the gradients for which Paddle's kernels will not do."""
    grads = [op for op in body.walk() if op.name == "grad"]
    chosen = [op for op in grads if op.attrs["create_graph"] or not tuning.gradient_kernels]
    return active_variables(body.ops, flat(op.inputs[-1] for op in chosen))


def _expand(path: Path, tuning: Tuning) -> Cotangents:
    body, (home, op) = path[0][0], path[-1]
    ys, dys, xs = (list(flat([operand])) for operand in op.inputs)
    earlier = [before for block, holder in path for before in block.ops[: block.ops.index(holder)]]
    backward, create_graph = Block(), op.attrs["create_graph"]
    active = active_variables(body.ops, xs)
    with reversing(body, active, backward, tuning, create_graph=create_graph) as reversal:
        algebra, build = reversal.algebra, reversal.algebra.build
        found = reversal.walk(earlier, list(zip(ys, map(Cotangent, dys), strict=True)))
        _refuse_earlier_iterations(path, xs, found)
        for x in xs:
            dx = algebra.or_zeros(found[x]) if x in found else algebra.zeros(x)
            backward.results.append(dx if create_graph else build.op("detach", [dx], dx.type))
        for x in xs[: len(op.results) - len(xs)]:
            backward.results.append(algebra.flags(found[x], x) if x in found else build.flag(False))
    position = home.ops.index(op)
    home.ops[position : position + 1] = backward.ops
    home.rename(dict(zip(op.results, backward.results, strict=True)))
    return found


def _refuse_earlier_iterations(path: Path, xs: list[Var], found: Cotangents) -> None:
    """A gradient taken in a loop may not lead back into that loop's earlier iterations."""
    for depth, (_, loop) in enumerate(path):
        if loop.name != "while":
            continue
        body = path[depth + 1][0]
        outer = set(xs).intersection(body.captures())
        through = active_variables(path[0][0].ops, outer)
        if any(var in found and var in through for var in body.args):
            raise ConversionError(
                "`paddle.grad` would have to go back through earlier iterations of the "
                "tensor-dependent loop that it is in",
                "Detach what the loop carries, or take the gradient after the loop.",
                [Site(loop.location), Site(path[-1][1].location)],
            )
