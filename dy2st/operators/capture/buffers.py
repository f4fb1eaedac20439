"""The raw memory of objects that offer theirs: shared memory, `ctypes` values, images."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ..state.places import class_attribute
from ..state.sentinels import MISSING


def is_image(value: object) -> bool:
    """True for an object that gives NumPy its elements, as one of Pillow's images does."""
    is_numpys = isinstance(value, (np.ndarray, np.generic))
    return not is_numpys and class_attribute(type(value), "__array_interface__") is not MISSING


def bytes_of(value: Any) -> bytes | None:
    """A copy of an object's memory, or None if it offers none."""
    if isinstance(value, ctypes._Pointer):  # Its own memory has only an address.
        return None
    try:
        source: Any = np.asarray(value) if is_image(value) else value
        with memoryview(source) as memory:
            return memory.tobytes()
    except (TypeError, ValueError):  # It has no buffer, or has been closed.
        return None
