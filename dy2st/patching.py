"""`patch_paddle`, for code that says `paddle.jit` and cannot be edited."""

from __future__ import annotations

import contextlib
import importlib

import paddle


def patch_paddle() -> contextlib.AbstractContextManager[object]:
    """Point the public names of `paddle.jit` at dy2st's, from now on and in every thread.

    Used in a `with` statement, it puts them back at the end. A name that was already imported from
    `paddle.jit`, and a function that was already decorated, stay Paddle's.
    """
    package = importlib.import_module(__package__)
    ours = {name: getattr(package, name) for name in paddle.jit.__all__ if hasattr(package, name)}
    undo = contextlib.ExitStack()
    for name, replacement in ours.items():
        undo.callback(setattr, paddle.jit, name, getattr(paddle.jit, name))
        setattr(paddle.jit, name, replacement)
    return undo
