"""Reading and writing the items of lists, tuples and dicts, by keys that may be graph values."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir.dtypes import is_float
from .. import tensors
from ..capture import lookups
from ..capture.environment import captured
from ..staging import backward_functions, choice, cond, dynamic_lists, mutation
from ..state.conversions import is_convertible
from ..state.places import Contents, Item, Order, Place, class_attribute, dict_base
from ..state.sentinels import MISSING, UNCHANGED, Opaque, Poison, is_absent
from ..state.trace import current
from ..tensors import Boolean, Integer
from ..tensors.scalars import check, in_range
from ..tensors.values import dtype_of
from . import calls, comprehensions, iteration

_T = TypeVar("_T")


class Indexed(Opaque):
    """A sequence given by a length and a function of position, either of which may be staged.

    It stands for `range(n)` with a run-time `n`, and for `zip`, `enumerate` and `reversed` of such.
    """

    __slots__ = ("at", "is_iterator", "length")

    def __init__(
        self,
        length: Callable[[], Any],
        at: Callable[[Integer], object],
        *,
        is_iterator: bool = False,
    ) -> None:
        self.is_iterator = is_iterator  # Python's would give its items only once.
        self.length, self.at = length, at  # The length may be negative, or None for no end.

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        refuse_staged_length()


def refuse_staged_length() -> NoReturn:
    raise ConversionError(
        "the length of this sequence depends on a tensor, so it cannot be spelt out here",
        "Go through it with a `for` loop or a comprehension.",
    )


class PartialView(Opaque):
    """The keys, values or items of a dict that has some keys only on some paths."""

    __slots__ = ("mapping", "part")

    def __init__(
        self, mapping: dict[Hashable, object], part: Callable[[Hashable, object], object]
    ) -> None:
        self.mapping, self.part = mapping, part

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise ConversionError(
            "a tensor decides which keys this dict has, so they cannot be spelt out here",
            "Loop over it, set each key on every path, or read them with `.get`.",
        )

    def each(self) -> comprehensions.Each:
        _check_order(self.mapping)
        pairs = [(key, read(Item(self.mapping, key))) for key in list(self.mapping)]

        def element(key: Hashable, value: object) -> object:
            if type(value) is choice.Choice:
                value = value.ruling_out(is_absent)
            return self.part(key, value)

        return comprehensions.each(
            pairs, lambda pair: element(*pair), where=lambda pair: is_present(pair[1])
        )


def is_partial(mapping: object) -> bool:
    """True for a dict that has some of its keys only on some paths."""
    if not isinstance(mapping, dict):
        return False
    captured().guard_contents(mapping)
    resolve(mapping)
    return any(is_present(value) is not True for value in dict.values(mapping))


def _check_order(mapping: dict[Hashable, object]) -> None:
    if current().is_unordered(mapping):
        raise ConversionError(
            "the order of this dict's keys depends on a tensor",
            "Write the keys in one order on every path, or read them by name.",
        )


def read(place: Place, *, shadowing: bool = False) -> Any:
    """Read a place. The result is MISSING, or a choice with that option, where it has no value."""
    environment = captured()
    if environment.watcher and (number := backward_functions.reread_float(place)) is not None:
        return number
    value = environment.read(place, shadowing=shadowing)
    if type(value) is choice.Choice and any(one is UNCHANGED for one in value.options):
        before = environment.before_call(place)
        environment.guard_contents(before)
        return value.apply(lambda option: before if option is UNCHANGED else option)
    if value is UNCHANGED:
        return environment.before_call(place)
    return value


def require(value: object, missing: Callable[[], Exception]) -> Any:
    """Return a value that was read, and raise `missing()` on the paths where it is absent."""
    if is_absent(value):
        raise missing()
    if type(value) is choice.Choice:
        return value.bound(missing())
    if type(value) is Poison:
        value.refuse()
    return value


def or_else(value: object, default: Callable[[], object]) -> Any:
    """Return a value that was read, or `default()` on the paths where it is absent."""
    if type(value) is choice.Choice and any(map(is_absent, value.options)):
        return value.apply(lambda option: default() if is_absent(option) else option)
    return default() if is_absent(value) else require(value, KeyError)


def is_present(value: object) -> Boolean:
    if type(value) is choice.Choice:
        return value.satisfies(lambda option: not is_absent(option))
    return not is_absent(value)


def resolve(mapping: dict[Hashable, object]) -> None:
    """Read the items that only some paths have written, before Python itself copies them."""
    for key, value in list(dict_base(mapping).items(mapping)):
        if type(value) is choice.Choice and any(one is UNCHANGED for one in value.options):
            current().journal.write(place := Item(mapping, key), read(place))


def prepare_read(container: _T) -> _T:
    """Guard a container and resolve its items, before Python's own code goes through it."""
    trace = current()
    lookups.guard_whole(container)
    if isinstance(container, dict):
        _check_order(container)
        for key, value in list(dict_base(container).items(container)):
            if value is UNCHANGED or type(value) in (choice.Choice, Poison):
                if is_present(value := read(Item(container, key))) is not True:
                    raise ConversionError(
                        f"a tensor decides whether this dict has the key {key!r}",
                        "Set the key on every path, or read it with `.get`.",
                    )
                trace.journal.write(Item(container, key), require(value, KeyError))
    return container


def length(value: Any) -> Integer:
    """Evaluate `len(value)`."""
    value = choice.only_option(value, "take the length of")
    if tensors.is_staged(value):
        return tensors.length_of(value)
    if type(value) is Indexed:
        count: Integer = value.length()
        return count * (count > 0)
    if is_convertible(method := calls.special_method(type(value), "__len__")):
        own: Integer = calls.callee(method)(value)
        return own
    return builtin_length(value)


def builtin_length(value: Any) -> Integer:
    if (count := lookups.length(value)) is not None:
        return count
    lookups.guard_whole(value)
    if isinstance(value, dict):
        resolve(value)
        return sum(map(is_present, dict.values(value)))
    return dynamic_lists.length(value) if dynamic_lists.is_dynamic(value) else len(value)


def as_index(key: object) -> Any:
    """Convert a tensor that is used where Python wants an integer. Anything else stays."""
    if not tensors.is_staged(key):
        return key
    key = key.value if isinstance(key, tensors.Array) else key
    if is_float(dtype_of(key)):
        raise TypeError("a float cannot be interpreted as an integer")
    return tensors.scalar(key, int)


@in_range()
def position_in(count: Integer, index: object, message: str = "list index out of range") -> Integer:
    """Count an index from the start, and raise IndexError, now or at run time, if it is out."""
    position: Integer = as_index(index)
    is_out: Boolean
    if isinstance(position, tensors.Scalar) and not position.nonnegative:
        is_out = (position < -count) | (position >= count)
        position = position + count * (position < 0)
    elif not isinstance(position, tensors.Scalar) and position < 0:
        is_out, position = count < -position, count + position
    else:
        is_out = count <= position
    check(is_out, IndexError(message))
    return position


def sequence_item(sequence: Any, key: Any) -> Any:
    """`sequence[key]`, for a list, tuple or deque."""
    if (item := lookups.item(sequence, key)) is not MISSING:
        captured().guard_contents(item)
        return item
    captured().guard_contents(sequence)
    base: Any = next(t for t in (list, tuple, collections.deque) if isinstance(sequence, t))
    if type(key) is slice:
        if dynamic_lists.is_dynamic(sequence) or any(
            map(tensors.is_staged, (key.start, key.stop, key.step))
        ):
            return base([sliced(sequence, key)])
        return base.__getitem__(sequence, key)
    if dynamic_lists.is_dynamic(sequence) and not has_fixed_place(sequence, key):
        segment = dynamic_lists.pack(sequence)
        return require(segment.at(position_in(segment.length, key)), IndexError)
    if not tensors.is_staged(key):
        item = base.__getitem__(sequence, key)
        return item.refuse() if type(item) is Poison else item
    if not sequence:
        raise IndexError("list index out of range")
    position = position_in(len(sequence), key)
    if len({type(item) for item in sequence}) == 1 and type(sequence[0]) in (bool, int, float):
        table = current().recorder.constant(np.array(sequence))
        return tensors.Scalar(paddle.gather(table, position))
    return cond.pick(position, [lambda item=item: item for item in sequence])


def has_fixed_place(sequence: Sequence[object], index: object) -> bool:
    """True if an int index lands before a dynamic list's first segment, or after its last."""
    if type(index) is not int or not -len(sequence) <= index < len(sequence):
        return False
    passed = list(sequence)[index:] if index < 0 else list(sequence)[: index + 1]
    return not any(
        isinstance(item, (dynamic_lists.Segment, dynamic_lists.PoisonSegment)) for item in passed
    )


@in_range()
def sliced(sequence: Sequence[object], key: slice) -> dynamic_lists.Segment:
    """Evaluate `sequence[key]` as a segment, for a length or bounds that are staged."""
    segment, step = dynamic_lists.pack(sequence), 1 if key.step is None else key.step
    if tensors.is_staged(step):
        raise ConversionError("the step of a list's slice cannot depend on a tensor")
    if key.start is None and key.stop is None and step == -1:
        return segment.reversed()
    low, high = (0, segment.length) if step > 0 else (-1, segment.length - 1)

    def bound(index: object, default: Integer) -> Integer:
        if index is None:
            return default
        at: Integer = as_index(index)
        at = at + segment.length * (at < 0)
        return at + (low - at) * (at < low) + (high - at) * (at > high)

    start = bound(key.start, low if step > 0 else high)
    stop = bound(key.stop, high if step > 0 else low)
    count = tensors.scalar(-((start - stop) // step))
    return dynamic_lists.pack([], segment.item).extended(
        count * (count > 0), lambda n: segment.at(start + n * step)
    )


def prepare_edit(sequence: _T) -> _T:
    """Guard and log a list, set or deque, before a change that depends on its contents."""
    captured().guard_contents(sequence)
    mutation.prepare_write(place := Contents(sequence))
    captured().drafts.before_edit(place)
    return sequence


def put_in(sequence: Any, edit: Callable[[Any], object]) -> None:
    """Have `edit` put an item in a list or deque. It reads none, so the change may be a draft."""
    with captured().only_guarding():
        captured().guard_contents(sequence)
    mutation.prepare_write(place := Contents(sequence))
    captured().drafts.insert(place, edit)


def append(items: list[object], value: object) -> None:
    extend(items, [value])


def extend(items: list[object], added: Sequence[object]) -> None:
    mutation.prepare_write(place := captured().contents.appendable(items))
    captured().drafts.insert(place, lambda target: list.extend(target, added))


def set_list_item(items: list[object], key: Any, value: object) -> None:
    """`items[key] = value`, or `del items[key]` for MISSING."""
    if type(key) is int and value is not MISSING and not dynamic_lists.is_dynamic(items):
        put_in(items, lambda target: list.__setitem__(target, key, value))
        return
    captured().guard_contents(items)
    bounds = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    is_dynamic, is_staged = dynamic_lists.is_dynamic(items), any(map(tensors.is_staged, bounds))
    if not is_staged and (not is_dynamic or has_fixed_place(items, key) or key == slice(None)):
        prepare_edit(items)
        list.__delitem__(items, key) if value is MISSING else list.__setitem__(items, key, value)
    elif type(key) is slice:
        if key.step is not None:
            raise ConversionError(
                "a slice with a step cannot be changed where a tensor decides its bounds",
                "Build a new list with a comprehension.",
            )
        head = sliced(items, slice(0 if key.start is None else key.start))
        end = head.length + sliced(items, key).length
        middle = [] if value is MISSING else iteration.as_list(value)
        prepare_edit(items)[:] = [head, *middle, sliced(items, slice(end, None))]
    elif value is MISSING:
        position = position_in(builtin_length(items), key, "list assignment index out of range")
        kept = [sliced(items, slice(None, position)), sliced(items, slice(position + 1, None))]
        prepare_edit(items)[:] = kept
    elif is_dynamic:
        segment = dynamic_lists.pack(items, dynamic_lists.abstract_item([*items, value]))
        position = position_in(segment.length, key, "list assignment index out of range")
        prepare_edit(items)[:] = [segment.replaced(position, value)]
    elif not items:
        raise IndexError("list assignment index out of range")
    else:
        position = position_in(len(items), key, "list assignment index out of range")
        setters = [functools.partial(set_list_item, items, n, value) for n in range(len(items))]
        cond.pick(position, setters)


def lookup(mapping: dict[object, object], key: object) -> object:
    """Read a dict's item. The result is MISSING, or a choice with that option, if it has none."""
    if type(key) is choice.Choice:
        return key.apply(functools.partial(lookup, mapping))
    if not isinstance(key, tensors.Scalar):
        return read(item_place(mapping, key))
    keys = [one for one in prepare_read(mapping) if isinstance(one, (int, float))]
    position = sum(((key == one) * (n + 1) for n, one in enumerate(keys)), 0)
    readers = [functools.partial(read, Item(mapping, one)) for one in keys]
    return cond.pick(position, [lambda: MISSING, *readers])


def item_place(mapping: dict[object, object], key: object) -> Item:
    if any(isinstance(one, tensors.Scalar) for one in (key if type(key) is tuple else [key])):
        raise ConversionError(
            "a key that depends on a tensor cannot be put in a dict",
            "Use a list or a tensor, and index that.",
        )
    if type(poison := dict.get(mapping, Poison)) is Poison:
        poison.refuse()
    captured().guard_identity(key)
    return Item(mapping, key)


def dict_item(mapping: dict[object, object], key: object) -> object:
    value = lookup(mapping, key)
    if isinstance(mapping, collections.defaultdict) and mapping.default_factory:

        def fill() -> object:
            factory = mapping.default_factory
            if captured().has(mapping):
                captured().capture(captured().path(mapping).attribute("default_factory"), factory)
            mutation.write(item_place(mapping, key), made := calls.callee(factory)())
            return made

        return or_else(value, fill)
    if hasattr(type(mapping), "__missing__"):
        missing = functools.partial(mapping.__missing__, key)  # type: ignore[attr-defined]
        is_users = is_convertible(class_attribute(type(mapping), "__missing__"))
        return or_else(value, calls.callee(missing) if is_users else missing)
    return require(value, lambda: KeyError(key))


def set_dict_item(mapping: dict[object, object], key: object, value: object) -> None:
    """`mapping[key] = value`, or `del mapping[key]` for MISSING."""
    if value is MISSING:
        require(lookup(mapping, key), lambda: KeyError(key))
    place = item_place(mapping, key)
    old = place.get()
    if type(old) is choice.Choice and any(map(is_absent, old.options)):
        if key != Order(mapping).get()[-1]:
            current().mark_unordered(mapping)  # Where it was absent, it now comes last.
    mutation.write(place, value)
