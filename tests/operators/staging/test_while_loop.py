import collections
import heapq
import itertools

import paddle
import pytest

import dy2st
from dy2st.testing import assert_same
from tests.samples import counts, refusal, signs, tensor


def test_updating_what_a_loop_carries_leaves_its_first_value_alone():
    def f(x, n):
        total = other = x
        for _ in range(n):
            total, other = total * 2, other + total
        return total, other, x * 1

    assert_same(f, counts() * 2)


def test_a_long_range_with_a_tensor_break_is_one_loop():
    def f(x):
        for step in range(100_000):  # noqa: B007
            x = x * 1.5
            if x.abs().sum() > 100:
                break
        return x, step

    assert_same(f, signs())


def test_a_range_whose_index_must_be_python_is_unrolled_after_all():
    def f(x):
        rates = {f"r{n}": 1.1 + n / 10 for n in range(12)}
        for n in range(12):
            if x.abs().sum() > 20:
                break
            x = x * rates[f"r{n}"]
        return x

    assert_same(f, signs())


def test_count_is_a_range_without_end():
    def f(x):
        for n in itertools.count(1, 2):
            if x.abs().sum() / n < 1:
                return n

    assert_same(f, signs())


def test_a_first_iteration_of_another_dtype_is_peeled():
    def f(x, n):
        scale = paddle.ones([], "int64")
        for _ in range(n):
            x = x * scale
            scale = x.abs().mean()
        return x

    assert_same(f, counts())


def test_a_dtype_that_depends_on_the_trip_count_is_refused():
    def f(x, n):
        y = x.astype("int64")
        for _ in range(n):
            y = y * 0.5
        return y

    text = refusal(f, *counts()[0])
    assert text.startswith("`y` has different dtypes") and "y = y * 0.5" in text


def test_a_name_from_the_previous_iteration_is_read_under_a_test():
    def f(x, n):
        for i in range(n):
            if i > 0:
                x = x + previous  # noqa: F821
            previous = x * 2  # noqa: F841
        return x

    assert_same(f, counts())


def test_reading_after_a_loop_that_did_not_run_raises():
    def f(x, n):
        for _ in range(n):
            y = x * 2
        return y

    assert_same(f, counts())


def test_the_best_so_far_may_start_as_none():
    def f(x, n):
        best = None
        for i in range(n):
            candidate = (x * i).sin()
            if best is None or candidate.sum() > best.sum():
                best = candidate
        return best

    assert_same(f, counts())


def test_a_cache_of_tuples_may_start_as_none():
    def step(x, past):
        keys = x[None] if past is None else paddle.concat([past[0][0], x[None]])
        return keys.mean(0) + 1, [(keys, keys * 2)]

    def f(x, n):
        past = None
        for _ in range(n):
            x, past = step(x, past)
        return x

    assert_same(f, counts())


def test_what_a_variable_holds_only_after_a_break_does_not_reach_the_body():
    def step(x, cache=None):
        return (x * 2, [x]) if cache is None else (x + cache[0], (x,))

    def f(x):
        options = {"cache": (x,)}
        while True:
            x, cache = step(x, **options)
            options["cache"] = None
            if x.abs().sum() > 30:
                break
            options["cache"] = cache
        return x, options

    assert_same(f, signs())


def test_paddles_tensor_arrays_are_lists():
    def f(x, n):
        array = paddle.tensor.create_array("float32")
        for i in range(n + 1):
            paddle.tensor.array_write(x * i, paddle.full([1], i, "int64"), array)
        last = paddle.tensor.array_read(array, n.reshape([1]))
        return last, paddle.tensor.array_length(array)

    assert_same(f, counts())


def test_a_range_takes_an_item_of_an_array():
    assert_same(lambda x, n: sum(x * i for i in range(n.reshape([1]).numpy()[0])), counts())


@pytest.mark.parametrize("name", ["counted", "stateful", "broken"])
def test_a_nest_of_loops_is_not_traced_exponentially_often(name, tmp_path, monkeypatch):
    depth, lines = 9, ["class State: steps = 0", "def f(x, n, note):"]
    for level in range(depth):
        pad = "    " * (level + 1)
        lines += {
            "counted": [
                f"{pad}i{level} = 0",
                f"{pad}while i{level} < n:",
                f"{pad}    i{level} += 1",
            ],
            "stateful": [f"{pad}for _ in range(n):", f"{pad}    State.steps += 1"],
            "broken": [f"{pad}for i{level} in range(5):", f"{pad}    if i{level} >= n: break"],
        }[name]
    lines += ["    " * (depth + 1) + "x = note(x) + 1", "    return x"]
    (tmp_path / f"nest_{name}.py").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    traced = itertools.count()
    note = dy2st.not_to_static(lambda x: (traced.__next__(), x)[1])

    assert dy2st.to_static(__import__(f"nest_{name}").f)(tensor(0.0), tensor(2), note) == 2**depth
    assert next(traced) <= 3 * depth**2


def test_a_list_of_dicts_grows_and_is_returned():
    def f(x, n):
        history = []
        for i in range(n):
            x = x * 0.5
            history.append({"step": i, "value": x[: i + 1]})
        return history

    assert_same(f, counts())


def test_a_dynamic_list_is_written_sliced_and_unpacked():
    def f(x, n):
        items = [x, -x]
        for i in range(n):
            items.insert(0, x * i)
            items[-1] = items[-1] + 1
        first, second = items[:2]
        del items[1]
        return first, second, paddle.stack([*items[::-2], x]), items == []

    assert_same(f, counts())


def test_a_work_list_grows_while_it_is_walked():
    def f(x):
        work = [x.abs().sum()]
        for size in work:
            if size > 1.5:
                work.append(size / 2)
        return paddle.stack(work)

    assert_same(f, signs())


def test_numbers_collected_under_a_tensor_become_a_tensor():
    def f(x):
        return paddle.to_tensor([i for i, value in enumerate(x) if value > 0.75], "int64")

    assert_same(f, signs())


def test_lists_in_a_list_grow_as_a_cache():
    def f(x, n):
        cache = [{"keys": []} for _ in range(2)]
        for _ in range(n):
            for layer in cache:
                layer["keys"].append(x)
                x = paddle.stack(layer["keys"]).sum(0) * 0.5
        return x

    assert_same(f, counts(), grad=True)


def test_indexing_past_a_dynamic_list_raises():
    def f(x, n):
        return [x * i for i in range(n)][2]

    assert_same(f, counts())


def test_an_item_of_a_dynamic_list_cannot_be_changed():
    def f(x, n):
        rows = [{"v": x} for _ in range(n)]
        rows[0]["v"] = x * 2
        return rows[0]["v"]

    assert "cannot change" in refusal(f, *counts()[0])


def test_a_write_to_a_list_that_may_be_another_is_refused_if_that_is_read():
    def f(x, read):
        left, right = [x], [-x]
        chosen = left if x.sum() > 0 else right
        chosen[0] = x * 3
        return left[0] if read else chosen[0]

    assert_same(f, [(x, False) for (x,) in signs()])
    assert "same object" in refusal(f, *signs()[0], True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sorted(x, key=abs, reverse=True),
        lambda x: next((v for v in x if v < 0), x.sum()),
        lambda x: max((v for v in x if v < 0), default=x[0]),
        lambda x: min(x[x > 0]),
        lambda x: sum(map(abs, filter(lambda v: v < 1, x))),
        lambda x: all(v > 0.75 for v in x[x > 0]),
        lambda x: {0: x, 1: -x, 2: x * 2}[int(x.argmin())],
        lambda x: [0.1, 0.2, 0.4][x.argmin()] * x,
        lambda x: [a * b for a, b in zip(x[x > 0], [2, 3], strict=False)],
    ],
)
def test_builtins_follow_tensors(f):
    assert_same(f, signs())


def test_a_deque_of_fixed_length_is_carried():
    def f(x, n):
        window = collections.deque([x, x * 2], maxlen=2)
        for _ in range(n):
            window.append(window[0] + window[1])
        return window[-1]

    assert_same(f, counts())


def test_a_deque_fills_up_and_is_drained():
    def f(x, n):
        window, total = collections.deque(maxlen=3), x
        for i in range(n):
            window.append(x * i)
        window.appendleft(x)
        while window:
            total = total * 2 + window.popleft()
        return total

    assert_same(f, counts())


def test_a_dynamic_list_is_transposed_starred_and_cut():
    def f(x, n):
        pairs = [(x * i, i % 3) for i in range(n + 2)]
        values, places = zip(*pairs, strict=True)
        first, *middle, last = values
        del pairs[:-2]
        middle[:1] = [x, x]
        return first, paddle.stack(middle), last, x[list(places)], len(pairs)

    assert_same(f, counts())


def test_a_library_that_changes_a_list_is_undone_between_branches():
    def f(x):
        heap = [1, 5]
        if x.sum() > 0:
            heapq.heapreplace(heap, 7)
        return x * heap[0]

    assert_same(f, signs())


def test_an_iterator_cannot_advance_under_a_tensor():
    def f(x):
        rates = iter([0.5, 0.25])
        if x.sum() > 0:
            x = x * next(rates)
        return x * next(rates)

    text = refusal(f)
    assert text.startswith("an iterator cannot change") and "x = x * next(rates)" in text


def test_an_iterator_that_a_tensor_left_cannot_be_used_again():
    def f(x):
        rates = iter([0.5, 0.25, 0.1])
        for rate in rates:
            if x.sum() * rate < 1:
                break
        return x * next(rates, 1.0)

    assert "cannot be used again" in refusal(f)


def test_a_zip_of_staged_length_cannot_be_gone_through_twice():
    def f(x, n):
        pairs = zip(range(n), range(n), strict=False)
        return sum(a for a, _ in pairs) + sum(b for _, b in pairs)

    assert "cannot be used again" in refusal(f, *counts()[0])


def test_a_set_cannot_change_under_a_tensor():
    def f(x):
        seen = {1}
        if x.sum() > 0:
            seen.add(2)
        return x * len(seen)

    assert refusal(f).startswith("a set cannot change")


def test_paddles_own_control_flow_works():
    def f(x, n):
        _, x = paddle.static.nn.while_loop(
            lambda i, v: i < n, lambda i, v: [i + 1, v * 2], [paddle.zeros([], "int64"), x]
        )
        return paddle.static.nn.case([(n > 3, lambda: x), (n > 0, lambda: -x)], lambda: x + 1)

    static = dy2st.to_static(f)
    for x, n in counts():
        grown = x * 2 ** int(n)
        expected = grown if n > 3 else -grown if n > 0 else x + 1
        assert paddle.equal_all(static(x.clone(), n), expected)


def test_a_list_rebound_in_one_branch_can_change_in_the_other():
    def either(x, n):
        items = []
        if x.sum() > 0:
            for _ in range(n):
                items = [x * 2]
        else:
            items.append(x * 3)
        return paddle.stack([x, *items])

    assert_same(either, [(x * sign, n) for x, n in counts(0, 2) for sign in (1, -1)])


def test_items_that_were_tested_for_none_can_be_stacked():
    def defaulted(x, n):
        items, best = [], None
        for _ in range(n):
            best = x * 2
        if x.sum() > 0:
            items.append(x if best is None else best)
        return paddle.stack([x, *items])

    assert_same(defaulted, [(-x, n) for x, n in counts(0, 2)] + counts(2))
