"""How ONNX writes the primitives and composites that it lacks, or that its runtime gets wrong.

Importing a file registers its spellings. Every other op is written as the operator of its name.
"""

from . import elementwise, movement, reductions

__all__ = ["elementwise", "movement", "reductions"]
