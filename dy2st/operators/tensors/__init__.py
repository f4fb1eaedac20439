"""Tensors, numbers and NumPy arrays that behave while tracing as they do in eager mode."""

from ...bridge.modes import amp_state
from .attributes import get_attribute, set_attribute
from .dispatch import call_library
from .ndarray import Array, held_value
from .patches import eager_behaviour
from .predicates import as_predicate, is_staged, negation, predicate
from .scalars import Boolean, Integer, Real, Scalar, is_tensor, scalar
from .shapes import length_of, shape_of
from .values import value_of

__all__ = [
    "Array",
    "Boolean",
    "Integer",
    "Real",
    "Scalar",
    "amp_state",
    "as_predicate",
    "call_library",
    "eager_behaviour",
    "get_attribute",
    "held_value",
    "is_staged",
    "is_tensor",
    "length_of",
    "negation",
    "predicate",
    "scalar",
    "set_attribute",
    "shape_of",
    "value_of",
]
