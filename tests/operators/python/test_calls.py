import collections
import datetime
import fractions
import functools
import json

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.testing import assert_same
from tests.samples import counts, refusal, signs


def test_dispatch_sees_the_classes_that_eager_sees():
    @functools.singledispatch
    def double(value):
        return value

    double.register(paddle.Tensor, lambda value: value * 2)
    double.register(int, lambda value: value * 3)

    class Halver:
        @functools.singledispatchmethod
        def apply(self, value):
            return value

        @apply.register
        def _(self, value: paddle.Tensor):
            return value / 2

    def f(x):
        kinds = x.__class__ is paddle.Tensor, type(x.sum().item()) is float
        return double(x), double(int(x.argmin())), Halver().apply(x), kinds

    assert_same(f, signs())


def test_subclasses_of_containers_are_built_and_called():
    class Processors(list):
        def __call__(self, x):
            for process in self:
                x = process(x)
            return x

    class Options(dict):
        __getattr__ = dict.__getitem__

    def f(x):
        return Processors([paddle.abs, lambda v: v if v[0] > 0.75 else -v])(x) * Options(k=2).k

    assert_same(f, signs())


def test_a_keyword_that_one_branch_sets_falls_back_to_its_default():
    def scaled(x, gain=2.0):
        return x * gain

    def f(x):
        options = {}
        if x.sum() > 0:
            options["gain"] = x.max()
        return scaled(x, **options)

    assert_same(f, signs())


def test_a_state_that_may_be_none_reaches_paddles_cells():
    cell = nn.GRUCell(3, 3)

    def f(x, n):
        state = None
        for t in range(n):
            if state is not None and t % 2 == 0:
                state = state.detach()
            _, state = cell(x[None], state)
        return state

    assert_same(f, counts())


def test_paddles_rnn_runs_for_any_length():
    rnn = dy2st.to_static(nn.RNN(nn.LSTMCell(3, 2)), [dy2st.InputSpec([None, None, 3])])
    assert_same(rnn, [(paddle.randn([b, t, 3]),) for b, t in ((2, 3), (1, 1))], grad=True)


def test_a_list_is_repeated_a_tensor_number_of_times():
    assert_same(lambda x, n: paddle.concat([x] + [x * 2, -x] * int(n)), counts())


def test_shapes_and_sizes_are_returned_and_merged():
    def f(x):
        shape = x.shape if x.sum() > 0 else [1]
        return x.shape, x.size + 0, (x.size if x.sum() > 0 else 1) + 0, shape[0]

    assert_same(f, signs())


def test_an_array_of_a_tensor_stays_in_the_graph():
    assert_same(lambda x: x if np.array(x).sum() > 0 else -x, signs())


def test_a_list_that_is_rebuilt_in_a_branch_can_still_grow():
    def f(x, n):
        items = [x]
        for i in range(n):
            if x.sum() + i > 1:
                items = [v * 2 for v in items]
            items.append(x + i)
        return paddle.stack(items)

    assert_same(f, counts())


def test_a_hook_on_a_tensor_changes_its_gradient():
    def f(x):
        y = x * 2
        y.register_hook(lambda grad: grad.clip(max=0.75))
        return y.square()

    assert_same(f, signs(), grad=True)


def test_parameters_can_be_listed_inside_the_function():
    class Decayed(nn.Linear):
        def forward(self, x):
            named = {name: p for name, p in self.named_parameters() if not p.stop_gradient}
            penalty = sum(p.square().sum() for p in self.parameters())
            return super().forward(x) + penalty + named["bias"]

    assert_same(Decayed(3, 3), signs(), grad=True)


def test_a_layer_list_is_indexed_and_sliced():
    class Experts(nn.Layer):
        def __init__(self):
            super().__init__()
            self.experts = nn.LayerList([nn.Linear(3, 3) for _ in range(3)])

        def forward(self, x):
            for expert in self.experts[1:]:
                x = nn.Tanh()(expert(x))
            for expert in self.experts[: int(x.argmax())]:
                x = expert(x)
            return self.experts[int(x.argmin())](x)

    assert_same(Experts(), signs(), grad=True)


def test_the_users_own_operators_are_converted():
    class Interval:
        def __init__(self, ends):
            self.ends = ends

        def __add__(self, other):
            return Interval(self.ends + other if other.sum() > 0 else self.ends - other)

        def __gt__(self, level):
            return self.ends.min() > level and self.ends.max() > 2 * level

    def f(x):
        total = Interval(x)
        total += x * 2
        return total.ends if total > 1 else -total.ends

    assert_same(f, signs())


def test_what_unconverted_code_writes_is_undone_and_replayed():
    class Meter:
        def __init__(self):
            self.count, self.gain = 0, 1

        @dy2st.not_to_static
        def tick(self):
            self.count += 1
            self.gain = 5

        def __call__(self, x):
            self.gain = 1
            if x.sum() > 0:
                self.tick()
            return x * self.gain + self.count

    assert_same(Meter(), signs() * 2)


def test_numpy_cannot_write_to_an_array_under_a_tensor():
    def f(x):
        weights = np.ones(3, "float32")
        if x.sum() > 0:
            np.multiply(weights, 2, out=weights)
        return x * paddle.to_tensor(weights)

    assert refusal(f).startswith("`np.multiply` is not supported on a NumPy array")


def test_numpy_works_on_sizes_that_are_unknown():
    def f(x):
        return x.reshape([int(np.prod(x.shape))]) / float(np.sqrt(x.shape[0]))

    static = dy2st.to_static(f, [dy2st.InputSpec([None, 2])])
    assert_same(static, [(paddle.randn([n, 2]),) for n in (1, 4)])


def test_the_identity_of_a_tensor_that_a_tensor_chose_is_refused():
    assert "same object" in refusal(lambda x: (x if x.sum() > 0 else x * 1) is x)


def test_two_names_for_one_new_list_stay_one_list():
    def f(x):
        if x.sum() > 0:
            first = second = [x]
        else:
            first = second = [-x]
        first.append(x * 2)
        return second

    assert_same(f, signs())


def test_a_dynamic_list_is_searched_and_stacked():
    def f(x, n):
        rows = [x * i for i in range(n + 1)]
        scores = [float(row.sin().sum()) for row in rows]
        parities = [i % 2 for i in range(n)]
        return (
            scores.index(max(scores)),
            parities.count(1),
            paddle.vstack(rows),
            paddle.hstack(rows),
        )

    assert_same(f, counts())


def test_mappings_of_the_standard_library_are_tracked():
    def f(x):
        tally, box = collections.Counter(), collections.UserDict(best=x)
        for value in x:
            if value > 0:
                tally["positive"] += 1
                box["best"] = x * value
        return tally["positive"], box["best"]

    assert_same(f, signs())


@pytest.mark.parametrize("text", ["Value", "Scalar Text Choice", "value"])
def test_a_librarys_error_is_the_programs_own_whatever_its_message_says(text):
    def f(x):
        try:
            datetime.datetime.strptime(text, "%Y")
        except ValueError:
            return -x
        return x

    assert_same(f, signs())


@pytest.mark.parametrize(
    "use",
    [
        lambda x: json.dumps({"n": [x.sum().item()]}),
        lambda x: datetime.datetime.strptime(f"{x.sum().item()}", "%Y"),
        lambda x: fractions.Fraction(x.sum().item()),
    ],
)
def test_a_librarys_error_about_a_staged_argument_is_refused(use):
    def f(x):
        try:
            use(x)
        except (TypeError, ValueError):
            return -x
        return x

    assert "depends on a tensor" in refusal(f)
