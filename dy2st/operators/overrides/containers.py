"""The methods of lists, dicts, sets and deques, whose C code would read and write unseen."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import tensors
from ..capture.environment import captured
from ..python import comprehensions, containers, iteration, logic, sequences
from ..python.containers import (
    builtin_length,
    lookup,
    or_else,
    prepare_edit,
    prepare_read,
    require,
    set_dict_item,
)
from ..python.truthiness import as_bool
from ..staging import dynamic_lists, mutation
from ..state.places import Contents, Order
from ..state.registry import Function, Overrides
from ..state.sentinels import MISSING
from ..state.trace import current

OVERRIDES = Overrides()


def _extend(items: list[object], values: object) -> list[object]:
    containers.extend(items, iteration.as_list(values))
    return items


def _pop(items: list[object], index: Any = -1) -> object:
    captured().guard_contents(items)
    if not dynamic_lists.is_dynamic(items) and not tensors.is_staged(index):
        return list.pop(prepare_edit(items), index)
    value = containers.sequence_item(items, index)
    if type(index) is int and index == -1 and not containers.has_fixed_place(items, index):
        prepare_edit(items)[:] = [dynamic_lists.pack(items).shortened()]
    else:
        containers.set_list_item(items, index, MISSING)
    return value


def _insert(items: list[object], index: Any, value: object) -> None:
    if not tensors.is_staged(index) and (index == 0 or not dynamic_lists.is_dynamic(items)):
        list.insert(prepare_edit(items), index, value)
    else:
        before, after = (containers.sliced(items, s) for s in (slice(index), slice(index, None)))
        prepare_edit(items)[:] = [before, value, after]


def _prepend(items: list[object], value: object) -> None:
    _insert(items, 0, value)


def _reverse(items: list[object]) -> None:
    backwards = containers.sequence_item(items, slice(None, None, -1))
    list.__setitem__(prepare_edit(items), slice(None), backwards)


def _sort(items: list[object], **options: Any) -> None:
    ordered = sequences.sort(items, **options)
    list.__setitem__(prepare_edit(items), slice(None), ordered)


def _index(sequence: object, value: object, *bounds: int) -> object:
    if bounds:
        return list(iteration.iterate(sequence)).index(value, *bounds)
    pairs = sequences.enumerated(sequence)
    matching = comprehensions.each(
        pairs, lambda p: p[0], where=lambda p: logic.matches(p[1], value)
    )
    return require(sequences.first(matching), lambda: ValueError(f"{value!r} is not in list"))


def _count(sequence: object, value: object) -> object:
    return sequences.summed(
        comprehensions.each(sequence, lambda x: as_bool(logic.matches(x, value)))
    )


def _get(mapping: dict[object, object], key: object, default: object = None) -> object:
    value = or_else(lookup(mapping, key), lambda: default)
    captured().guard_contents(value)
    return value


def _pop_key(mapping: dict[object, object], key: object, default: object = MISSING) -> object:
    value = require(_get(mapping, key, default), lambda: KeyError(key))
    mutation.write(containers.item_place(mapping, key), MISSING)
    return value


def _pop_item(mapping: dict[object, object], last: bool = True) -> tuple[object, object]:
    if not prepare_read(mapping):
        raise KeyError("dictionary is empty")
    key = list(mapping)[-1 if last else 0]
    return key, _pop_key(mapping, key)


def _set_default(mapping: dict[object, object], key: object, default: object = None) -> object:
    value = _get(mapping, key, default)
    if containers.is_present(lookup(mapping, key)) is not True:
        set_dict_item(mapping, key, value)
    return value


def _update(
    mapping: dict[object, object], other: Any = (), /, **more: object
) -> dict[object, object]:
    pairs = (
        [(key, other[key]) for key in prepare_read(other).keys()]
        if hasattr(other, "keys")
        else other
    )
    for key, value in (*iteration.iterate(pairs), *more.items()):
        set_dict_item(mapping, key, value)
    return mapping


def _clear(mapping: dict[object, object]) -> None:
    captured().guard_contents(mapping)
    for key in list(mapping):
        mutation.write(containers.item_place(mapping, key), MISSING)


def _move_to_end(
    mapping: collections.OrderedDict[object, object], key: object, last: bool = True
) -> None:
    mutation.prepare_untracked(mapping, "the order of a dict")
    current().journal.note(Order(mapping))
    collections.OrderedDict.move_to_end(mapping, key, last)


def _quietly(method: Function) -> Function:
    def call(*args: object, **kwargs: object) -> None:
        method(*args, **kwargs)

    return call


def _editing(method: Function) -> Function:
    def call(container: object, *args: object) -> object:
        for value in args:
            mutation.advance(value)
        return method(prepare_edit(container), *args)

    return call


def _queueing(method: Function) -> Function:
    """Wrap a deque's method. A dynamic deque is changed as a list, and then cut to `maxlen`."""
    on_list: dict[str, Function] = {
        "append": containers.append,
        "appendleft": _prepend,
        "extend": _quietly(_extend),
        "pop": _pop,
        "popleft": functools.partial(_pop, index=0),
    }

    def call(queue: collections.deque[object], *args: object) -> object:
        limit = queue.maxlen
        if not dynamic_lists.is_dynamic(queue):
            if method.__name__ in ("append", "appendleft"):
                containers.put_in(queue, lambda target: method(target, *args))
                return None
            return _editing(method)(queue, *args)
        items, name = list(queue), method.__name__
        result = on_list.get(name, dynamic_lists.pack(items).refuse)(items, *args)
        kept = slice(limit) if name == "appendleft" else slice(-(limit or 0), None)
        is_bounded = limit is not None and name not in ("pop", "popleft")
        mutation.write(
            Contents(queue),
            [containers.sliced(items, kept) if is_bounded else dynamic_lists.pack(items)],
        )
        return result

    return call


def _reading(method: Function) -> Function:
    def call(container: Sequence[object], *args: object) -> object:
        if dynamic_lists.is_dynamic(container) and method.__name__ != "copy":
            dynamic_lists.pack(container).refuse()
        return method(prepare_read(container), *args)

    return call


def _viewing(method: Function) -> Function:
    parts = {"keys": lambda k, v: k, "values": lambda k, v: v, "items": lambda k, v: (k, v)}

    def call(mapping: dict[object, object]) -> object:
        if containers.is_partial(mapping):
            return containers.PartialView(mapping, parts[method.__name__])
        return method(prepare_read(mapping))

    return call


def _register() -> None:
    def add(kind: type, **methods: Function) -> None:
        for name, method in methods.items():
            if name in vars(kind):  # An OrderedDict shares some of its methods with dict.
                OVERRIDES.call(getattr(kind, name))(method)

    def wrap(kind: type, wrapper: Callable[[Function], Function], names: str) -> None:
        add(kind, **{name: wrapper(getattr(kind, name)) for name in names.split()})

    for sequence in (list, tuple, collections.deque):
        add(sequence, __getitem__=containers.sequence_item, __len__=builtin_length)
        add(sequence, __contains__=logic.builtin_contains)
        add(sequence, index=_index, count=_count)
        wrap(sequence, _reading, "__iter__")
    add(list, append=containers.append, extend=_quietly(_extend), __iadd__=_extend, pop=_pop)
    add(list, insert=_insert, reverse=_reverse, sort=_sort, __setitem__=containers.set_list_item)
    add(list, __delitem__=lambda items, key: containers.set_list_item(items, key, MISSING))
    wrap(list, _editing, "clear remove __imul__")
    wrap(list, _reading, "copy")
    wrap(collections.deque, _queueing, "append appendleft extend extendleft pop popleft")
    wrap(collections.deque, _queueing, "insert remove reverse rotate __iadd__")
    wrap(collections.deque, _queueing, "__setitem__ __delitem__")
    wrap(collections.deque, _editing, "clear")
    wrap(set, _editing, "add discard remove pop clear update difference_update")
    wrap(set, _editing, "intersection_update symmetric_difference_update")
    wrap(set, _editing, "__ior__ __iand__ __isub__ __ixor__")
    for mapping in (dict, collections.OrderedDict):
        add(mapping, __getitem__=containers.dict_item, __setitem__=set_dict_item, get=_get)
        add(mapping, __delitem__=lambda mapping, key: set_dict_item(mapping, key, MISSING))
        add(mapping, __len__=builtin_length, __contains__=logic.builtin_contains)
        add(mapping, pop=_pop_key, popitem=_pop_item, setdefault=_set_default, clear=_clear)
        add(mapping, update=_quietly(_update), __ior__=_update)
        wrap(mapping, _viewing, "keys values items")
        wrap(mapping, _reading, "copy __iter__")
    add(collections.OrderedDict, move_to_end=_move_to_end)


_register()
