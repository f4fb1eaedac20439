"""Pass small saved tensors as one, since handling a tensor costs more than copying a small one."""

from __future__ import annotations

import math
from collections.abc import Iterable

import paddle

from ...ir import Var
from .builder import Builder

_DTYPES = ("float32", "float64", "int32", "int64")


def bundles(build: Builder, variables: Iterable[Var], axis: int) -> list[list[Var]]:
    """Group the small tensors that can be joined along `axis`. Any other stands alone."""
    groups: dict[object, list[Var]] = {}
    for var in variables:
        key: object = var
        shape = list(var.tensor.shape)
        # A tensor of one element may have a lower rank at run time than its type has.
        if (
            var.tensor.dtype in _DTYPES
            and 1 < math.prod(n or 0 for n in shape) <= build.tuning.packed_elements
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
