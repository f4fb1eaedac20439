"""What `explain` and `profile` learn from a compile: its kernels, their times, and its LLVM IR."""

from .inspector import Inspector
from .provenance import Launch

__all__ = ["Inspector", "Launch"]
