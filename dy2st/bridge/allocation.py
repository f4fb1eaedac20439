"""Whether a tensor has memory."""

from typing import Any


def is_allocated(tensor: Any) -> bool:
    """False for a placeholder, such as an LSTM's dropout state, on which any op would fail."""
    return bool(tensor._is_initialized()) or 0 in tensor.shape
