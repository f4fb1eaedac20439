"""What another thread sees of a trace's writes, and what becomes of its own."""

import builtins
import collections
import dataclasses
import gc
import operator
import queue
import threading
import time
import types
import warnings

import paddle
import pytest

import dy2st
from dy2st.static_function import StaticFunction, run_converted
from tests.concurrency.meeting import Meeting
from tests.samples import tensor

LAST = None


@dataclasses.dataclass
class Record:
    value: object = None
    items: list = dataclasses.field(default_factory=list)


class Slotted:
    __slots__ = ("value",)


class Holder:
    value = None


def writes():
    """Pairs of a write for the traced code to make, and a way for another thread to read it."""
    layer, record, slotted, space = paddle.nn.Layer(), Record(), Slotted(), types.SimpleNamespace()
    layer.register_buffer("buffer", tensor(0.0))
    table, history, slots, window = {}, [], [None], collections.deque(maxlen=2)
    cell = None

    def set_global(y):
        global LAST
        LAST = y

    def set_cell(y):
        nonlocal cell
        cell = y

    def set_item(y):
        table["key"] = y

    def set_slot(y):
        slots[0] = y

    def attribute(owner, name="value"):
        return lambda y: setattr(owner, name, y), lambda: getattr(owner, name, None)

    def set_buffer(y):
        layer.buffer = y + len(layer.parameters())

    return {
        "layer": attribute(layer),
        "buffer": (set_buffer, lambda: layer.buffer),
        "dataclass": attribute(record),
        "slot": attribute(slotted),
        "namespace": attribute(space),
        "class": attribute(Holder),
        "global": (set_global, lambda: LAST),
        "cell": (set_cell, lambda: cell),
        "item": (set_item, lambda: table.get("key")),
        "list item": (set_slot, lambda: slots[0]),
        "append": (lambda y: history.append(y), lambda: [None, *history][-1]),
        "inner append": (lambda y: record.items.append(y), lambda: [None, *record.items][-1]),
        "deque": (lambda y: window.append(y), lambda: [None, *window][-1]),
    }


@pytest.mark.parametrize("kind", writes())
def test_another_thread_sees_a_write_only_when_the_call_has_made_it(kind):
    write, read = writes()[kind]
    before, meeting = read(), Meeting(read)

    def step(x):
        write(x * 2)
        if x > 0:
            write(x * 3)
        meeting.pause()
        return x

    with meeting:
        dy2st.to_static(step)(tensor(1.0))
    assert meeting.result is before and read().item() == 3


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, list, Record])
def test_an_argument_keeps_its_tensors_and_another_threads_write(kind):
    x = tensor(1.0)
    batch = [x] if kind is list else Record(x) if kind is Record else kind({0: x})
    view = vars(batch) if kind is Record else batch
    key = "value" if kind is Record else 0

    def swap():
        seen, view[key] = view[key], tensor(9.0)
        return seen

    def double(batch):
        y = (batch.value if kind is Record else batch[0]) * 2
        meeting.pause()
        return y

    with (meeting := Meeting(swap)):
        dy2st.to_static(double)(batch)
    assert meeting.result is x and view[key].item() == 9


def test_an_argument_that_is_reached_twice_stays_one_object():
    batch = {"x": tensor(1.0)}

    def step(given):
        given["x"] = given["x"] + 1
        return batch["x"] * 2, given is batch

    static = dy2st.to_static(step)
    assert [(y.item(), same) for y, same in (static(batch), static(batch))] == [(4, 1), (6, 1)]


@pytest.mark.parametrize("is_read", [False, True])
def test_both_threads_appends_land(is_read):
    history, meeting = [], Meeting(lambda: history.append(5))

    def step(x):
        history.append(x * 2)
        total = sum(history) if is_read else x
        meeting.pause()
        return total

    with meeting:
        dy2st.to_static(step)(tensor(1.0))
    assert [float(one) for one in history] == [5, 2]


@pytest.mark.parametrize("is_used_whole", [False, True])
def test_both_threads_counts_land(is_used_whole):
    counts = {"calls": 0, "others": 0}

    def count():
        counts["others"] += 1
        counts["calls"] = 10

    def step(x):
        counts["calls"] += 1
        size = len(list(counts)) if is_used_whole else 2
        meeting.pause()
        return x * size

    with (meeting := Meeting(count)):
        dy2st.to_static(step)(tensor(1.0))
    assert counts == {"calls": 11, "others": 1}


def test_a_call_goes_by_what_it_read_though_another_thread_keeps_changing_it():
    config, done = types.SimpleNamespace(step=0), threading.Event()

    def count():
        while not done.wait(0.0005):
            config.step += 1

    def scale(x):
        step = config.step
        time.sleep(0.05)
        return x * step, step

    static = dy2st.to_static(scale)
    threading.Thread(target=count).start()
    try:
        with pytest.warns(UserWarning, match="call into `time`"):
            for _ in range(2):
                first, (y, step), last = config.step, static(tensor(1.0)), config.step
                assert first <= y.item() == step <= last
    finally:
        done.set()


def test_code_that_is_not_converted_sees_the_writes_so_far():
    record = Record(1)
    read = dy2st.not_to_static(lambda: (record.value, LAST))

    def step(x):
        global LAST
        record.value = 2
        texts = f"{record}", "%s" % (record,)  # noqa: UP031
        record.value, LAST = x * 3, x * 4
        return texts, read(), vars(record)["value"]

    texts, (value, last), direct = dy2st.to_static(step)(tensor(1.0))
    assert set(texts) == {str(Record(2))}
    assert [value.item(), last.item(), direct.item()] == [3, 4, 3]


def test_python_sees_the_writes_so_far_where_it_reads_by_itself():
    class Row:
        first, spare = 0, 0

        def __getitem__(self, at):
            return [self.first][at]

    row, layer, record = Row(), paddle.nn.Layer(), Record({"kept": [], "gone": 0})

    def step(x):
        row.first = layer.last = x * 2
        del Row.spare, record.value["gone"]
        record.value["kept"].append(x * 3)
        found = [*row, operator.attrgetter("last")(layer), paddle.stack(*record.value.values())]
        return found, hasattr(Row, "spare")

    found, has_spare = dy2st.to_static(step)(tensor(1.0))
    assert [one.item() for one in found] == [2, 2, 3] and not has_spare


def test_another_thread_finds_python_as_it_was():
    def look():
        warnings.filterwarnings("ignore", "a filter of another thread's")
        return builtins.isinstance, gc.isenabled(), paddle.get_default_dtype()

    @dy2st.not_to_static
    def plain(x):
        meeting.pause()
        return isinstance(x, paddle.Tensor)

    def step(x):
        paddle.set_default_dtype("float64")
        found = plain(x), paddle.ones([1]).dtype
        paddle.set_default_dtype("float32")
        return found

    expected, threshold = look(), gc.get_threshold()
    with (meeting := Meeting(look)):
        assert dy2st.to_static(step)(tensor(1.0)) == (True, paddle.float64)
    assert meeting.result == expected and gc.get_threshold() == threshold


@pytest.fixture
def default_dtype():
    yield
    paddle.set_default_dtype("float32")


def test_a_function_may_set_the_default_dtype(default_dtype):
    def widen(x):
        paddle.set_default_dtype("float64")
        return x + 1, paddle.ones([1])

    static, x = dy2st.to_static(widen), tensor(1.0)
    for before in ("float32", "float64", "float32"):
        paddle.set_default_dtype(before)
        assert static(x)[1].dtype == paddle.float64 and paddle.get_default_dtype() == "float64"


def test_another_thread_may_set_the_default_dtype(default_dtype):
    def make():
        y = paddle.ones([1])
        meeting.pause()
        return y

    static = dy2st.to_static(make)
    with (meeting := Meeting(lambda: paddle.set_default_dtype("float64"))):
        static()
    assert paddle.get_default_dtype() == "float64" and static().dtype == paddle.float64


def test_an_event_wakes_its_waiters_only_on_the_path_that_sets_it():
    stop, woken = threading.Event(), queue.SimpleQueue()
    threading.Thread(target=lambda: woken.put(stop.wait(60)), daemon=True).start()

    @dy2st.to_static
    def check(x):
        if x < 0:
            stop.set()
        meeting.pause()
        return stop.is_set()

    with (meeting := Meeting(stop.is_set)):
        assert check(tensor(1.0)) is False
    assert meeting.result is False and woken.empty()
    assert check(tensor(-1.0)) is True and woken.get(timeout=30)


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
def test_a_queue_is_given_real_tensors_on_each_call(kind):
    tokens = kind()

    @dy2st.to_static
    def stream(x):
        tokens.put(x * 2)
        tokens.put(None)

    def stream_and_wait(x):
        tokens.put(x * 2)
        return tokens.get()

    for value in (1.0, 2.0):
        stream(tensor(value))
        assert tokens.get_nowait().item() == 2 * value and tokens.get_nowait() is None
    with pytest.raises(dy2st.ConversionError, match="goes into a queue when the program runs"):
        dy2st.to_static(stream_and_wait)(tensor(1.0))
    assert tokens.empty()


@pytest.mark.parametrize("find", [run_converted, StaticFunction.get_concrete_program])
def test_every_way_to_a_program_tries_again_after_a_lost_race(find):
    record = Record("")
    with Meeting(lambda: setattr(record, "value", "other ")) as meeting:

        @dy2st.to_static
        def step(x):
            record.value += "step "
            meeting.pause()
            return x + 1

        find(step, tensor(1.0))
    assert record.value == ("other step " if find is run_converted else "other ")
