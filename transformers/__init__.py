"""Python in, Python out: rewrite a function so that its control flow calls operators.

`pipeline.PASSES` lists the rewrites in order. The operators are whatever object is handed to
`Converted.bind`, so nothing here knows about tensors.
"""

from .analyses.depth import MAX_DEPTH, MAX_NESTING
from .conversion import Converted, convert, is_converted
from .errors import SourceUnavailable, TooDeep

__all__ = [
    "MAX_DEPTH",
    "MAX_NESTING",
    "Converted",
    "SourceUnavailable",
    "TooDeep",
    "convert",
    "is_converted",
]
