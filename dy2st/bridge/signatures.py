"""The parameters of Paddle's ops, read from the C++ headers that its wheel ships.

Paddle generates an op's PIR class, its eager function and their Python bindings from one
description, which Python cannot see. The headers are generated from it too. They tell what an op
in a graph cannot: where the attributes that PIR made operands of stand among the others.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple

import paddle

_PIR_HEADERS = ("fluid/pir/dialect/operator/ir/pd_op.h",)
_EAGER_HEADERS = ("phi/api/include/api.h", "phi/api/include/fused_api.h")


class Parameter(NamedTuple):
    name: str
    type: str  # as C++ spells it, without `const`, `&` and namespaces

    @property
    def is_tensor(self) -> bool:
        """True for a tensor, an optional one, or a list of them."""
        return self.type == "Value" or "Tensor" in self.type


class PirSignature(NamedTuple):
    parameters: list[Parameter]  # in the order that `_C_ops` takes them: tensors, then attributes
    operands: list[str]  # the names of the op's operands: tensors, then mutable attributes


class EagerSignature(NamedTuple):
    parameters: list[Parameter]
    result_count: int  # an op's intermediate outputs are not returned


@functools.cache
def pir_signature(name: str) -> PirSignature | None:
    """The signature of `pd_op.<name>`. None for the few ops whose class is written by hand."""
    text = _read(_PIR_HEADERS)
    start = text.find(f'name() {{ return "pd_op.{name}"; }}')
    if start < 0:
        return None
    body = text[start : text.index("\n};", start)]
    # The first overload takes every attribute as a plain value.
    if not (build := re.search(r"void Build\((.*)\);", body)):
        return None
    parameters = [
        Parameter(one.name.removesuffix("_"), one.type) if one.is_tensor else one
        for one in _parameters(build[1])[2:]
    ]
    return PirSignature(parameters, re.findall(r"(\w+)\(\) \{ return operand_source\(", body))


@functools.cache
def eager_signature(name: str) -> EagerSignature | None:
    """The signature of the eager function `name`. No header declares those of gradient ops."""
    if not (found := re.search(rf"PADDLE_API (.*) {name}\((.*)\);", _read(_EAGER_HEADERS))):
        return None
    parameters = [one for one in _parameters(found[2]) if one.name != "predefined_out"]
    return EagerSignature(parameters, found[1].count("Tensor"))


def _parameters(text: str) -> list[Parameter]:
    # A comma inside a string, a list of defaults or a template's arguments separates nothing.
    declarations = re.findall(r'(?:"[^"]*"|\{[^}]*\}|\([^)]*\)|<[^>]*>|[^,])+', text)
    words = [re.sub(r"\bconst\b|&|\w+::|=.*", "", one).split() for one in declarations]
    return [Parameter(name, " ".join(kind)) for *kind, name in words]


@functools.cache
def _read(headers: tuple[str, ...]) -> str:
    """The headers' text. An installation that was stripped of them has no signatures."""
    paths = [Path(paddle.sysconfig.get_include(), "paddle", header) for header in headers]
    return "".join(path.read_text("utf-8") for path in paths if path.is_file())
