"""A guard repeats what was asked of a large or opaque object, and checks no more than that."""

import array
import collections
import configparser
import ctypes
import enum
import logging
import mmap
import multiprocessing
import queue
import re
import struct
import threading
import warnings
import weakref

import numpy as np
import paddle
import pytest
from PIL import Image

import dy2st
from tests.samples import tensor


def assign(key, value):
    return lambda box: box.__setitem__(key, value)


def set_to(name, value):
    return lambda box: setattr(box, name, value)


def paint(image):
    image.putpixel((0, 0), 9)


def verbose(log):
    log.setLevel(logging.DEBUG)


class Point(ctypes.Structure):
    _fields_ = [("at", ctypes.c_int * 2)]


def logger():
    return logging.Logger("model", logging.INFO)


def grid():
    return np.arange(12.0).reshape(4, 3)


def pointer():
    return ctypes.pointer(ctypes.c_int(1))


def ragged():
    return np.array([[1], [2, 3]], dtype=object)


class Held:
    size = 1


class Tokenizer:
    def __init__(self):
        self.ids, self.table = {str(n): n for n in range(300)}, np.zeros((300, 16))

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, position):
        return self.ids[str(position)]

    def __repr__(self):
        return "1" * self.ids["2"]


def renumber(tokenizer):
    tokenizer.ids["2"] = 7


HELD = Held()

# What makes the object, an expression that reads it as `box`, and a change that this must see.
READS = [
    (lambda: multiprocessing.Value("d", 1.0), "box.value", set_to("value", 3.0)),
    (lambda: multiprocessing.RawValue("i", 1), "box.value", set_to("value", 3)),
    (lambda: multiprocessing.Array("i", [1, 2]), "box[1]", assign(1, 5)),
    (lambda: multiprocessing.RawArray("i", [1, 2]), "box[1] + box[:1][0]", assign(0, 5)),
    (lambda: multiprocessing.RawArray("i", [1, 2]), "sum(box)", assign(1, 5)),
    (lambda: multiprocessing.RawArray("d", [1, 2]), "np.frombuffer(box).sum()", assign(1, 5)),
    (multiprocessing.Event, "box.is_set()", lambda box: box.set()),
    (Point, "box.at[1]", lambda box: box.at.__setitem__(1, 4)),
    (lambda: memoryview(bytearray(2)), "box[1]", assign(1, 5)),
    (lambda: memoryview(bytearray(2)), "struct.unpack('h', box)[0]", assign(1, 5)),
    (lambda: mmap.mmap(-1, 8), "box[:2][1]", assign(1, 5)),
    (lambda: bytearray(2), "box.count(0)", assign(1, 5)),
    (lambda: array.array("i", [1]), "len(box)", lambda box: box.append(1)),
    (lambda: Image.new("L", (2, 2)), "box.getpixel((0, 0))", paint),
    (lambda: Image.new("L", (2, 2)), "np.asarray(box).sum()", paint),
    (lambda: Image.new("L", (2, 2)), "np.array(box.convert('RGB')).sum()", paint),
    (logger, "box.isEnabledFor(10)", lambda log: (verbose(log), log._cache.clear())),
    (logger, "box.getEffectiveLevel()", verbose),
    (lambda: threading.Lock().locked, "box()", lambda box: box.__self__.acquire()),
    (lambda: {"a": 1}.get, "box('a')", lambda box: box.__self__.update(a=2)),
    (lambda: grid().sum, "box()", lambda box: box.__self__.fill(0)),
    (lambda: multiprocessing.Array("i", [1, 2]), "sum(box)", assign(1, 5)),
    (pointer, "box[0]", assign(0, 5)),
    (pointer, "(local := box)[0]", assign(0, 5)),
    (lambda: ctypes.c_bool(False), "1 if box else 0", set_to("value", True)),
    (configparser.ConfigParser, "'a' in box", assign("a", {})),
    (configparser.ConfigParser, "len(box)", assign("a", {})),
    (configparser.ConfigParser, "len([name for name in box])", assign("a", {})),
    (
        lambda: weakref.WeakValueDictionary(a=HELD),
        "box['a'].size",
        lambda _: vars(HELD).update(size=2),
    ),
    (
        lambda: enum.Enum("Size", {"big": [1]}).big,
        "box.value[0]",
        lambda box: box.value.insert(0, 2),
    ),
    (lambda: np.zeros(2, [("a", "f4")])[0], "box['a']", assign("a", 5)),
    (ragged, "sum(map(len, box))", lambda box: box[0].append(1)),
    (lambda: np.zeros((2, 2)), "box[0].base[1, 1]", assign((1, 1), 5)),
    (Tokenizer, "box[2]", renumber),
    (Tokenizer, "sum(box.ids.values())", renumber),
    (Tokenizer, "len(f'{box}')", renumber),
    (Tokenizer, "len('%r' % (box,))", renumber),
    (Tokenizer, "len(str(box))", renumber),
    (Tokenizer, "box.table.sum()", lambda box: box.table.fill(1)),
    (threading.Lock, "box.locked()", lambda box: box.acquire()),
    (queue.SimpleQueue, "box.qsize()", lambda box: box.put(1)),
    (queue.Queue, "box.empty()", lambda box: box.put(1)),
    (lambda: {"a": 1}, "len(box)", assign("b", 1)),
    (lambda: {"a": 1}, "'b' in box", assign("b", 1)),
    (lambda: [1, 2], "box[-1]", lambda box: box.append(7)),
    (lambda: [[1], [2]], "sum(box[1])", lambda box: box[1].append(7)),
    (lambda: [1, 2], "7 in box", assign(0, 7)),
    (lambda: {1, 2}, "7 not in box", lambda box: box.add(7)),
    (grid, "box[1:3][0, 1]", assign((1, 1), 50)),
    (grid, "box[[0, 2]].sum()", assign((2, 1), 50)),
    (grid, "box.T[0].sum()", assign((2, 0), 50)),
    (grid, "box.shape[0]", set_to("shape", (3, 4))),
    (grid, "50 in box", assign((2, 0), 50)),
    (grid, "sum(len(row) * row[0] for row in box)", assign((2, 0), 50)),
]


@pytest.fixture
def reading(define):
    return lambda body, box: define("x", f"x + float({body})", box=box, struct=struct)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("make", "body", "change"), READS, ids=[row[1] for row in READS])
def test_the_next_call_sees_a_change(reading, make, body, change):
    eager, x = reading(body, box := make()), tensor(1.0)
    static = dy2st.to_static(eager)
    assert (before := static(x)) == eager(x) == static(x) and static.get_traced_count() == 1
    change(box)
    assert static(x) == eager(x) != before


@pytest.mark.parametrize(
    ("make", "body", "change"),
    [
        (lambda: {"a": 1, "b": 2}, "len(box) + box['a'] + ('c' in box)", assign("b", 5)),
        (lambda: [1, 2, 3], "len(box) + box[0] + box[-1] + (9 in box)", assign(1, 5)),
        (grid, "len(box) + box.shape[1] + box[:2].sum() + box[3][0]", assign((3, 1), 5)),
        (Tokenizer, "len(box) + box[1] + (box.ids is not None)", renumber),
        (Tokenizer, "box.table[0].sum()", lambda box: box.table[1:].fill(1)),
        (lambda: mmap.mmap(-1, 8), "box[0]", assign(1, 5)),
    ],
)
def test_a_change_to_a_part_that_was_not_read_costs_no_trace(reading, make, body, change):
    eager, x = reading(body, box := make()), tensor(1.0)
    static = dy2st.to_static(eager)
    static(x)
    change(box)
    assert static(x) == eager(x) and static.get_traced_count() == 1


@pytest.mark.parametrize("backend", ["paddle", "native"])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_a_large_array_that_a_tensor_indexes_is_read_on_each_call(backend, layout):
    table = layout(np.ones((2000, 4), "float32"))
    static = dy2st.to_static(lambda ids: paddle.to_tensor(table[ids.numpy()]), backend=backend)
    for value in (2.0, 3.0):
        table[5] = value
        np.testing.assert_array_equal(static(tensor([5, 0])), table[[5, 0]])
    assert static.get_traced_count() == 1


def test_a_logger_that_the_function_looks_up_is_guarded():
    static = dy2st.to_static(lambda x: x + logging.getLogger("looked.up").isEnabledFor(10))
    for level in (logging.INFO, logging.DEBUG):
        logging.getLogger("looked").setLevel(level)
        assert static(tensor(0)) == int(level == logging.DEBUG)


def test_a_method_in_c_that_has_a_name_of_its_own_writes_on_each_call():
    seen = []
    remember = seen.append
    static = dy2st.to_static(lambda x: remember(x + 1))
    for number in range(3):
        static(tensor(number))
    assert [one.item() for one in seen] == [1, 2, 3]


def test_a_deque_of_another_limit_is_traced_again():
    def push(x, window):
        window.append(2)
        return x + len(window)

    static = dy2st.to_static(push)
    assert [static(tensor(0), collections.deque([1], limit)) for limit in (1, 2)] == [1, 2]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("__len__", "len(box)"),
        ("__getitem__", "box[0]"),
        ("__getattr__", "box.size"),
        ("__add__", "box + 1"),
    ],
)
def test_a_special_method_that_is_replaced_is_seen(reading, name, body):
    kind = type("Box", (), {name: lambda *args: 1, "__module__": __name__})
    static = dy2st.to_static(reading(body, kind()))
    assert static(tensor(0.0)) == 1
    setattr(kind, name, lambda *args: 2)
    assert static(tensor(0.0)) == 2


def test_a_length_counts_what_the_call_has_added():
    def f(x):
        before = len(seen), len(table)
        seen.append(len(seen))
        table[len(table)] = 1
        return x + sum(before) + len(seen) + len(table) + seen[-1]

    results = []
    for convert in (lambda f: f, dy2st.to_static):
        seen, table = [], {}
        results.append([convert(f)(tensor(0)).item() for _ in range(3)])
    assert results[0] == results[1]


def test_a_function_called_len_gets_a_guarded_container(define):
    box = [1]
    eager = define("x", "x + len(box)", box=box, len=lambda items: f"{items}".count("1"))
    static = dy2st.to_static(eager)
    static(tensor(1))
    box[0] = 3
    assert static(tensor(1)) == eager(tensor(1))


def test_a_question_about_what_the_call_has_changed_is_not_repeated():
    event = threading.Event()

    def f(x):
        event.set()
        return x + event.is_set()

    assert dy2st.to_static(f)(tensor(1)) == 2


def test_a_method_that_cannot_be_repeated_warns_with_its_line(reading):
    box = queue.SimpleQueue()
    box.put(2)
    with pytest.warns(UserWarning, match=r"py:2: `box.get` is called once"):
        dy2st.to_static(reading("box.get()", box))(tensor(1.0))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        dy2st.to_static(reading("box.match('12').end()", re.compile(r"\d+")))(tensor(1.0))
