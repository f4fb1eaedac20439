"""Pack small residuals into one, where handling a tensor costs more than copying a small one."""

from __future__ import annotations

from collections.abc import Iterable

import paddle

from ....ir import Var
from ...tuning import Tuning
from ..builder import Builder

_DTYPES = ("float32", "float64", "int32", "int64")


def bundles(tuning: Tuning, variables: Iterable[Var], axis: int) -> list[list[Var]]:
    """Group the small tensors that can be joined along `axis`. Any other stands alone."""
    groups: dict[object, list[Var]] = {}
    for var in variables:
        key: object = var
        shape = list(var.tensor.shape)
        if (
            var.tensor.dtype in _DTYPES
            and var.tensor.is_rank_exact
            and 1 < (var.size or 0) <= tuning.packed_elements
        ):
            del shape[axis]
            key = var.tensor.dtype, *shape
        groups.setdefault(key, []).append(var)
    return list(groups.values())


def pack(build: Builder, bundle: list[Var], axis: int) -> Var:
    return build.call(paddle.concat, bundle, axis) if len(bundle) > 1 else bundle[0]


def unpack(build: Builder, packed: Var, bundle: list[Var], axis: int) -> list[Var]:
    if len(bundle) == 1:
        return [packed]
    return build.split(packed, [var.tensor.shape[axis] for var in bundle], axis)
