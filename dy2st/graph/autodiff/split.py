"""Split a graph into a forward one and the backward one that `loss.backward()` runs later.

The forward graph gains results for the residuals, here the sine, and the backward one takes them
after its seeds:

>>> from dy2st.ir.text import parse
>>> graph = parse('''
... (%x: float32[2]) {
...   %sin: float32[2] = pd_op.sin(%x)
...   %y: float32[2] = pd_op.cos(%sin)
... } -> %y''')
>>> graph.inputs = [Input("x", requires_grad=True)]
>>> split = split_gradients(graph, Tuning())
>>> print(split.forward, split.backward, sep="\\n")
(%0: float32[2]) {
  %1: float32[2] = pd_op.sin(%0)
  %2: float32[2] = pd_op.cos(%1)
} -> %2, %1
(%0: float32[2], %1: float32[2], %2: float32[2]) {
  %3: float32[2] = pd_op.cos_grad(%1, %0)
  %4: float32[2] = pd_op.sin_grad(%2, %3)
} -> %4
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...bridge.vjp import recording_gradients
from ...errors import ConversionError, Site
from ...ir import FLAG, Block, Graph, Input, Op, Var, builder
from ...ir.ops import calls_python, is_random
from ...ir.passes import after_pass
from ..simplify.pipeline import optimize
from ..tuning import Tuning
from .activity import active_variables
from .builder import Builder
from .cotangents import Cotangent
from .nested_grad import expand_gradients
from .packing import bundles, pack, unpack
from .reverse import reversing
from .tapes import require_tensors


@dataclass(frozen=True, slots=True)
class Split:
    """The two halves, and how they fit together.

    `forward` returns the original results, then the flags, then the saved values. `backward` takes
    a seed for each of `seeded`, the saved values, the inputs in `kept`, and, if there are several
    seeds, whether each was given. It returns a gradient for each of `targets`, then the flags.

    A flag says whether the taken path gave an input a gradient. The forward's flags suppose that
    every seed will be given, and the backward has flags only if one may not be.
    """

    forward: Graph
    backward: Graph
    seeded: list[int]  # the positions of the results that have a gradient
    targets: dict[int, int | None]  # the position of an input that has one -> that of its flag
    flag_count: int
    kept: list[int]


def split_gradients(graph: Graph, tuning: Tuning) -> Split:
    """Differentiate a pure graph, which becomes the forward half."""
    body = graph.body
    sources = [var for var, one in zip(body.args, graph.inputs, strict=True) if one.requires_grad]
    active = active_variables(body.ops, sources)
    results = enumerate(body.results)
    seeded = {at: var for at, var in results if var in active and var.type.is_inexact}
    seeds = [Var(var.type) for var in seeded.values()]
    given = [Var(FLAG) for _ in seeds] if len(seeds) > 1 else []
    terms = [Cotangent(seed, given[at] if given else None, True) for at, seed in enumerate(seeds)]

    backward = Block(seeds + given)
    with reversing(body, active, backward, tuning) as reversal:
        found = reversal.walk(body.ops, list(zip(seeded.values(), terms, strict=True)))
    reached = {position: found[var] for position, var in enumerate(body.args) if var in found}
    flags = list(dict.fromkeys(term.present for term in reached.values() if term.present))
    backward.results = [term.value for term in reached.values()] + (flags if given else [])
    advance = _flags_in_advance(backward, flags, given) if flags else Block()

    captures = backward.captures()
    require_tensors(captures, backward)
    backward.args = seeds + captures + given
    half = _graph(backward.copy({}))
    optimize(half, tuning)
    args = dict(zip(captures, half.body.args[len(seeds) :], strict=False))
    used = set(Block(ops=half.body.ops, results=half.body.results).captures())
    needed = {var: arg for var, arg in args.items() if arg in used}
    kept = {at: needed.pop(var) for at, var in enumerate(body.args) if var in needed}
    saved = _bundle(body, half.body, needed, tuning)
    half.body.args[len(seeds) : len(seeds) + len(captures)] = [*saved.values(), *kept.values()]

    body.ops += advance.ops
    body.results += [*advance.results, *saved]
    optimize(graph, tuning)
    targets = {at: flags.index(t.present) if t.present else None for at, t in reached.items()}
    half = _graph(half.body)
    after_pass("split_gradients (forward)", graph)
    after_pass("split_gradients (backward)", half)
    return Split(graph, half, list(seeded), targets, len(flags), list(kept))


def gradient_graph(
    graph: Graph, seeded: Sequence[int], targets: Sequence[int], tuning: Tuning
) -> Graph:
    """Build a differentiable graph from the inputs and seeds to the gradients of `targets`."""
    if random := next(filter(is_random, graph.body.walk()), None):
        raise ConversionError(
            "`create_graph=True` runs a converted function again, so it cannot be used on one "
            "that draws random numbers",
            "Call `paddle.grad` inside the converted function.",
            [Site(random.location)],
        )
    body = graph.body.copy({})
    _drop_effects(body)
    ys, xs = tuple(body.results[at] for at in seeded), tuple(body.args[at] for at in targets)
    seeds, gradients = tuple(Var(y.type) for y in ys), [Var(x.type) for x in xs]
    body.ops.append(Op("grad", [ys, seeds, xs], [*gradients], {"create_graph": True}))
    inputs = graph.inputs + [Input("seed", requires_grad=True) for _ in seeds]
    whole = Graph(Block([*body.args, *seeds], body.ops, gradients), inputs)
    expand_gradients(whole, tuning)
    return whole


def _graph(body: Block) -> Graph:
    return Graph(body, [Input(f"backward_{position}") for position in range(len(body.args))])


def _flags_in_advance(backward: Block, flags: list[Var], given: list[Var]) -> Block:
    """Copy the backward ops that compute `flags` for the forward pass. No flag reads a seed."""
    block = Block(ops=backward.ops, results=flags).copy({})
    _drop_effects(block)
    start = Block()
    build = builder.Builder(start)
    names = {
        var: build.flag(True) if var in given else build.undefined(var.type)
        for var in backward.args
    }
    block.ops[:0] = start.ops
    block.rename(names)
    return block


def _drop_effects(root: Block) -> None:
    for block in root.all_blocks():
        block.ops = [op for op in block.ops if not calls_python(op)]


def _bundle(
    forward: Block, backward: Block, needed: Mapping[Var, Var], tuning: Tuning
) -> dict[Var, Var]:
    """Pass small tensors over as one. Both mappings give the backward's name for a forward one."""
    saved, names, unpacking = dict[Var, Var](), dict[Var, Var](), Block()
    with recording_gradients(forward) as recorder:
        build = Builder(recorder, tuning)
        for bundle in bundles(build, needed, 0):
            packed = pack(build, bundle, 0)
            saved[packed] = Var(packed.type)
            with recorder.inside(unpacking):
                parts = unpack(build, saved[packed], bundle, 0)
            names.update(zip([needed[var] for var in bundle], parts, strict=True))
    backward.rename(names)
    backward.ops[:0] = unpacking.ops
    return saved
