"""Save images with their channels last, for a backend that computes convolutions so.

The transposes on each side are views there. Without them, each pass would copy every residual.
"""

from __future__ import annotations

import paddle

from ....ir import Block, TensorType, Var
from ....ir.ops import base_name
from ..builder import Builder

_CONVOLUTIONS = {
    f"{name}{suffix}"
    for name in ("conv2d", "conv3d", "depthwise_conv2d")
    for suffix in ("", "_transpose")
}


def images_in(block: Block) -> set[Var]:
    """The results of channels-first convolutions, and what is made of them with their rank."""
    images: set[Var] = set()
    for op in block.ops:
        ranks = {_rank(var) for var in images.intersection(op.uses)}
        if base_name(op) in _CONVOLUTIONS and str(op.attrs["data_format"]).startswith("NC"):
            ranks.add(_rank(op.results[0]))
        tensors = (var for var in op.results if isinstance(var.type, TensorType))
        images.update(var for var in tensors if var.tensor.is_rank_exact and _rank(var) in ranks)
    return images


def channels_last(build: Builder, image: Var) -> Var:
    return build.call(paddle.transpose, image, [0, *range(2, _rank(image)), 1])


def channels_first(build: Builder, image: Var) -> Var:
    return build.call(paddle.transpose, image, [0, _rank(image) - 1, *range(1, _rank(image) - 1)])


def _rank(var: Var) -> int:
    return len(var.tensor.shape)
