"""Leaving a function early, and effects (raise, assert, print) under tensor conditions."""

import paddle
from paddle import nn

from tests.conformance.case import case, randn, tensor

signs = lambda: [
    (tensor([1.0, 2.0, 3.5]),),
    (tensor([-1.0, -2.5, 0.5]),),
    (tensor([0.5, -0.25, 4.0]),),
]
levels = lambda: [(tensor([0.1, 0.2, 0.3]) * k,) for k in (-5.0, 1.0, 7.0, 40.0)]
quadrants = lambda: [
    (tensor([a, 2 * a]), tensor([3 * b, b])) for a in (1.0, -1.5) for b in (0.5, -2.0)
]
magnitudes = lambda: [(tensor([0.1, 0.2, 0.4]) * k,) for k in (9.0, 1.0, 90.0, 3.0)]


@case(
    inputs=lambda: [
        (randn(4), tensor(m)) for m in ([True, False, True, False], [False] * 4, [True] * 4)
    ]
)
def empty_mask_returns_zero_loss(errors, mask):
    if not mask.any():
        return paddle.zeros([])
    return errors[mask].square().mean()


@case(inputs=levels)
def guard_clauses_with_work_between(x):
    if x.max() < 0:
        return -x
    y = x * 3
    if y.sum() < 5:
        return y
    z = y.log()
    if z.max() > 3:
        return z / z.max()
    return z + y


@case(inputs=levels, pure=False)
def every_branch_returns_a_tuple(x):
    if x.sum() < 0:
        return -x, -1, True
    elif x.sum() < 1:
        return x, 0, False
    else:
        return x / x.sum(), 1, True


@case(inputs=signs, pure=False)
def return_sites_build_nested_dicts(x):
    if x.min() < 0:
        return {"scores": x.abs(), "extra": {"peak": x.min(), "attention": None}}
    peak = x.max()
    return {"scores": x / peak, "extra": {"peak": peak, "attention": None}}


@case(inputs=signs, pure=False)
def first_match_or_minus_one(x):
    for i, value in enumerate(x):
        if value < 0:
            return i
    return -1


@case(inputs=magnitudes, pure=False)
def return_is_the_only_exit_of_while_true(x):
    rounds = 0
    while True:
        if x.sum() < 1:
            return x, rounds
        x = x / 3
        rounds += 1


@case(inputs=lambda: [(tensor([v, 0.5]),) for v in (0.2, 1.1, 1.001, 60.0)])
def loop_with_return_break_and_exhaustion(x):
    for _ in range(6):
        x = x * x
        if x.max() > 50:
            return paddle.full_like(x, -1.0)
        if x.max() < 0.01:
            break
    return x + 1


@case(inputs=signs)
def bare_return_skips_the_rest_of_a_helper(x):
    state = {"best": paddle.zeros([])}

    def offer(value):
        if value <= state["best"]:
            return
        state["best"] = value

    offer(x[0])
    offer(x[1])
    return state["best"]


@case(
    inputs=lambda: [(paddle.ones([2, 4]) * k, flag) for flag in (False, True) for k in (1.0, -1.0)],
    pure=False,
)
def make_python_flag_changes_return_structure():
    class Head(nn.Layer):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(4, 2)

        def forward(self, x, return_hidden):
            if x.mean() < 0:
                return (x[:, :2], x) if return_hidden else x[:, :2]
            if return_hidden:
                return self.proj(x), x.tanh()
            return self.proj(x)

    return Head()


@case(inputs=signs, raises=True)
def raise_on_negative_input(x):
    if x.min() < 0:
        raise ValueError("expected non-negative values")
    return x.sqrt()


@case(inputs=magnitudes, raises=True)
def raise_when_loop_does_not_converge(x):
    for _ in range(4):
        x = x / 2
        if x.sum() < 1:
            return x
    raise RuntimeError("did not converge")


@case(inputs=lambda: [(tensor(v),) for v in ([0, 2], [1, 7], [3, 3])], raises=True)
def assert_labels_in_range(labels):
    assert (labels < 4).all(), "label out of range"
    return nn.functional.one_hot(labels, 4)


@case(inputs=signs)
def assert_holds_only_inside_its_branch(x):
    if x.min() > 0:
        assert x.prod() > 0 and x[1] > 0
        x = x.log()
    return x


@case(inputs=signs, prints=True)
def print_warning_in_branch(x):
    if x.min() < 0:
        print("warning: negative values were clipped")
        x = x.clip(min=0.0)
    return x
