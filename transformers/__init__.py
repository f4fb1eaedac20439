"""Python in, Python out: rewrite a function so that its control flow calls operators.

`pipeline.PASSES` lists the rewrites in order. The operators are whatever object is handed to
`Converted.bind`, so nothing here knows about tensors.
"""

from .analyses.depth import MAX_DEPTH, MAX_NESTING
from .compiling import inner_codes, walk_code
from .conversion import Converted, conversion_of, convert, is_converted
from .errors import SourceUnavailable, TooDeep
from .recursion import extra_frames

__all__ = [
    "MAX_DEPTH",
    "MAX_NESTING",
    "Converted",
    "SourceUnavailable",
    "TooDeep",
    "conversion_of",
    "convert",
    "extra_frames",
    "inner_codes",
    "is_converted",
    "walk_code",
]
