"""The graph that tracing makes and that every later stage reads."""

from .core import (
    FLAG,
    INDEX,
    Block,
    Graph,
    Input,
    ListType,
    Op,
    Operand,
    Shape,
    TensorType,
    Type,
    Var,
    flat,
    renamed,
)

__all__ = [
    "FLAG",
    "INDEX",
    "Block",
    "Graph",
    "Input",
    "ListType",
    "Op",
    "Operand",
    "Shape",
    "TensorType",
    "Type",
    "Var",
    "flat",
    "renamed",
]
