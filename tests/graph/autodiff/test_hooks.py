"""Hooks and PyLayers that a converted function itself adds to the autograd graph."""

import types

import paddle
import pytest
from paddle import nn

import dy2st
from tests.backends.test_training import assert_like_eager, gradients, leaf


def after_the_only_use(x):
    hidden = x.tanh()
    score = (hidden * 5).sum()
    hidden.register_hook(lambda gradient: gradient.clip(-1, 1))
    return score


def between_two_uses(x):
    hidden = x * 3
    early = hidden.sin()
    hidden.register_hook(lambda gradient: -gradient)
    return early + hidden


def in_the_order_added(x):
    hidden = x * 2
    hidden.register_hook(lambda gradient: gradient + 1)
    hidden.register_hook(lambda gradient: gradient * 10)
    return hidden * 3


def removed_again(x):
    hidden = x * 2
    handle = hidden.register_hook(lambda gradient: gradient * 10)
    hidden.register_hook(lambda gradient: gradient + 1)
    return hidden * 3 * handle.remove()


def with_a_later_value(x):
    hidden = x * 2
    out = hidden.sin()
    weight = out.exp()
    hidden.register_hook(lambda gradient: gradient * weight)
    return out + weight


def on_one_path(x):
    hidden = x * 2
    out = hidden.sin()
    if out.sum() > 0:
        scale = out.max()
        hidden.register_hook(lambda gradient: gradient * scale)
    return out * hidden


def in_each_iteration(x):
    while x.abs().sum() > 0.5:
        x = x * 0.5
        side = x.sin()
        x.register_hook(lambda gradient: gradient.clip(-0.3, 0.3))
        x = x + side * 0.1
    return x


def on_what_a_loop_carries(x):
    x = x * 1
    while x.abs().sum() > 0.5:
        x.register_hook(lambda gradient: gradient + 1)
        x = x * 0.5
    return x


def after_a_branch(x):
    hidden = x * 2
    if hidden.sum() > 0:
        hidden = hidden.sin()
    hidden.register_hook(lambda gradient: gradient + 1)
    return hidden * hidden


def after_a_write(x):
    hidden = x * 2
    early = hidden * 3
    hidden.scale_(5)
    hidden.register_hook(lambda gradient: gradient + 1)
    return early + hidden


def before_a_gradient(x):
    hidden = x * 2
    energy = hidden.square().sum()
    hidden.register_hook(lambda gradient: gradient * 3)
    return x * paddle.grad(energy, hidden, retain_graph=True)[0]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    "function",
    [
        after_the_only_use,
        between_two_uses,
        in_the_order_added,
        removed_again,
        with_a_later_value,
        on_one_path,
        in_each_iteration,
        on_what_a_loop_carries,
        after_a_branch,
        after_a_write,
        before_a_gradient,
    ],
)
def test_a_hook_sees_the_whole_gradient_of_its_tensor(function):
    def scenario(function):
        xs = [leaf(0.5, 1.0), leaf(-1.0, -0.3)]
        for x in xs:
            function(x).sum().backward()
        return gradients(xs)

    assert_like_eager(lambda: function, scenario)


class Watched(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.norms = nn.Linear(3, 3), None, []

    def keep(self, gradient):
        self.last = gradient
        self.norms.append(gradient.abs().sum())

    def forward(self, x):
        hidden = self.first(x)
        hidden.register_hook(self.keep)
        out = x.sum()
        if out > 0:
            out = hidden.square().sum()
        return out


@pytest.mark.usefixtures("each_backend")
def test_a_hook_stores_its_gradient_if_one_reaches_it():
    def scenario(model):
        outputs = [model(leaf() * scale) for scale in (1, -1, 2)]
        assert model.last is None
        for out in outputs:
            out.backward()
        return [model.last.numpy(), *(norm.numpy() for norm in model.norms)]

    assert_like_eager(Watched, scenario)


def reversal(read):
    class Reverse(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return -read() * gradient

    def reverse(x):
        while x.sum() > 1:
            x = Reverse.apply(x) * 0.5
        return x

    return reverse


@pytest.mark.usefixtures("each_backend")
def test_a_backward_function_reads_floats_when_it_runs():
    table, options = {}, types.SimpleNamespace()

    def scenario(function):
        xs = [leaf(), leaf()]
        for step, x in enumerate(xs):
            table["weight"] = options.scale = 1.0
            out = function(x)
            table["weight"], options.scale = 5.0 + step, 2
            out.sum().backward()
        return gradients(xs)

    assert_like_eager(lambda: reversal(lambda: table["weight"] * options.scale), scenario)


@pytest.mark.parametrize(("before", "after"), [(1, 2), (paddle.ones([]), paddle.zeros([]))])
def test_other_state_that_changes_before_the_backward_pass_raises(before, after):
    state = [before]
    out = dy2st.to_static(reversal(lambda: state[0]))(leaf())
    state[0] = after
    with pytest.raises(OSError, match=r"`state` has changed.*\n.*test_hooks.py:\d+"):
        out.sum().backward()


def test_a_backward_that_always_raises_is_run_and_named(each_backend):
    class Opaque(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            raise NotImplementedError("no gradient")

    out = dy2st.to_static(lambda x: Opaque.apply(x))(leaf())
    with pytest.raises(OSError, match=r"test_hooks.py:\d+: NotImplementedError: no gradient"):
        out.sum().backward()


def test_a_second_gradient_goes_through_what_a_pylayer_saved():
    class Exp(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(out := x.exp())
            return out

        @staticmethod
        def backward(context, gradient):
            return gradient * context.saved_tensor()[0]

    def scenario(function):
        x = leaf()
        [slope] = paddle.grad(function(x), x, create_graph=True)
        return [paddle.grad(slope, x)[0].numpy()]

    found = scenario(dy2st.to_static(lambda x: Exp.apply(x) * x))
    assert found[0] == pytest.approx(scenario(lambda x: x.exp() * x)[0])


def rebinds_what_the_hook_reads(x):
    hidden, scale = x * 2, 2
    hidden.register_hook(lambda gradient: gradient * scale)
    scale = 3
    return hidden * 1


def stores_in_its_own_list(x):
    hidden, found = x * 2, []
    hidden.register_hook(lambda gradient: found.append(gradient))
    return hidden * 1, found


def adds_hooks_in_a_loop(x):
    hidden = x * 2
    while x.sum() > 1:
        hidden.register_hook(lambda gradient: gradient * 2)
        x = x * 0.5
    return hidden * x


def removes_on_one_path(x):
    hidden = x * 2
    handle = hidden.register_hook(lambda gradient: gradient * 2)
    if x.sum() > 0:
        handle.remove()
    return hidden * 1


def hooks_what_a_loop_has_used(x):
    total = paddle.zeros([3])
    while x.sum() > 1:
        x = x * 0.5
        total = total + x
    x.register_hook(lambda gradient: gradient * 2)
    return total + x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (rebinds_what_the_hook_reads, "goes on to change"),
        (stores_in_its_own_list, "cannot make this change"),
        (adds_hooks_in_a_loop, "added in a tensor-dependent loop"),
        (removes_on_one_path, "can be removed only"),
        (hooks_what_a_loop_has_used, "has also used the tensor"),
    ],
)
def test_a_hook_that_cannot_be_as_in_eager_is_refused(function, reason):
    with pytest.raises(dy2st.ConversionError, match=rf"{reason}.*\n +test_hooks.py:\d+"):
        dy2st.to_static(function)(leaf())
