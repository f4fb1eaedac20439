"""Lookups that the guard repeats, so that it checks their answers and not the whole object.

That keeps `len(vocabulary)` or `table[:4]` as cheap as it is in Python. It is also the only way to
check a *black box*: an object, such as a logger or a lock, with state that no attribute shows.
"""

from __future__ import annotations

import copy
import functools
import operator
import pathlib
import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from ...bridge.memory import tensor_over
from ...bridge.recorder import eager_mode
from ...user_code import is_within, module_of
from ..state.access_paths import AccessPath, Step, Test
from ..state.graph_value import Value
from ..state.places import class_attribute, instance_dict
from ..state.pytree import CONTAINERS, is_immutable, is_plain_object, leaves
from ..state.sentinels import MISSING
from ..state.trace import current
from .buffers import bytes_of
from .environment import captured

# The attributes of an array that need no look at its elements.
ARRAY_LAYOUT = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "base")

_TRANSPARENT = (
    *CONTAINERS,
    *(np.ndarray, type, types.ModuleType, types.FunctionType, types.MethodType, types.CellType),
    *(functools.partial, slice, np.ufunc, paddle.nn.Layer),
    pathlib.PurePath,  # Hashing it would fill its caches.
)
# The names that methods have, by convention, when they only answer a question.
_QUERY = re.compile(
    r"(is|has)[_A-Za-z]\w*|get(?!_nowait|_lock|rand|line|ch$|one|many)[_A-Za-z]\w*"
    r"|empty|full|locked|qsize|tell|done|running|cancelled|ready|size|tobytes|tolist"
)
_SPECIAL_METHODS = ("__bool__", "__contains__", "__getitem__", "__iter__", "__len__")
_LARGEST_COPIED = 1 << 14  # bytes of an array; comparing more costs more than feeding it does


def is_black_box(value: object) -> bool:
    """True for a captured object that may change while all its attributes stay as they are.

    An object that hashes by value, as a date or a regular expression does, is taken not to change.
    """
    kind = type(value)
    if not captured().has(value) or isinstance(value, _TRANSPARENT) or is_plain_object(value):
        return False
    if is_within(module_of(kind), ("paddle", "dy2st")):
        return False
    try:
        return kind is memoryview or hash(value) == object.__hash__(value)
    except TypeError:
        return True


def is_query(name: str) -> bool:
    return _QUERY.fullmatch(name) is not None


def hides_state(method: Any) -> bool:
    """True for a method in C whose result may depend on more than a guard can compare."""
    is_native = not isinstance(method, types.MethodType)
    is_locking = method.__name__ in ("acquire", "__enter__", "__exit__")
    owner = method.__self__
    is_compared = id(owner) in current().side_table(_Pixels) or bytes_of(owner) is not None
    return is_native and not is_locking and not is_compared


class _Pixels(dict[int, object]):
    """The parts of the images whose pixels are guarded, by id."""


def guard_image(image: object) -> None:
    """Guard an image's pixels, which its methods read from a part that is written in C."""
    captured().contents.guard_memory(image)
    current().side_table(_Pixels).update({id(one): one for one in instance_dict(image).values()})


def guard_whole(container: object) -> None:
    """Guard all that a container's special methods may read, which Python is about to call."""
    captured().guard_contents(container)
    if is_black_box(container) and _is_in_python(container):
        captured().guard_reachable(container)


def is_unwritten(owner: object) -> bool:
    """True if the trace has changed nothing that `owner` holds, so a guard sees what it does."""
    return all(map(current().journal.is_pristine, captured().guard_reachable(owner)))


def repeat(owner: object, lookup: Callable[[Any], object], label: str, answer: object) -> None:
    """Assume that `lookup(owner)` will give `answer` again. `label` has `{}` for the owner."""
    environment = captured()
    parent = environment.path(owner)
    path = AccessPath(Step.LOOKUP, lookup, label.replace("{}", parent.label, 1), parent)
    if environment.has(answer) and type(answer) is not tuple:
        environment.assume(path, Test.ALIAS, environment.path(answer))
    elif isinstance(answer, np.ndarray) and answer.base is not None and not _is_copy(answer, owner):
        environment.capture(path, answer)  # a view, which is guarded as far as it is read
    elif isinstance(answer, np.ndarray) or _is_plain_data(answer):
        environment.assume(path, Test.EQUAL, copy.deepcopy(answer))
    else:  # It may be made anew by each lookup, so only what is read of it counts.
        environment.register(answer, path)
        environment.assume(path, Test.TYPE, type(answer))
        if isinstance(answer, CONTAINERS):
            environment.guard_contents(answer)


def attribute(owner: object, name: str) -> object:
    """Evaluate `owner.name`, and assume the same answer."""
    answer = getattr(owner, name)
    if not callable(answer):
        repeat(owner, operator.attrgetter(name), f"{{}}.{name}", answer)
    return answer


def length(container: object) -> int | None:
    """Evaluate `len(container)` and assume only that. None if the trace needs more of it."""
    if not _is_unread(container):
        return None
    count = len(container)  # type: ignore[arg-type]
    captured().assume(captured().path(container), Test.LENGTH, count)
    return count


def contains(container: Any, item: object) -> bool | None:
    """Evaluate `item in container` and assume only that. None if the trace needs more of it."""
    if not is_immutable(item) or not _is_unread(container) or isinstance(container, np.ndarray):
        return None
    if type(container) is list and not all(map(is_immutable, container)):
        return None
    answer = item in container
    repeat(container, operator.methodcaller("__contains__", item), f"{item!r} in {{}}", answer)
    return answer


def item(container: Any, key: object) -> object:
    """Evaluate `container[key]` and assume only that. MISSING if the trace needs more of it."""
    if isinstance(container, dict) or not _is_unread(container):
        return MISSING
    environment = captured()
    if type(container) is list:
        if type(key) is int and -len(container) <= key < len(container):
            path = environment.path(container)
            if path.index(key % len(container)).identity not in environment.hints.counters:
                return environment.capture(path.index(key), container[key])
        return MISSING
    parts = list(leaves(key, lambda part: type(part) in (tuple, list, slice)))
    if not all(is_immutable(part) or isinstance(part, np.ndarray) for part in parts):
        return MISSING
    try:
        answer = container[key]
    except LookupError:
        return MISSING
    repeat(container, operator.itemgetter(copy.deepcopy(key)), f"{{}}[{_spelt(key)}]", answer)
    return answer


def array_in_graph(array: np.typing.NDArray[Any]) -> Value:
    """An array for the graph to index. A large captured one is read in place on each call."""
    environment = captured()
    is_large = environment.has(array) and array.nbytes > _LARGEST_COPIED
    if not is_large or array.dtype.kind not in "bif" or not array.dtype.isnative:
        environment.guard_contents(array)
        constant: Value = current().recorder.constant(array)
        return constant
    fed = current().side_table(_Fed)
    if id(array) not in fed:
        parent = environment.path(array)
        with eager_mode():
            fed[id(array)] = _as_tensor(array)
        environment.register(
            fed[id(array)], AccessPath(Step.APPLY, _as_tensor, parent.label, parent)
        )
    return environment.inputs.lift(fed[id(array)])


class _Fed(dict[int, paddle.Tensor]):
    """The tensor that stands for each array which is an input of the graph, by the array's id."""


def _as_tensor(array: np.typing.NDArray[Any]) -> paddle.Tensor:
    can_share = array.flags.carray and paddle.get_device() == "cpu"
    return tensor_over(array) if can_share else paddle.to_tensor(array)


def _is_unread(container: object) -> bool:
    """True if a captured container is as the guard will find it, and is not guarded whole yet."""
    is_builtin = type(container) in (list, set) or isinstance(container, (dict, np.ndarray))
    is_native = is_black_box(container) and not _is_in_python(container)
    return (is_builtin or is_native) and captured().contents.is_unread(container)


def _is_in_python(value: object) -> bool:
    methods = (class_attribute(type(value), name) for name in _SPECIAL_METHODS)
    return any(type(method) is types.FunctionType for method in methods)


def _is_copy(answer: np.typing.NDArray[Any], owner: object) -> bool:
    return isinstance(owner, np.ndarray) and not np.may_share_memory(answer, owner)


def _is_plain_data(value: object) -> bool:
    return all(map(is_immutable, leaves(value, lambda part: type(part) in (list, tuple, dict))))


def _spelt(key: object) -> str:
    if type(key) is tuple:
        return ", ".join(map(_spelt, key))
    if type(key) is slice:
        bounds = (key.start, key.stop, key.step)
        return ":".join("" if one is None else str(one) for one in bounds).removesuffix(":")
    return repr(key) if is_immutable(key) else "..."
