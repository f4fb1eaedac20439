"""Split a graph into a forward one and the backward ones that `loss.backward()` runs later.

The forward graph gains results for the residuals, here the sine, and the backward graph of each
stage takes them after its seeds:

>>> from dy2st.ir.text import parse
>>> graph = parse('''
... (%x: float32[2]) {
...   %sin: float32[2] = pd_op.sin(%x)
...   %y: float32[2] = pd_op.cos(%sin)
... } -> %y''')
>>> graph.inputs = [Input("x", requires_grad=True)]
>>> whole = Stage(ops=[0, 1], seeded=[0], cuts=[])
>>> [backward] = split_gradients(graph, [whole], Tuning(gradient_kernels=True))
>>> print(graph, backward.graph, sep="\\n")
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
from ...ir.ops import calls_python, has_effect
from ...ir.passes import after_pass
from ..simplify.dead_code import remove_dead_code
from ..simplify.pipeline import optimize
from ..tuning import Tuning
from .activity import active_variables
from .builder import Builder
from .cotangents import Cotangent
from .nested_grad import expand_gradients
from .reverse import reversing
from .saving.layouts import channels_first, channels_last, images_in
from .saving.packing import bundles, pack, unpack
from .saving.tapes import require_tensors
from .stages import Stage, sources_of


@dataclass(frozen=True, slots=True)
class Backward:
    """The backward graph of one stage, and how it fits the forward graph.

    The stage's *operands* are the graph's inputs and then its cuts. `graph` takes a seed for each
    of the stage's `seeded`, the saved values, the inputs in `kept`, and, if there are several
    seeds, whether each was given. It returns a gradient for each of `targets`, then the flags.

    A flag says whether the taken path gave an operand a gradient. The forward's flags suppose that
    every seed will be given, and the backward has flags only if one may not be.
    """

    stage: Stage
    graph: Graph
    targets: dict[int, int | None]  # the position of an operand that has one -> that of its flag
    kept: list[int]
    flags: slice  # of the forward graph's results
    saved: slice


def split_gradients(graph: Graph, stages: Sequence[Stage], tuning: Tuning) -> list[Backward]:
    """Differentiate a pure graph, which becomes the forward one and so gains results."""
    ops = list(graph.body.ops)
    active = active_variables(ops, sources_of(graph))
    halves = [
        _split_stage(graph.body, stage, [ops[at] for at in stage.ops], active, tuning)
        for stage in stages
    ]
    optimize(graph, tuning)
    after_pass("split_gradients (forward)", graph)
    for half in halves:
        after_pass("split_gradients (backward)", half.graph)
    return halves


def _split_stage(
    body: Block, stage: Stage, ops: list[Op], active: set[Var], tuning: Tuning
) -> Backward:
    seeded = [body.results[at] for at in stage.seeded]
    seeds = [Var(var.type) for var in seeded]
    given = [Var(FLAG) for _ in seeds] if len(seeds) > 1 else []
    terms = [Cotangent(seed, given[at] if given else None, True) for at, seed in enumerate(seeds)]

    backward = Block(seeds + given)
    with reversing(body, active, backward, tuning) as reversal:
        found = reversal.walk(ops, list(zip(seeded, terms, strict=True)))
    operands = [*body.args, *(body.results[at] for at in stage.cuts)]
    reached = {position: found[var] for position, var in enumerate(operands) if var in found}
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
    targets = {at: flags.index(t.present) if t.present else None for at, t in reached.items()}
    places = _add_results(body, advance.results), _add_results(body, list(saved))
    return Backward(stage, _graph(half.body), targets, list(kept), *places)


def _add_results(body: Block, variables: list[Var]) -> slice:
    body.results += variables
    return slice(len(body.results) - len(variables), len(body.results))


def join_gradients(backward: Backward, tuning: Tuning) -> list[list[int]]:
    """Have a backward graph with no flags concatenate its small gradients.

    Returns, for each of its new results, the positions of the operands whose gradients it holds.
    """
    body = backward.graph.body
    positions = {Var(var.type): at for at, var in enumerate(body.results)}  # Two may be the same.
    groups = [[positions[var] for var in bundle] for bundle in bundles(tuning, positions, 0)]
    with recording_gradients(body) as recorder:
        build = Builder(recorder, tuning)
        body.results = [pack(build, [body.results[at] for at in group], 0) for group in groups]
    targets = list(backward.targets)
    return [[targets[at] for at in group] for group in groups]


def gradient_graph(
    graph: Graph, backward: Backward, seeded: Sequence[int], tuning: Tuning
) -> Graph:
    """Build a differentiable graph that does the work of `backward`.

    It takes the stage's operands and the seeds of `seeded`, and runs the forward ops again.
    """
    body = graph.body.copy({})
    _drop_effects(body)
    cuts = {body.results[at]: Var(body.results[at].type) for at in backward.stage.cuts}
    body.rename(cuts)
    operands = [*body.args, *cuts.values()]
    ys = tuple(body.results[at] for at in seeded)
    xs = tuple(operands[at] for at in backward.targets)
    seeds, gradients = tuple(Var(y.type) for y in ys), [Var(x.type) for x in xs]
    body.ops.append(Op("grad", [ys, seeds, xs], [*gradients], {"create_graph": True}))
    inputs = graph.inputs + [Input("a result", requires_grad=True) for _ in cuts]
    inputs += [Input("a gradient", requires_grad=True) for _ in seeds]
    whole = Graph(Block([*operands, *seeds], body.ops, gradients), inputs)
    expand_gradients(whole, tuning)
    _drop_python_calls(whole, "`create_graph=True` runs the forward ops again")
    return whole


def _graph(body: Block) -> Graph:
    return Graph(body, [Input(f"backward_{position}") for position in range(len(body.args))])


def _flags_in_advance(backward: Block, flags: list[Var], given: list[Var]) -> Block:
    """Copy the backward ops that compute `flags` for the forward pass. No flag reads a seed."""
    block = Block(ops=backward.ops, results=flags).copy({})
    _drop_effects(block)
    _drop_python_calls(_graph(block), "the forward pass must know which tensors get a gradient")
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
        block.ops = [op for op in block.ops if op.results or not calls_python(op)]


def _drop_python_calls(graph: Graph, reason: str) -> None:
    """Remove the `python` ops that `_drop_effects` has left, and refuse one that is needed."""
    if any(map(calls_python, graph.body.walk())):
        remove_dead_code(graph, lambda op: has_effect(op) and not calls_python(op))
    for op in filter(calls_python, graph.body.walk()):
        raise ConversionError(
            f"a function in `in_python` would be called twice, because {reason}",
            "Call it outside the converted function, and pass in its result.",
            [Site(op.location)],
        )


def _bundle(
    forward: Block, backward: Block, needed: Mapping[Var, Var], tuning: Tuning
) -> dict[Var, Var]:
    """Pass small tensors over as one. Both mappings give the backward's name for a forward one."""
    saved, names, unpacking = dict[Var, Var](), dict[Var, Var](), Block()
    images = images_in(forward) if tuning.saves_channels_last else set()
    with recording_gradients(forward) as recorder:
        build = Builder(recorder, tuning)
        for bundle in bundles(tuning, needed, 0):
            packed = pack(build, bundle, 0)
            stored = channels_last(build, packed) if packed in images else packed
            given = saved[stored] = Var(stored.type)
            with recorder.inside(unpacking):
                given = channels_first(build, given) if packed in images else given
                parts = unpack(build, given, bundle, 0)
            names.update(zip([needed[var] for var in bundle], parts, strict=True))
    backward.rename(names)
    backward.ops[:0] = unpacking.ops
    return saved
