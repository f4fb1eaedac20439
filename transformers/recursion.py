"""Room for the deep recursion that walks over nested code need."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def extra_frames(count: int) -> Iterator[None]:
    """Raise the recursion limit for a while, and put it back unless other code has changed it."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + count)
    try:
        yield
    finally:
        if sys.getrecursionlimit() == limit + count:
            sys.setrecursionlimit(limit)
