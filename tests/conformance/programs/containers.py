"""Python lists, dicts and tuples that hold tensors across branches and loops."""

import collections

import paddle

from tests.conformance.case import case, tensor

signs = lambda: [
    (tensor([1.0, 2.0, 3.5]),),
    (tensor([-1.0, -2.5, 0.5]),),
    (tensor([0.5, -0.25, 4.0]),),
]
counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 0, 1, 5)]
positive_counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 1, 5)]
magnitudes = lambda: [(tensor([0.1, 0.2, 0.4]) * k,) for k in (9.0, 1.0, 90.0, 3.0)]


@case(inputs=positive_counts)
def append_then_stack(x, n):
    outputs = []
    for _ in range(n):
        x = paddle.tanh(x) + 0.1
        outputs.append(x)
    return paddle.stack(outputs, axis=1)


@case(inputs=positive_counts)
def append_ragged_pieces_then_concat(x, n):
    pieces = []
    for i in range(n):
        pieces.append(x[: i % 3 + 1])
    return paddle.concat(pieces)


@case(
    inputs=lambda: [(tensor(v),) for v in ([1.0, -2.0, 3.0], [-1.0, -2.0, -3.0], [4.0, 5.0, 6.0])]
)
def conditional_append_may_stay_empty(x):
    kept = []
    for value in x:
        if value > 0:
            kept.append(value * 2)
    if not kept:
        return paddle.zeros([1])
    return paddle.stack(kept)


@case(inputs=counts)
def extend_and_plus_equals(x, n):
    frames = [x]
    for i in range(n):
        frames.extend([x + i, x - i])
        frames += [x * 0.5]
    return paddle.concat(frames)


@case(inputs=counts)
def sliding_window_with_pop_front(x, n):
    window = [x]
    for _ in range(n):
        window.append(paddle.stack(window).mean(axis=0) + 1)
        if len(window) > 3:
            window.pop(0)
    return paddle.stack(window)


@case(inputs=lambda: [(tensor([1.0, -2.0]), tensor(i)) for i in (0, 2, 1, -1)])
def list_indexed_by_tensor(x, level):
    pyramid = [x, x * 0.5, x * 0.25]
    return pyramid[level] + 1


@case(inputs=positive_counts)
def second_loop_walks_the_list_backwards(x, n):
    skips = []
    for _ in range(n):
        skips.append(x)
        x = x * 0.5 + 1
    for skip in reversed(skips):
        x = paddle.tanh(x) + skip
    return x


@case(inputs=counts)
def slice_and_sum_of_grown_list(x, n):
    states = [x]
    for _ in range(n):
        states.append(states[-1] * 0.5 + 1)
    return sum(states) / len(states), paddle.concat(states[-2:])


@case(inputs=signs)
def comprehensions_with_conditional_values(x):
    views = {"plain": x, "negated": -x, "shifted": x - 1}
    fixed = {name: v if v.sum() > 0 else v * 0.1 for name, v in views.items()}
    return fixed, [v.max() if v[0] > 0.25 else v.min() for v in fixed.values()]


@case(inputs=positive_counts)
def comprehension_over_tensor_range(x, n):
    powers = [x ** (k + 1) for k in range(n)]
    return paddle.stack(powers).sum(axis=0)


@case(inputs=magnitudes, pure=False)
def dict_state_updated_in_while(x):
    state = {"value": x, "velocity": paddle.zeros_like(x), "step": 0}
    while state["value"].sum() > 1:
        state["velocity"] = 0.5 * state["velocity"] + 0.2 * state["value"]
        state.update(value=state["value"] - state["velocity"])
        state["step"] += 1
    return state


@case(inputs=positive_counts)
def dict_of_lists_logged_in_loop(x, n):
    log = {"mean": [], "peak": []}
    for _ in range(n):
        x = x * 0.8 + 0.3
        log["mean"].append(x.mean())
        log["peak"].append(x.max())
    return {name: paddle.stack(values) for name, values in log.items()}


@case(inputs=positive_counts)
def tuple_of_hidden_states_grows(x, n):
    all_hidden = ()
    for _ in range(n):
        x = x.sin() * 2
        all_hidden = all_hidden + (x,)
    return paddle.stack(all_hidden)


@case(inputs=counts)
def make_namedtuple_carried_through_loop():
    State = collections.namedtuple("State", ["hidden", "cell"])

    def unroll(x, n):
        state = State(hidden=x, cell=paddle.zeros_like(x))
        for _ in range(n):
            state = State(state.cell.tanh(), state.cell + state.hidden)
            if state.cell.max() > 1.5:
                state = state._replace(cell=state.cell / 2)
        return state.hidden, state.cell

    return unroll


@case(inputs=signs)
def aliased_list_item_written_in_branch(x):
    features = [x, x * 2]
    same, copy = features, list(features)
    if x.sum() > 0:
        same[0] = x + 10
    return features[0], copy[0]


@case(inputs=positive_counts)
def inner_list_restarts_each_outer_iteration(x, n):
    rows = []
    for i in range(n):
        row = []
        for j in range(n):
            row.append(x.sum() * i + j)
        rows.append(paddle.stack(row))
    return paddle.stack(rows)
