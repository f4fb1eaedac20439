"""`in_python`: a call of plain Python from inside a running program.

The function that `in_python` is given is the *plain function*. A trace never runs it, and records
a `python` op, whose action calls it with real values.
"""

from .calls import in_python, staged_call

__all__ = ["in_python", "staged_call"]
