"""Our own gradient rules, written with ordinary ops.

What a *formula* emits can be differentiated again, fused into native code and exported to ONNX,
none of which is true of Paddle's gradient kernels. Formulas agree with those kernels at kinks and
ties. `notation` has what they are written in, `registry` says how one is called, and each other
file holds a family of ops.
"""

from . import elementwise, geometric, indexing, linear, networks, reductions, shapes
from .notation import NoFormula
from .registry import apply_formula

__all__ = [
    "NoFormula",
    "apply_formula",
    "elementwise",
    "geometric",
    "indexing",
    "linear",
    "networks",
    "reductions",
    "shapes",
]
