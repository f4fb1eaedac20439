import itertools

import paddle

from dy2st.testing import assert_same
from tests.samples import counts, refusal, signs


def steps(limit):
    step = 0
    while step < limit:
        yield step
        step += 1


def test_a_tensor_decides_how_long_a_generator_runs():
    def f(x, n):
        for step in steps(n):
            x = x * 0.5 + step
        return x, list(steps(n)), sum(x * step for step in steps(n))

    assert_same(f, counts(), grad=True)


def test_a_tensor_decides_what_is_yielded_through_another_generator():
    def f(x):
        def positives():
            for value in x:
                if value > 0:
                    yield value

        def framed():
            yield x.min()
            yield from positives()

        return paddle.stack([value * i for i, value in enumerate(framed())])

    assert_same(f, signs())


def test_a_tensor_leaves_a_generator_without_end():
    def decay(rate):
        while True:
            yield rate
            rate *= 0.5

    def f(x):
        for rate in decay(1.0):
            if rate * x.abs().sum() < 0.5:
                break
            if rate * x.sum() < -1:
                return -rate
        return rate

    assert_same(f, signs())


def test_a_generator_that_is_left_changes_state_only_so_far():
    taken = []

    def rates():
        for rate in (1.0, 0.5, 0.1):
            taken.append(rate)
            yield rate

    def f(x):
        for rate in rates():
            if rate * x.sum() < 3:
                break
        return rate, len(taken) % 1

    assert_same(f, signs())


def test_a_staged_generator_cannot_be_stepped_by_hand():
    assert "generator" in refusal(lambda x, n: next(steps(n)), *counts()[0])


def test_endless_iterators_pair_with_a_staged_range():
    def f(x, n):
        for _, a, b in zip(range(n), itertools.cycle([1.0, -2.0]), itertools.repeat(x)):
            x = x * a + b
        return x

    assert_same(f, counts())
    assert "over 1024 items" in refusal(
        lambda x, n: list(zip(range(n), iter(int, 1), strict=False)), *counts()[0]
    )
