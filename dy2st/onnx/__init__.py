"""Lower a pure graph to ONNX.

Most rules are those of `graph.lower.decompose`, and `spellings` writes their primitives in ONNX.
`ops` has the rules that only ONNX uses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import onnx

from ..errors import ConversionError, Site
from ..graph.lower.flatten_ifs import flatten_branches
from ..graph.lower.raises import thread_raises
from ..ir import Block, Graph, dtypes
from ..ir.constants import Array
from . import ops, spellings
from .builder import Builder
from .conditions import hide_conditions
from .lowering import lower_block
from .opsets import restate
from .schemas import OPSET
from .tails import drop_tails
from .writer import write_model

__all__ = ["lower", "ops", "spellings"]

_DEEPEST = 30  # Protocol Buffers reads 100 nested messages, and each subgraph takes three.


def lower(
    graph: Graph,
    *,
    input_names: Sequence[str],
    output_names: Sequence[str],
    weights: Mapping[int, Array] | None = None,
    dim_names: Mapping[int, Mapping[int, str]] | None = None,
    opset: int = OPSET,
) -> onnx.ModelProto:
    """The model that computes `graph`, which is left as it is.

    `weights` turns the inputs at those positions into initializers, and `dim_names` names unknown
    dimensions by input position and axis. A `print` is left out. A `raise` that is reached fails
    in a node that bears its text.
    """
    repeated = [name for name, n in Counter([*input_names, *output_names]).items() if n > 1]
    if repeated:
        raise ValueError(f"inputs and outputs need distinct names, but {repeated[0]!r} is repeated")
    _refuse_complex_ends(graph, [*input_names, *output_names])
    graph = graph.copy()
    flatten_branches(graph)
    _refuse_deep_nests(graph.body)
    drop_tails(graph.body, weights or {})
    thread_raises(graph)
    builder = Builder()
    lower_block(builder, graph.body, weights or {})
    hide_conditions(builder)
    restate(builder, opset)
    return write_model(builder, input_names, output_names, dim_names or {}, opset)


def _refuse_complex_ends(graph: Graph, names: Sequence[str]) -> None:
    for name, var in zip(names, graph.body.args + graph.body.results, strict=True):
        if dtypes.is_complex(var.tensor.dtype):
            raise ConversionError(
                f"`{name}` is {var.tensor.dtype}, and ONNX Runtime has no complex tensors",
                "Pass real tensors in and out, with `paddle.as_real` and `paddle.as_complex`.",
                [Site(op.location) for op in graph.body.ops if var in op.results],
            )


def _refuse_deep_nests(block: Block, depth: int = 0) -> None:
    for op in block.ops:
        if op.blocks and depth == _DEEPEST:
            raise ConversionError(
                f"ONNX cannot hold control flow that is nested more than {_DEEPEST} deep",
                "Use fewer tensor-dependent loops inside one another.",
                [Site(op.location)],
            )
        for inner in op.blocks:
            _refuse_deep_nests(inner, depth + 1)
