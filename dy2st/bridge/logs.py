"""The threshold of Paddle's C++ log.

Its executor announces itself there, and warns once for each block that an exception leaves, even
the user's own `raise`. What matters is in the exception.
"""

from __future__ import annotations

import ctypes

from paddle.base import libpaddle

ERRORS_ONLY = 2


def _threshold() -> ctypes.c_int:
    try:
        return ctypes.c_int.in_dll(ctypes.CDLL(libpaddle.__file__), "_ZN3fLI17FLAGS_minloglevelE")
    except (OSError, ValueError):
        return ctypes.c_int()  # This build hides it, and stays talkative.


THRESHOLD = _threshold()
