"""Boolean operators, comparisons and builtins applied to tensors."""

import math

import paddle

from tests.conformance.case import case, tensor

signs = lambda: [
    (tensor([1.0, 2.0, 3.5]),),
    (tensor([-1.0, -2.5, 0.5]),),
    (tensor([0.5, -0.25, 4.0]),),
]
levels = lambda: [(tensor([0.1, 0.2, 0.3]) * k,) for k in (-5.0, 1.0, 7.0, 40.0)]
quadrants = lambda: [
    (tensor([a, 2 * a]), tensor([3 * b, b])) for a in (1.0, -1.5) for b in (0.5, -2.0)
]
cursors = lambda: [(tensor([2.0, -1.0, 3.0]), tensor(i)) for i in (0, 1, 3, 50)]


@case(inputs=quadrants)
def and_or_not_combined(x, y):
    if (x.sum() > 0 and not y.sum() > 0) or (y.min() > 0 and x.max() < 0):
        return x * y
    return x + y


@case(inputs=cursors)
def and_guards_out_of_range_index(x, i):
    if i < len(x) and x[i] > 0:
        y = x * x[i]
    else:
        y = -x
    return y


@case(inputs=lambda: [(tensor(v),) for v in ([4, 2, 0, 1], [0, 1, 1, 1], [3, 3, 3, 3])], pure=False)
def while_guard_stops_before_the_end(tokens):
    length = 0
    while length < len(tokens) and tokens[length] != 0:
        length += 1
    return length


@case(
    inputs=lambda: [
        (tensor([1.0, 2.0]), m) for m in (None, tensor([1.0, 0.0]), tensor([0.0, 0.0]))
    ],
    pure=False,
)
def none_check_guards_tensor_test(x, mask):
    if mask is not None and mask.sum() > 0:
        x = x * mask / mask.sum()
    return x


@case(inputs=lambda: [(tensor(a), tensor(b)) for a in (0.0, 2.5) for b in (0.0, -4.0)])
def and_or_return_their_operands(a, b):
    return a and b, a or b


@case(inputs=lambda: [(tensor([1.0, 2.0]), tensor(flag)) for flag in (True, False)], pure=False)
def negated_flag_is_stored_and_returned(x, done):
    active = not done
    return (x + 1 if active else x), active


@case(
    inputs=lambda: [
        (tensor([2.0, -1.0, 3.0]), tensor(a), tensor(b))
        for a, b in ((0, 2), (1, 3), (2, 1), (-1, 2), (1, 9))
    ]
)
def chained_comparison_validates_span(x, start, stop):
    total = paddle.zeros([])
    if 0 <= start < stop <= len(x):
        total = x[start:stop].sum()
    return total


@case(inputs=lambda: [(tensor([0.5, 1.5]), tensor(token)) for token in (0, 5, 2, 102)])
def token_in_tuple_of_special_ids(x, token):
    if token in (0, 2, 102):
        x = paddle.zeros_like(x)
    return x + 1


@case(inputs=lambda: [(tensor(ids),) for ids in ([5, 7, 2, 0], [5, 7, 8, 9])])
def constant_in_tensor(ids):
    eos = 2
    if eos in ids:
        ids = paddle.where(ids == eos, paddle.zeros_like(ids), ids)
    else:
        ids = ids + 1
    return ids


@case(inputs=quadrants)
def builtin_min_max_of_two_tensors(x, y):
    return max(x.sum(), y.sum()) - min(x[0], y[0])


@case(inputs=signs)
def builtin_max_of_list_with_key(x):
    candidates = [x, 1 - x, x * x - 3]
    return max(candidates, key=lambda c: c.sum())


@case(inputs=quadrants)
def builtin_any_all_over_generators(x, y):
    if all(t.min() > 0 for t in (x, y)):
        out = x * y
    elif any(t.min() > 0 for t in (x, y)):
        out = x + y
    else:
        out = x - y
    return out


@case(inputs=signs)
def builtin_abs_and_sum(x):
    total = sum(abs(v) for v in x)
    if abs(sum(x)) > 4:
        total = total / 2
    return total


@case(inputs=signs, pure=False)
def len_of_masked_selection(x):
    negative = x[x < 0]
    if len(negative) > 0:
        x = x - negative.sum() / len(negative)
    return x, len(negative)


@case(inputs=lambda: [(tensor([1.0, 2.0, 3.0, 4.0, 5.0]), tensor(r)) for r in (0.25, 0.55, 0.95)])
def round_gives_top_k_count(x, ratio):
    keep = round(ratio.item() * len(x))
    return paddle.topk(x, keep)[0]


@case(
    inputs=lambda: [
        (tensor(m),)
        for m in ([[0.0, 5.0, 1.0], [2.0, 3.0, 4.0]], [[0.0, 1.0, 2.0], [3.0, 4.0, 9.0]])
    ],
    pure=False,
)
def divmod_locates_heatmap_peak(heatmap):
    row, col = divmod(int(heatmap.argmax()), heatmap.shape[1])
    return row, col, heatmap[row, col]


@case(
    inputs=lambda: [
        (tensor([1.0, 4.0]), limit) for limit in (2.0, 9.0, tensor(3.0), tensor(8.0), (0.0, 3.0))
    ],
    pure=False,
)
def isinstance_dispatch_then_tensor_test(x, limit):
    if isinstance(limit, (list, tuple)):
        limit = limit[1]
    if not isinstance(limit, paddle.Tensor):
        limit = paddle.full([], limit)
    if x.max() > limit:
        x = x * limit / x.max()
    return x


@case(inputs=lambda: [(tensor([1.0, 2.0]), tensor(step)) for step in (3, 25, 80)])
def math_cosine_schedule_from_step(x, step):
    t = step.item()
    if t < 10:
        rate = math.sqrt(t / 10)
    else:
        rate = 0.5 * (1 + math.cos(math.pi * (t - 10) / 90))
    return x * rate
