"""Paddle's thread-wide settings, read as cheaply as can be: every call of a program checks them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from paddle.base import core
from paddle.base.layer_helper_base import LayerHelperBase

# What `paddle.is_grad_enabled` and `paddle.get_default_dtype` call.
is_grad_enabled: Callable[[], bool] = core._has_grad
default_dtype: Callable[[], str] = LayerHelperBase.get_default_dtype

DTYPE_HOLDER, DTYPE_NAME = LayerHelperBase, "_LayerHelperBase__dtype"  # for the whole process

_AMP = core._get_amp_attrs()  # Its fields are thread-local statics, so one serves every thread.


def amp_state() -> Hashable:
    """All that decides which casts `paddle.amp.auto_cast` adds in this thread."""
    # `auto_cast` sets a 16-bit dtype whenever it is on. The level is an enum, and slow to read.
    if _AMP._amp_dtype == "float32" or not (level := int(_AMP._amp_level)):
        return None
    lists = tuple(frozenset(names) for names in core._get_amp_op_list())
    return level, _AMP._amp_dtype, _AMP._use_promote, lists


class Shortcut(NamedTuple):
    """While `holder.name` equals `default`, a query gives its default, and need not be called."""

    holder: object
    name: str
    default: str

    def is_default(self) -> bool:
        return getattr(self.holder, self.name, None) == self.default


SHORTCUTS: dict[Callable[[], object], Shortcut] = {
    amp_state: Shortcut(_AMP, "_amp_dtype", "float32"),
    default_dtype: Shortcut(DTYPE_HOLDER, DTYPE_NAME, "float32"),
}
