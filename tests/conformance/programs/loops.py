"""Loops whose trip count or exit depends on a tensor."""

import paddle

from tests.conformance.case import case, randn, tensor

counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 0, 1, 5)]
positive_counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 1, 5)]
magnitudes = lambda: [(tensor([0.1, 0.2, 0.4]) * k,) for k in (9.0, 1.0, 90.0, 3.0)]
sequences = lambda: [
    (tensor(v),) for v in ([1.0, 2.0, -3.0, 7.0], [-1.0, 6.0, 2.0, 1.0], [0.5, 1.0, 1.5, 0.25])
]


@case(inputs=magnitudes)
def while_halves_until_small(x):
    while x.sum() > 1:
        x = x / 2
    return x


@case(inputs=magnitudes, pure=False)
def while_with_python_counter_and_cap(x):
    steps = 0
    while x.max() > 0.5 and steps < 5:
        x = x * 0.5
        steps += 1
    return x * steps, steps


@case(inputs=magnitudes)
def while_not_done_flag(x):
    done = False
    while not done:
        x = x.sqrt()
        done = (x - 1).abs().max() < 0.2
    return x


@case(inputs=magnitudes)
def python_infinity_becomes_tensor_error(x):
    error = float("inf")
    while error > 0.05:
        new = 0.5 * x + 0.1
        error = (new - x).abs().max()
        x = new
    return x, error


@case(inputs=counts)
def range_of_tensor_uses_index(x, n):
    for i in range(n):
        x = x * 0.5 + i
    return x


@case(
    inputs=lambda: [
        (paddle.arange(8.0), tensor(a), tensor(b), tensor(s))
        for a, b, s in ((1, 8, 2), (0, 7, 3), (5, 2, 1))
    ]
)
def range_with_start_stop_step(x, start, stop, step):
    total = paddle.zeros([])
    for i in range(start, stop, step):
        total += x[i]
    return total


@case(
    inputs=lambda: [
        (tensor(a), tensor(b), tensor(s)) for a, b, s in ((0, 5, 2), (5, 0, -2), (0, 5, -1))
    ],
    pure=False,
)
def range_step_sign_known_only_at_run_time(start, stop, step):
    digits = 0
    for i in range(start, stop, step):
        digits = digits * 10 + i
    return digits


@case(inputs=counts)
def reversed_range_of_item(x, n):
    for t in reversed(range(n.item())):
        x = x - x / (t + 2) + 0.1 * t
    return x


@case(inputs=sequences)
def iterate_over_masked_selection(x):
    product = paddle.ones([])
    for value in x[x > 1.75]:
        product = product * value + 1
    return product


@case(inputs=sequences, pure=False)
def enumerate_tracks_best_position(x):
    best, where = -float("inf"), -1
    for position, value in enumerate(x, start=1):
        if value > best:
            best, where = value, position
    return best, where


@case(
    inputs=lambda: [(tensor(v),) for v in ([4, 0, 5, 0, 0], [1, 2, 3, 4, 5], [0, 0, 0, 0, 0])],
    pure=False,
)
def reversed_tensor_counts_trailing_padding(ids):
    padding = 0
    for token in reversed(ids):
        if token != 0:
            break
        padding += 1
    return padding


@case(inputs=counts, pure=False)
def zero_trip_keeps_earlier_values(x, n):
    last, i = -x, -1
    for i in range(n):
        last = x * (i + 1)
    return last, i


@case(inputs=magnitudes, pure=False)
def while_else_reports_convergence(x):
    tries = 0
    while x.sum() > 1:
        if tries == 3:
            converged = False
            break
        x = x / 2
        tries += 1
    else:
        converged = True
    return x, converged


@case(inputs=counts)
def nested_triangular_ranges(x, n):
    for i in range(n):
        for j in range(i + 1):
            x = x * 0.9 + (i - j)
    return x


@case(
    inputs=lambda: [(tensor(m),) for m in ([[1, 2], [7, 3]], [[7, 1], [7, 2]], [[1, 2], [3, 4]])],
    pure=False,
)
def inner_else_continue_breaks_both_loops(grid):
    visited = 0
    for row in grid:
        for cell in row:
            if cell == 7:
                break
            visited += 1
        else:
            continue
        break
    return visited


@case(inputs=magnitudes)
def break_from_python_list_of_step_sizes(x):
    chosen = 0.0
    for size in [1.0, 0.5, 0.2, 0.05]:
        if (x * size).sum() < 1.5:
            chosen = size
            break
    return x * chosen


@case(inputs=magnitudes)
def continue_in_loop_over_dict_items(x):
    for name, (limit, factor) in {"soft": (1.0, 0.8), "hard": (10.0, 0.1)}.items():
        if x.sum() < limit:
            continue
        x = x * factor if name == "soft" else x * factor - 1
    return x


@case(inputs=magnitudes, pure=False)
def loop_variable_read_after_break(x):
    for step in range(6):
        x = x * 0.5
        if x.sum() < 0.5:
            break
    return x * (step + 1), step


@case(inputs=positive_counts)
def variable_first_assigned_in_body(x, n):
    for _ in range(n):
        hidden = paddle.tanh(x)
        x = x + hidden
    return hidden


@case(inputs=positive_counts)
def state_starts_as_none(x, n):
    momentum = None
    for _ in range(n):
        momentum = x if momentum is None else 0.9 * momentum + x
        x = x - 0.1 * momentum
    return x


@case(inputs=counts)
def sequence_grows_by_concat(x, n):
    for _ in range(n):
        x = paddle.concat([x, x[-2:].sum(keepdim=True)])
    return x


@case(inputs=sequences)
def sequence_shrinks_by_slicing(x):
    while x.shape[0] > 1 and x[0] < 1.75:
        x = x[1:]
    return x


@case(
    inputs=lambda: [(tensor(v),) for v in ([2, 1, 3, 1, 1], [1, 1, 1, 1, 1], [9, 1, 1, 1, 1])],
    pure=False,
)
def python_cursor_advanced_by_tensor(jumps):
    cursor, hops = 0, 0
    while cursor < 5:
        cursor += jumps[cursor]
        hops += 1
    return hops


@case(inputs=lambda: [(randn(2, 3), tensor(n)) for n in (2, 0, 4)])
def python_loop_around_tensor_loop(x, n):
    for axis in (0, 1):
        done = 0
        while done < n:
            x = x - 0.3 * x.mean(axis=axis, keepdim=True)
            done += 1
    return x


@case(inputs=lambda: [(tensor([1.0, 2.0]) * k,) for k in (1.0, 40.0, 0.001)])
def break_from_a_long_python_list(x):
    for rate in [1.1 + 0.001 * k for k in range(48)]:
        if x.sum() > 100:
            break
        x = x * rate
    return x
