import dataclasses
import re

import paddle
import pytest

import dy2st
from dy2st.testing import assert_same
from tests.samples import counts, refusal, signs, tensor


def test_an_int_that_is_equal_in_both_branches_stays_an_int():
    def f(x):
        if x.sum() > 0:
            y, axis = x + 1, 0
        else:
            y, axis = x - 1, 0
        return y.unsqueeze(axis), axis

    assert type(dy2st.to_static(f)(*signs()[0])[1]) is int
    assert_same(f, signs())


def test_an_int_against_a_tensor_becomes_a_tensor():
    def f(x):
        if x.sum() > 0:
            return 1
        return x.argmax()

    assert all(isinstance(dy2st.to_static(f)(*args), paddle.Tensor) for args in signs())
    assert_same(f, signs())


def test_a_number_against_a_vector_keeps_its_own_shape():
    def f(x):
        total = 0
        if x.sum() > 0:
            total = total + x
        return total, (total * 2 + x).sum()

    assert_same(f, signs())


def test_a_tensor_or_none_can_be_tested_used_and_returned():
    def f(x):
        mask = None
        if x.min() < 0:
            mask = x > 0
        y = x if mask is None else x * mask.astype("float32")
        return y, mask, mask is not None

    assert_same(f, signs())


def test_using_none_raises_as_eager_does():
    def f(x):
        scale = x.max() if x.sum() > 0 else None
        return scale.sqrt()

    assert_same(f, signs())


def test_none_reaches_paddle_as_a_missing_argument():
    def f(x):
        bias = x if x.sum() > 0 else None
        return paddle.nn.functional.linear(x, paddle.eye(3), bias)

    assert_same(f, signs())


def test_a_tensor_chooses_between_functions():
    def f(x):
        act = paddle.tanh if x.sum() > 0 else (lambda v: v * 2) if x[0] > 0 else paddle.abs
        return act(x)

    assert_same(f, signs())


def test_a_tensor_chooses_among_axes_and_flags():
    def f(x):
        axis = 0 if x.sum() > 0 else 1
        slope = 0.1 if x[0] > 0.75 else 0.2 if x[0] > 0 else 0.3
        scores = paddle.nn.functional.softmax(paddle.outer(x, x + 1), axis)
        ordered = paddle.sort(x, descending=bool(x.sum() > 0))
        return scores, paddle.nn.functional.leaky_relu(x, slope), ordered

    assert_same(f, signs())


def test_plain_objects_merge_attribute_by_attribute():
    class Output:
        def __init__(self, logits, steps):
            self.logits, self.steps = logits, steps

    def f(x):
        out = Output(x * 2, 1) if x.sum() > 0 else Output(-x, 2)
        return out.logits * out.steps

    assert_same(f, signs())


def test_post_init_is_converted():
    @dataclasses.dataclass
    class Unit:
        v: paddle.Tensor

        def __post_init__(self):
            if self.v.sum() > 0:
                self.v = self.v / self.v.sum()

    assert_same(lambda x: Unit(x), signs())


def test_a_key_that_one_branch_sets_is_absent_on_the_other_path():
    def f(x):
        losses = {"main": x.mean()}
        if x.min() < 0:
            losses["sign"] = -x.min()
        return losses, losses.get("sign", 0.0) + 1, "sign" in losses, len(losses)

    assert_same(f, signs())


def test_dicts_written_in_another_order_merge_but_cannot_be_iterated():
    def f(x):
        return {"a": x, "b": -x} if x.sum() > 0 else {"b": x * 2, "a": x * 3}

    assert_same(lambda x: f(x)["a"], signs())
    assert "order" in refusal(lambda x: list(f(x).values()))


def test_a_dict_whose_keys_a_tensor_decides_can_be_looped_over():
    def f(x):
        losses = {"main": x.mean()}
        if x.min() < 0:
            losses["sign"] = -x.min()
        weighted = {name: value * 2 for name, value in losses.items()}
        return sum(losses.values()), weighted, sum(len(name) for name in losses)

    assert_same(f, signs())


def test_keys_that_branches_add_in_another_order_cannot_be_iterated():
    def f(x):
        parts = {}
        if x.sum() > 0:
            parts["a"], parts["b"] = x, -x
        else:
            parts["b"], parts["a"] = x * 2, x * 3
        return paddle.concat(list(parts.values()))

    assert "order" in refusal(f)


def test_none_may_be_returned_on_some_paths():
    def f(x):
        for value in x:
            if value < 0:
                return value
        return None

    assert_same(f, signs())


def test_variables_may_change_type_between_early_returns():
    def f(x):
        if x[0] < 0:
            return x.sum()
        x = x.astype("int64")
        if x[0] > 0:
            return x.sum().astype("float32")
        x = x.reshape([1, 3])
        if x.sum() > 9:
            return paddle.ones([])
        x = x.astype("float64")
        if x.sum() > 5:
            return paddle.zeros([])
        x = x.astype("float32")
        if x.sum() > 4:
            return x.min()
        return x.max()

    assert_same(f, signs())


def test_a_conflict_that_nothing_reads_is_no_error():
    def f(x):
        notes = {}
        if x.sum() > 0:
            notes["why"], y = "positive", x
        else:
            notes["why"], y = x, -x
        return y

    assert_same(f, signs())


def test_an_error_in_one_branch_is_raised_only_on_that_path():
    def f(x):
        if x.sum() < 0:
            return {}["missing"]
        return x

    assert_same(f, signs())


def test_different_dtypes_name_the_variable_its_lines_and_the_remedy():
    def f(x):
        if x.min() > 0:
            y = x.astype("int64")
        else:
            y = x * 0.5
        return y

    assert re.sub(r"py:\d+", "py:N", refusal(f)).splitlines() == [
        "`y` has different dtypes in the branches of a tensor-dependent `if`",
        "  test_cond.py:N  if x.min() > 0:",
        '  test_cond.py:N      y = x.astype("int64")     int64[3]',
        "  test_cond.py:N      y = x * 0.5               float32[3]",
        'One graph needs one dtype for `y`. Cast one side, for example with `.astype("float32")`.',
    ]


def test_different_ranks_name_the_item_and_the_earlier_line():
    def f(x):
        pair = x, x
        if x.min() > 0:
            pair = x, x.unsqueeze(0)
        return pair

    text = refusal(f)
    assert text.startswith("`pair[1]` has different ranks")
    assert re.search(r"pair = x, x +float32\[3\]", text)
    assert re.search(r"x.unsqueeze\(0\) +float32\[1, 3\]", text)


def test_different_numbers_of_values_name_both_returns():
    def f(x):
        if x.sum() > 0:
            return x, x + 1
        return x - 1

    text = refusal(f)
    assert "different numbers of values" in text
    assert "return x, x + 1" in text and "return x - 1" in text


def test_a_string_against_a_tensor_names_both_returns():
    def f(x):
        if x.sum() > 0:
            return "unsupported"
        else:
            return x + 2

    text = refusal(f)
    assert text.startswith("the returned value has different types")
    assert 'return "unsupported"' in text and "return x + 2" in text


def test_a_return_in_a_loop_is_named_with_the_one_after_it():
    def f(x, n):
        for _ in range(n):
            if x.sum() > 0:
                return x, n
        return x, n, n

    text = refusal(f, *counts()[0])
    assert re.search(r"return x, n +a tuple of 2", text) and "return x, n, n" in text


@pytest.mark.parametrize("args", signs()[:2])
def test_a_name_bound_in_one_branch_cannot_be_read_afterwards(args):
    def f(x):
        if x.sum() > 0:
            y = x * 2
        return y + 1

    text = refusal(f, *args, kind=dy2st.UndefinedVarError)
    assert text.startswith("`y` is bound in only one branch")
    assert "y = x * 2" in text and "return y + 1" in text
    assert issubclass(dy2st.UndefinedVarError, TypeError)


def test_a_name_read_under_another_test_is_checked_at_run_time():
    def f(x):
        if x[0] > 0.75:
            y = x * 2
        if x.sum() > 0:
            x = x + y
        return x

    assert_same(f, signs())


def test_complementary_tests_bind_a_name_between_them():
    def f(x):
        if x.sum() > 0:
            y = x
        if x.sum() <= 0:
            y = -x
        return y

    assert_same(f, signs())


def test_recursion_that_ends_on_a_tensor_is_refused_quickly():
    def f(x):
        return x if x.sum() < 1 else f(x / 2)

    assert "nested more than" in refusal(f)


def test_a_refusal_survives_the_users_own_except():
    def f(x):
        try:
            return x + len(f"{x.sum().item()}")
        except Exception:
            return x

    assert "string" in refusal(f)


def test_shapes_with_unknown_sizes_compare_as_lists():
    def f(x, y):
        return x + y if x.shape == y.shape else x

    spec = [dy2st.InputSpec([None])] * 2
    pairs = [(tensor([1.0, 2.0]), tensor([3.0] * n)) for n in (2, 3)]
    assert_same(dy2st.to_static(f, spec), pairs)
