"""What users look at a conversion with: `explain`, `profile`, their page, and the command line."""

from .explanation import explain
from .profiling import profile

__all__ = ["explain", "profile"]
