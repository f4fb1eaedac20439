"""What keeps a trace from other threads does not show in its answers."""

import collections.abc
import dataclasses
import inspect
import threading
import types
import weakref

import numpy as np
import pytest

import dy2st
from tests.samples import tensor


@pytest.fixture(params=["alone", "in company"], autouse=True)
def company(request):
    done = threading.Event()
    other = threading.Thread(target=done.wait if request.param == "in company" else None)
    other.start()
    if request.param == "alone":
        other.join()
    yield
    done.set()
    other.join()


@dataclasses.dataclass(eq=False)
class Node:
    value: object


def test_an_argument_has_its_own_id():
    items = [tensor(1.0)]
    scales = {id(items): 3}
    scale = dy2st.not_to_static(lambda given: scales.get(id(given), 1))
    assert dy2st.to_static(lambda given: given[0] * scales.get(id(given), 1))(items).item() == 3
    assert dy2st.to_static(lambda given: given[0] * scale(given))(items).item() == 3


def test_an_argument_is_found_among_keys():
    node = Node(tensor(1.0))
    scales, seen = weakref.WeakKeyDictionary({node: 5}), {node}
    static = dy2st.to_static(lambda one: one.value * scales.get(one, 1) + len({one} & seen))
    assert static(node).item() == 6


def test_what_outlives_the_call_holds_the_argument_itself():
    items, holder = [1], types.SimpleNamespace()
    keep = dy2st.not_to_static(lambda given: setattr(holder, "items", given))
    dy2st.to_static(lambda x, given: (keep(given), x + 1))(tensor(1.0), items)
    assert holder.items is items
    dy2st.to_static(lambda x, given: (given.append, x + 1))(tensor(1.0), items)[0](2)
    assert items == [1, 2]

    def fail(given):
        raise ValueError(given)

    with pytest.raises(ValueError) as caught:
        dy2st.to_static(fail)(items)
    assert caught.value.args[0] is items


@pytest.mark.parametrize("order", [1, -1])
def test_an_argument_may_be_the_attributes_of_another(order):
    def scale(x, *given):
        options, table = given[::order]
        table["scale"] = 2
        return x * options.scale

    options = types.SimpleNamespace(scale=1)
    assert dy2st.to_static(scale)(tensor(1.0), *(options, vars(options))[::order]).item() == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda one: inspect.getattr_static(one, "value"),
        lambda one: str(ValueError(one)),
        lambda one: str([one]),
        lambda one: repr(collections.deque([one])),
    ],
)
def test_python_sees_a_write_through_any_holder(read):
    node = Node(1)

    def step(x):
        node.value = 2
        return x + 1, read(node)

    assert dy2st.to_static(step)(tensor(1.0))[1] == read(node)


def test_unconverted_code_sees_the_classes_of_eager():
    @dy2st.not_to_static
    def kinds(number, array):
        is_number = isinstance(number, int) and not isinstance(number, collections.abc.Iterable)
        return is_number, isinstance(array, np.ndarray)

    static = dy2st.to_static(lambda x, array: kinds(1 if x > 0 else 0, array))
    assert static(tensor(1.0), np.ones(2)) == (True, True)


def test_a_factory_may_look_at_its_own_dict():
    numbers = collections.defaultdict()
    numbers.default_factory = numbers.__len__
    static = dy2st.to_static(lambda x, table: x + table["a"] + table["b"] + table["c"])
    assert static(tensor(0.0), numbers) == 3 and numbers == {"a": 0, "b": 1, "c": 2}


def test_an_argument_may_be_the_globals_of_a_function():
    def scale(x, scope):
        scope["k"] = 5
        return x * scope["read"]()

    exec("def read(): return k", scope := {"k": 1})
    assert dy2st.to_static(scale)(tensor(1.0), scope) == 5


def test_an_argument_may_be_the_scope_of_eval_and_exec():
    def step(x, scope):
        exec("k += 4", scope)
        return x * scope["k"]

    assert dy2st.to_static(lambda x, scope: x * eval("k + 1", scope))(tensor(1.0), {"k": 1}) == 2
    with pytest.warns(UserWarning, match="`exec` runs while tracing"):
        assert dy2st.to_static(step)(tensor(1.0), scope := {"k": 1}) == scope["k"] == 5


@pytest.mark.parametrize("make", [tensor, float])
def test_an_argument_may_contain_itself(make):
    static = dy2st.to_static(lambda x, tree: x + tree["children"][1]["parent"]["value"])
    for value in (1.0, 2.0):
        tree = {"value": make(value)}
        tree["children"] = [{"parent": tree} for _ in range(3)]
        assert static(tensor(1.0), tree) == 1 + value
    assert len(static.get_concrete_program(tensor(1.0), tree).inputs) == 1 + (make is tensor)
