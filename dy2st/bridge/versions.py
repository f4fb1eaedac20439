"""The releases of Paddle whose private parts this package is known to fit."""

from __future__ import annotations

import functools
import re
import warnings

import paddle

TESTED = ("3.3",)
# Before 3.3, a program has no op that calls Python, as `print`, `raise` and every loop need.
_OLDEST = (3, 3, 1)


def is_tested() -> bool:
    return ".".join(paddle.__version__.split(".")[:2]) in TESTED


def refuse_if_too_old() -> None:
    release = tuple(int(part) for part in re.findall(r"\d+", paddle.__version__)[:3])
    if (0, 0, 0) < release < _OLDEST:  # A build from source calls itself 0.0.0.
        raise ImportError(
            f"dy2st needs Paddle {'.'.join(map(str, _OLDEST))} or later, not {paddle.__version__}"
        )


@functools.cache
def warn_if_untested() -> None:
    if not is_tested():
        warnings.warn(
            f"dy2st is tested with Paddle {' and '.join(TESTED)}, not {paddle.__version__}. "
            "Check converted code with dy2st.testing.assert_same",
            stacklevel=2,
        )
