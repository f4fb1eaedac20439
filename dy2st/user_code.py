"""Which code is the user's, and which belongs to Python, NumPy, Paddle or dy2st.

The user's code, other packages included, is converted, guarded and named in errors. A *library*
is taken never to change.
"""

from __future__ import annotations

import functools
import sys
import sysconfig

_ALWAYS = ("paddle", "numpy", "dy2st")
_STANDARD = sysconfig.get_path("stdlib")


def module_of(cls: type) -> str:
    """Some of Paddle's classes, made in C++, name no module."""
    module = getattr(cls, "__module__", "paddle")
    # In the class of Cython's functions, this is the slot where each function keeps its own.
    return module if isinstance(module, str) else "__main__"


def is_within(module: str, packages: tuple[str, ...] | set[str]) -> bool:
    return any(module == name or module.startswith(name + ".") for name in packages)


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module belongs to Python, NumPy, Paddle or dy2st, and so never changes."""
    top = (module or "").partition(".")[0]
    if top not in sys.stdlib_module_names:
        return top in _ALWAYS
    # The user's own `code.py` or `test.py` is no library.
    path = getattr(sys.modules.get(top), "__file__", None)
    return path is None or (path.startswith(_STANDARD) and "site-packages" not in path)
