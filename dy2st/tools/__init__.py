"""What users look at a conversion with: `explain`, its page, and the command line."""

from .explanation import explain

__all__ = ["explain"]
