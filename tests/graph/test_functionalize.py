import math

import paddle
import pytest

import dy2st
from dy2st.testing import assert_same


def grid(sign=1.0):
    return paddle.arange(1.0, 13.0).reshape([3, 4]) * sign


def signs():
    return [(grid(),), (grid(-1.0),)]


def counts():
    return [(grid(), paddle.to_tensor(n)) for n in (2, 0, 1, 3)]


VIEWS = {
    "row": lambda y: y[1],
    "row from the end": lambda y: y[-1],
    "row by tensor": lambda y: y[y[0, 0].sign().astype("int64")],
    "column": lambda y: y[:, 2],
    "every other": lambda y: y[:, ::2],
    "reversed": lambda y: y[::-1],
    "view of a view": lambda y: y[1:][0, None],
    "reshape": lambda y: y.reshape([-1]),
    "transpose": lambda y: y.reshape([2, 3, 2]).transpose([1, 2, 0]),
    "reshape that must copy": lambda y: y.T.reshape([-1]),
    "reshape that strides can do": lambda y: y.T.reshape([2, 2, 3]),
    "flattened columns": lambda y: y[:, 1:3].flatten(),
    "unbind": lambda y: y.unbind(1)[2],
    "diagonal": lambda y: y.diagonal(1),
    "detach": lambda y: y.detach(),
    "split copies": lambda y: y.split(2, axis=1)[0],
    "expand copies": lambda y: y.expand([3, 4]),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_and_its_base_see_each_others_writes(view):
    def both_ways(x):
        y = x * 2
        part = view(y)
        part[0] = x[0, 1] * 5
        between = y + 0
        y[1] = x[2] * 3
        return between, y + 0, part + 0

    assert_same(both_ways, signs(), grad=True)


ONE_ELEMENT_VIEWS = {
    "item": lambda y: y[1, 2],
    "unsqueezed item": lambda y: y[1, 2].unsqueeze(0),
    "item reshaped to no axes": lambda y: y[1, 2].reshape([]),
    "reshaped item copies": lambda y: y[1, 2].reshape([-1, 1]),
    "flattened item copies": lambda y: y[1, 2].flatten(),
    "item reshaped in place": lambda y: y[1, 2].reshape_([1]),
    "contiguous item of a column": lambda y: y[:, 2][1].unsqueeze(0).contiguous(),
    "contiguous part of a row": lambda y: y[1, 2:3].contiguous(),
    "contiguous part of a column copies": lambda y: y[1:2, 2].contiguous(),
}


@pytest.mark.parametrize("view", ONE_ELEMENT_VIEWS.values(), ids=ONE_ELEMENT_VIEWS)
def test_a_view_of_one_element_shares_memory_only_where_eagers_does(view):
    def bump(x):
        y = x * 2
        part = view(y)
        part.add_(x[0, 0])
        return y + 0, part + 0

    assert_same(bump, signs())


def test_a_whole_slice_of_a_strided_view_of_unknown_size_is_a_view():
    def bump(x):
        y = x * 2
        y.T[:].add_(x[0, 0])
        return y

    static = dy2st.to_static(bump, [dy2st.InputSpec([None, 4])])
    assert static(grid()).tolist() == bump(grid()).tolist()


def test_a_write_through_a_view_reaches_the_caller():
    def poke(x):
        x[1][2] = 50.0
        x.reshape([-1])[3] += 1
        return x.sum()

    assert_same(poke, signs())


def test_a_write_through_a_reshape_is_refused_for_a_strided_argument():
    @dy2st.to_static
    def poke(x):
        x.reshape([-1])[1] = 0.0

    poke(grid().T.contiguous())
    with pytest.raises(dy2st.ConversionError, match="`x` is reshaped and changed in place"):
        poke(grid().T)


def test_a_view_keeps_the_index_that_it_was_taken_at():
    def moved(x, n):
        y, index = x * 1, n % 3
        row = y[index]
        index.add_(paddle.ones_like(index))
        y.scale_(2.0)
        return row + 0

    assert_same(moved, counts())


def test_a_write_under_no_grad_keeps_the_gradient_path():
    def clipped(x):
        y = x * 2
        with paddle.no_grad():
            y[0] = 1.0
        return y * x

    assert_same(clipped, signs(), grad=True)


def test_writes_in_branches_and_loops_reach_outer_views():
    def fill(x, n):
        y = x * 1
        column = y[:, 0]
        for i in range(n):
            if i != 1:
                y[i] = x[i] * x[0]
            column[2] += 1
        return y + 0, column + 0

    assert_same(fill, counts(), grad=True)


def test_an_argument_is_written_only_where_it_was_not_rebound():
    def maybe_copy(x):
        if x.sum() > 0:
            x = x * 2
        x[0] = 1.0
        return x

    assert_same(maybe_copy, signs())


def test_a_chosen_tensor_follows_writes_to_the_one_it_is():
    def choose(x):
        a, b = x * 2, x * 3
        chosen = a if x.sum() > 0 else b
        a[0] = x[1]
        chosen[1] = x[2]
        return a, b, chosen

    assert_same(choose, signs(), grad=True)


def test_a_view_chosen_in_a_loop_shares_writes_with_its_base():
    def best_row(x, n):
        y = x * 1
        best = y[0]
        for i in range(n):
            if y[i].sum() > best.sum():
                best = y[i]
        best[0] = x[0, 1] * 2
        y[:, 2] = x[:, 3] * 3
        return y + 0, best + 0

    assert_same(best_row, counts(), grad=True)


def test_a_chosen_view_takes_the_gradient_path_of_the_view_it_is():
    def choose(x):
        y = x * 2
        row = y[0]
        chosen = row if x.sum() > 0 else x[1] * 1
        row[0] = x[1, 1] * 3
        chosen[1] = x[2, 2] * 5
        return y + 0, row + 0, chosen + 0

    assert_same(choose, signs(), grad=True)


def test_an_argument_is_written_through_a_view_taken_on_one_path():
    def maybe_reversed(x):
        if x.sum() > 0:
            x = x[::-1]
        x[0] = 0.0
        return x.sum()

    assert_same(maybe_reversed, signs())


def test_rotating_buffers_stay_apart():
    def rotate(x, n):
        older, old, new = x[0] * 1, x[1] * 1, x[2] * 1
        for i in range(n):
            older, old, new = old, new, older
            new[0] += x[i, 1]
        return older, old, new

    assert_same(rotate, counts(), grad=True)


def test_two_names_share_writes_until_a_loop_parts_them():
    def part(x, n):
        a = b = paddle.zeros([4])
        for i in range(n):
            a[0] += x[i, 0]
            if i == 1:
                b = b + 10
        return a, b

    assert_same(part, counts(), grad=True)


def test_a_loop_writes_to_the_argument_on_its_first_iteration_only():
    def first_iteration(x, n):
        for _ in range(n):
            x[0] += 1
            x = x * 2
        return x

    assert_same(first_iteration, counts())


def test_a_constant_is_fresh_on_each_iteration_and_each_call():
    def collect(x, n):
        rows = [x[0] * 1]
        for i in range(n):
            row = paddle.to_tensor([1.0, 2.0, 3.0, 4.0])
            row[i] += x[i, 0]
            rows.append(row)
        return paddle.stack(rows)

    assert_same(collect, counts())


def test_writes_before_a_raise_land_and_later_ones_do_not():
    def checked(x):
        x[0] = 7.0
        if x.sum() < 0:
            raise ValueError("negative")
        x[1] = 8.0
        return x.sum()

    assert_same(checked, signs())


def test_a_write_to_an_item_of_a_growing_list_is_refused_with_both_lines():
    def repeat(x, n):
        rows, row = [], x[0] * 1
        for _ in range(n):
            rows.append(row)
        row[0] = 5.0
        return paddle.stack(rows)

    with pytest.raises(dy2st.ConversionError, match=r"(?s)row\[0\] = 5.0.*paddle.stack\(rows\)"):
        dy2st.to_static(repeat)(*counts()[0])


def test_an_uncertain_alias_that_is_not_used_again_is_no_obstacle():
    def repeat(x, n):
        rows, row = [x[1] * 1], x[0] * 1
        for _ in range(n):
            rows.append(row)
        stacked = paddle.stack(rows)
        row[0] = 5.0
        return stacked, row

    assert_same(repeat, counts())


def test_a_write_fits_a_tensor_that_on_another_path_is_a_larger_argument():
    def shorten(x, y):
        if y.sum() > 0:
            x = x.topk(2)[0]
        x.add_(y)
        return x

    assert_same(shorten, [(paddle.arange(5.0), paddle.ones([2]))])


@pytest.mark.usefixtures("each_backend")
def test_a_scalar_argument_is_overwritten_with_its_history_and_through_its_view():
    def square(x):
        x.multiply_(x.sin())

    def outcome(function):
        leaf = paddle.to_tensor([2.0, 3.0], stop_gradient=False)
        scalar, table = leaf.sum(), paddle.to_tensor([1.0, 2.0])
        function(scalar)
        function(table[1])
        return [scalar.item(), *table.tolist()], scalar, leaf

    found, scalar, leaf = outcome(dy2st.to_static(square))
    assert found == pytest.approx(outcome(square)[0])
    slope = math.sin(5) + 5 * math.cos(5)
    assert paddle.grad(scalar, leaf)[0].tolist() == pytest.approx([slope] * 2)
