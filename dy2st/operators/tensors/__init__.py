"""Tensors, numbers and NumPy arrays that behave while tracing as they do in eager mode."""

from ...bridge.ops import amp_state
from .attributes import get_attribute, set_attribute
from .dispatch import call_library, override
from .math import as_predicate, is_staged, negation, predicate
from .ndarray import Array
from .patches import eager_behaviour
from .scalars import Scalar, scalar
from .shapes import length_of, shape_of

__all__ = [
    "Array",
    "Scalar",
    "amp_state",
    "as_predicate",
    "call_library",
    "eager_behaviour",
    "get_attribute",
    "is_staged",
    "length_of",
    "negation",
    "override",
    "predicate",
    "scalar",
    "set_attribute",
    "shape_of",
]
