"""Put back whatever a call changed.

Functions cannot be copied with their closures and globals, so the subject itself runs, and all
that it can reach is restored in place.
"""

from __future__ import annotations

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack
from types import CellType, FunctionType
from typing import Any

import numpy as np
import paddle

from . import reach

_ABSENT = object()


@contextlib.contextmanager
def restoring(*roots: object) -> Iterator[None]:
    """On exit, restore all that is reachable from `roots`, and the random number generators.

    Inside, the tensors start without gradients.
    """
    with ExitStack() as undo:
        undo.callback(paddle.set_rng_state, paddle.get_rng_state())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        for value in {id(value): value for _, value in reach.walk(roots, "")}.values():
            _save(value, undo)
        yield


def _save(value: object, undo: ExitStack) -> None:
    if isinstance(value, paddle.Tensor):
        _save_tensor(value, undo)
    elif isinstance(value, np.ndarray):
        if value.flags.writeable:
            undo.callback(np.copyto, value, value.copy())
    elif isinstance(value, np.random.Generator):
        undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif isinstance(value, np.random.RandomState):
        undo.callback(value.set_state, value.get_state())
    elif type(value) is random.Random:
        undo.callback(value.setstate, value.getstate())
    elif isinstance(value, FunctionType):
        if reach.is_users(value):
            _save_function(value, undo)
    elif isinstance(value, type):
        for base in filter(reach.is_users, value.__mro__):
            undo.callback(_restore_class, base, dict(vars(base)))
    elif isinstance(value, dict):
        undo.callback(_restore_items, value, dict(value))
    elif isinstance(value, list | deque):
        undo.callback(_refill, value, value.extend, list(value))
    elif isinstance(value, set):
        undo.callback(_refill, value, value.update, set(value))
    elif reach.has_attributes(value):
        _save_attributes(value, undo)


def _save_tensor(tensor: paddle.Tensor, undo: ExitStack) -> None:
    if tensor.is_leaf:
        undo.callback(setattr, tensor, "stop_gradient", tensor.stop_gradient)
        if tensor.grad is not None:
            if tensor.grad.is_selected_rows():  # Paddle ends the process on a copy of one.
                raise TypeError("clear the subject's sparse gradients first: they cannot be kept")
            undo.callback(setattr, tensor, "grad", tensor.grad.clone())
        undo.callback(tensor.clear_gradient, False)
        tensor.clear_gradient(False)
    undo.callback(_restore_tensor, tensor, tensor.detach().clone())


def _restore_tensor(tensor: paddle.Tensor, saved: paddle.Tensor) -> None:
    # A needless write would break a backward pass that is waiting on this tensor.
    if tensor.shape == saved.shape and tensor.numpy().tobytes() == saved.numpy().tobytes():
        return
    with paddle.no_grad():
        if tensor.shape == saved.shape and not tensor.is_contiguous():
            tensor[...] = saved
        else:
            paddle.assign(saved, tensor)


def _save_function(function: FunctionType, undo: ExitStack) -> None:
    _save(vars(function), undo)
    for cell in function.__closure__ or ():
        try:
            undo.callback(_restore_cell, cell, cell.cell_contents)
        except ValueError:
            undo.callback(_restore_cell, cell, _ABSENT)
    for _, namespace, name in reach.global_names(function):
        if name in namespace:
            undo.callback(namespace.__setitem__, name, namespace[name])
        else:
            undo.callback(namespace.pop, name, None)


def _save_attributes(value: object, undo: ExitStack) -> None:
    if isinstance(getattr(value, "__dict__", None), dict):
        _save(vars(value), undo)
    for name in reach.slots(value):
        undo.callback(_restore_slot, value, name, getattr(value, name, _ABSENT))
    if isinstance(value, paddle.nn.Layer):
        # Parameters, buffers, sublayers and hooks are bound in tables of the Layer's own.
        for table in vars(value).values():
            if isinstance(table, dict | set):
                _save(table, undo)


def _restore_cell(cell: CellType, saved: object) -> None:
    cell.cell_contents = saved
    if saved is _ABSENT:
        del cell.cell_contents


def _restore_slot(value: object, name: str, saved: object) -> None:
    object.__setattr__(value, name, saved)
    if saved is _ABSENT:
        object.__delattr__(value, name)


def _restore_class(cls: type, saved: dict[str, object]) -> None:
    for name in vars(cls).keys() - saved.keys():
        delattr(cls, name)
    for name, member in saved.items():
        if vars(cls).get(name, _ABSENT) is not member:
            setattr(cls, name, member)


def _restore_items(mapping: MutableMapping[object, object], saved: dict[object, object]) -> None:
    if list(mapping) != list(saved):
        mapping.clear()
    for key, item in saved.items():
        if mapping.get(key, _ABSENT) is not item:
            mapping[key] = item


def _refill(container: Any, fill: Callable[[Any], None], saved: object) -> None:
    container.clear()
    fill(saved)
