"""Change the layout in which a graph takes its images, by transposing them as they arrive.

>>> from dy2st.ir.text import show
>>> show(lambda graph: relayout(graph, "NHWC"), '''
... (%image: float32[1, 3, 8, 8]) {
...   %y: float32[1, 3, 8, 8] = pd_op.relu(%image)
... } -> %y''')
(%0: float32[1, 8, 8, 3]) {
  %image: float32[1, 3, 8, 8] = pd_op.transpose(%0, perm=(0, 3, 1, 2))
  %y: float32[1, 3, 8, 8] = pd_op.relu(%image)
} -> %y
"""

from __future__ import annotations

import collections
from collections.abc import Iterator

import paddle

from ..bridge.recorder import recording
from ..ir import Block, Graph, Op, TensorType, Var
from ..ir.flow import flows
from ..ir.ops import info
from ..ir.passes import after_pass

CHANNEL_AXES = {"NCHW": 1, "NHWC": 3}


def relayout(graph: Graph, layout: str) -> dict[int, list[int]]:
    """Make the passed images arrive in `layout`. Returns the axis order of each, new from old."""
    args, channels = graph.body.args, channel_axes(graph)
    candidates = [i for i, one in enumerate(graph.inputs) if one.weight is None and _is_4d(args[i])]
    # Where no op tells, Paddle's default layout is meant.
    images = {i: channels[args[i]] for i in candidates if args[i] in channels}
    orders, prologue = {}, Block()
    for position, channel in (images or dict.fromkeys(candidates, 1)).items():
        order = orders[position] = [axis for axis in range(4) if axis != channel]
        order.insert(CHANNEL_AXES[layout], channel)
        if order != sorted(order):
            image = args[position]
            shape = tuple(image.tensor.shape[axis] for axis in order)
            args[position] = Var(TensorType(image.tensor.dtype, shape))
            with recording(prologue) as recorder:
                paddle.transpose(recorder.value(args[position]), [*map(order.index, range(4))])
            prologue.ops[-1].outputs = [image]
    graph.body.ops[:0] = prologue.ops
    after_pass("relayout", graph)
    return orders


def channel_axes(graph: Graph) -> dict[Var, int]:
    """Where values keep their channels, by the nearest op that states a layout."""
    found: dict[Var, int] = {}
    links = collections.defaultdict[Var, list[tuple[Var, list[int]]]](list)
    for op in graph.body.walk():
        stated = op.attrs.get("data_format", op.attrs.get("data_layout"))
        if stated in CHANNEL_AXES:
            for var in filter(_is_4d, [*op.uses[:1], *op.results[:1]]):
                found.setdefault(var, CHANNEL_AXES[stated])
            continue
        for source, result in _links(op):
            if _is_4d(source) and _is_4d(result):
                order = [axis % 4 for axis in op.attrs.get("perm", range(4))]
                links[result].append((source, order))
                links[source].append((result, [*map(order.index, range(4))]))
    pending = collections.deque(found)
    while pending:
        var = pending.popleft()
        for neighbour, axes in links[var]:
            if neighbour not in found:
                found[neighbour] = axes[found[var]]
                pending.append(neighbour)
    return found


def _links(op: Op) -> Iterator[tuple[Var, Var]]:
    """Pairs of values whose axes mean the same, but for a transpose."""
    if op.blocks:
        yield from ((source, target) for target, sources in flows(op) for source in sources)
    elif not info(op).regroups:
        yield from ((source, result) for source in op.uses for result in op.results)


def _is_4d(var: Var) -> bool:
    return len(var.tensor.shape) == 4
