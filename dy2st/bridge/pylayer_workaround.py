"""Keep `paddle.grad` from ending the process on a PyLayer that `backward()` has been through.

Paddle sets the node's pointer to its context to null after one run. `paddle.grad` starts by copying
every node, and counts a reference through that pointer before any hook could object. No API reaches
the pointer, so it is found by its value, and afterwards pointed at a harmless object.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable

from paddle import Tensor
from paddle.base import core

from .versions import is_tested

_IS_LAYOUT_KNOWN = is_tested()  # On another release, reading or writing a node could corrupt it.
_SEARCHED_WORDS = 128
_PLACEHOLDER = object()
_known: list[int] = []  # the pointer's place in a node, once found


def repair_hook(result: Tensor, context: object, witness: object) -> Callable[[], None]:
    """Return a hook that has the null pointer in `result`'s grad node overwritten after backward.

    The PyLayer's `backward` must call it. `witness` lives exactly as long as the node does.
    """
    if not _IS_LAYOUT_KNOWN:
        return lambda: None
    node = result.grad_fn
    start = node.node_ptr()
    if sys.getrefcount(node) > 2:  # `grad_fn` leaks a reference, which would keep the whole graph.
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    words = (ctypes.c_size_t * _SEARCHED_WORDS).from_address(start)
    pointer = next((at for at in _known or range(len(words)) if words[at] == id(context)), None)
    if pointer is None:
        return lambda: None
    _known[:] = [pointer]
    alive = weakref.ref(witness)

    def repair() -> None:
        if alive() is not None and words[pointer] == 0:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(_PLACEHOLDER))
            words[pointer] = id(_PLACEHOLDER)

    return lambda: core.eager._add_backward_final_hook(repair)
