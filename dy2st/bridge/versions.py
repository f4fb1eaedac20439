"""The releases of Paddle whose private parts this package is known to fit."""

from __future__ import annotations

import functools
import warnings

import paddle

TESTED = ("3.2", "3.3")


@functools.cache
def warn_if_untested() -> None:
    if ".".join(paddle.__version__.split(".")[:2]) not in TESTED:
        warnings.warn(
            f"dy2st is tested with Paddle {' and '.join(TESTED)}, not {paddle.__version__}. "
            "Check converted code with dy2st.testing.assert_same",
            stacklevel=2,
        )
