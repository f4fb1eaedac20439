"""Rewrites that keep a saved program right on oneDNN, which `paddle.inference` uses by default.

None of them changes what the graph computes. Here a result that is read twice gets a fence:

>>> from dy2st.ir.text import show
>>> show(fence_results, '''
... (%x: float32[2]) {
...   %relu: float32[2] = pd_op.relu(%x)
...   %exp: float32[2] = pd_op.exp(%relu)
... } -> %relu, %exp''')
(%x: float32[2]) {
  %relu: float32[2] = pd_op.relu(%x)
  %0: float32[2] = pd_op.assign(%relu)
  %exp: float32[2] = pd_op.exp(%0)
} -> %0, %exp
"""

from __future__ import annotations

import warnings

from ...backends.paddle.copy_insertion import overwritten
from ...graph.rewriter import Rewriter
from ...ir import Graph, Op, TensorType, Var
from ...ir.ops import base_name, info, is_kernel
from .folding import constants_of

_ONEDNN_DTYPES = ("float32", "bfloat16", "int8", "uint8")
_ACTIVATIONS = """abs clip gelu hardsigmoid hardswish leaky_relu mish relu relu6 sigmoid sqrt swish
tanh""".split()
# Each op, with the readers that the predictor fuses it with.
_FUSED = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), ("scale", *_ACTIVATIONS)),
    "matmul": ("add", "scale", "transpose", *_ACTIVATIONS),
    "scale": ("matmul",),
    "softplus": _ACTIVATIONS,
    "squeeze": ("transpose",),
    "transpose": ("matmul", "reshape", "scale", "unsqueeze"),
}
_KEEP_THEIR_WEIGHTS = ("conv2d", "conv2d_transpose", "conv3d", "depthwise_conv2d")


def fence_results(graph: Graph) -> None:
    _RestoreScalars(graph).run()
    _Fence(graph).run()


def warn_of_varying_weights(graph: Graph, *, stacklevel: int) -> None:
    """oneDNN lays a kernel's weights out on the first run, and no fence makes it read them anew."""
    constants = constants_of(graph)
    ops = (op for op in graph.body.walk() if base_name(op) in _KEEP_THEIR_WEIGHTS)
    varying = (op for op in ops if _suits_onednn(op.uses[1]) and op.uses[1] not in constants)
    for location in dict.fromkeys(op.location for op in varying):
        warnings.warn(
            f"{location}: these weights vary from run to run, so `paddle.inference` needs "
            "`config.disable_mkldnn()` for this file. oneDNN would keep those of the first run",
            stacklevel=stacklevel + 1,
        )


class _RestoreScalars(Rewriter):
    """oneDNN's `slice` gives shape [1] where the result has no dimensions."""

    def rewrite(self, op: Op) -> list[Var] | None:
        if op.name != "pd_op.slice" or not _suits_onednn(item := op.results[0]):
            return None
        self.emit(op)
        return [item if item.tensor.shape else self.call("reshape", item, [])]


class _Fence(Rewriter):
    """Pass results through `assign`, where the predictor converts them from oneDNN's layout once.

    Otherwise it converts them for each reader, without copying, and lets that reader overwrite the
    memory that they all share. A loop also loses the description of the layout. Readers that never
    overwrite need no fence, which keeps the usual fusions. That holds only in oneDNN's own dtypes,
    and its `cast` also gives others.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._exposed = set[Var]()
        overwritable = set(graph.body.results)
        for op in graph.body.walk():
            if op.blocks:
                self._exposed.update(op.uses)
                for block in op.blocks:
                    self._exposed.update(block.captures(), block.results)
            elif overwritten(op) or not info(op).predictor_keeps_operands:
                overwritable.update(op.uses)
            else:
                overwritable.update(var for var in op.uses if not _suits_onednn(var))
        uses = graph.body.use_counts()
        self._exposed.update(var for var in overwritable if uses[var] > 1)
        self._unfused = _wrongly_fused(graph) | _overridden(graph)

    def rewrite(self, op: Op) -> list[Var] | None:
        if not is_kernel(op):
            return None
        self.emit(op)
        is_cast = op.name == "pd_op.cast" and _suits_onednn(op.uses[0])
        fenced = {var for var in op.results if is_cast or _suits_onednn(var)} & self._exposed
        fenced |= self._unfused.intersection(op.results)
        return [self.call("assign", var) if var in fenced else var for var in op.results]


def _wrongly_fused(graph: Graph) -> set[Var]:
    """The results whose op must not be fused with its reader.

    The predictor fuses whatever the dtype, and in one that oneDNN lacks it then skips the reader or
    fails. It also takes a product and a sum for a linear layer, whose weights never change.
    """
    ops, constants, found = list(graph.body.walk()), constants_of(graph), set[Var]()
    makers = {op.results[0]: op for op in ops if base_name(op) in _FUSED}
    for reader in ops:
        for var in filter(makers.__contains__, reader.uses):
            names, operand = (base_name(makers[var]), base_name(reader)), makers[var].uses[-1]
            # A file in float16 is for a GPU, whose fusions are sound.
            lacks_kernel = var.tensor.dtype not in (*_ONEDNN_DTYPES, "float16")
            is_linear = names == ("matmul", "add") and operand.tensor.rank == 2
            is_fused = names[1] in _FUSED[names[0]]
            if (is_fused and lacks_kernel) or (is_linear and operand not in constants):
                found.add(var)
    return found


def _overridden(graph: Graph) -> set[Var]:
    """The results of a scale that a scale reads, and of an activation that an activation reads.

    A fused linear layer has room for one of each, and the second would take the first one's place.
    """
    found = set[Var]()
    for names in (["scale"], _ACTIVATIONS):
        ops = [op for op in graph.body.walk() if base_name(op) in names]
        found |= {op.results[0] for op in ops} & {op.uses[0] for op in ops}
    return set(filter(_suits_onednn, found))


def _suits_onednn(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.dtype in _ONEDNN_DTYPES
