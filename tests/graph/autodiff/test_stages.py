"""The gradients of a converted function's own results, as code outside it sees them."""

import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.graph.autodiff import stages
from tests.backends.test_training import assert_like_eager, gradients, leaf

pytestmark = pytest.mark.usefixtures("each_backend")


def chain(x):
    hidden = x * 2
    return hidden * 3, hidden


def with_shortcut(x):
    trunk = x.sin()
    hidden = trunk * trunk
    return hidden.tanh() * trunk, hidden


def with_copy(x):
    hidden = x * 2
    return hidden * 3, hidden.clone()


def computed_twice(x):
    return (x * 2) * 3, x * 2


def between_control_flow(x):
    hidden = x.sin() if x.sum() > 0 else x.cos()
    out = hidden
    while out.abs().sum() > 0.5:
        out = out * hidden * 0.5
    return out, hidden


@pytest.mark.parametrize(
    "function", [chain, with_shortcut, with_copy, computed_twice, between_control_flow]
)
def test_a_result_sees_the_gradient_that_comes_through_another(function):
    def scenario(function):
        x = leaf()
        out, hidden = function(x)
        loss = out.sum() + hidden.square().sum()
        [asked] = paddle.grad(loss, hidden, retain_graph=True)
        hidden.retain_grads()
        hidden.register_hook(lambda gradient: gradient * 0.5)
        loss.backward()
        return [asked.numpy(), *gradients([x, hidden])]

    assert_like_eager(lambda: function, scenario)


def test_the_gradient_of_one_result_for_another_can_be_trained_on():
    def scenario(function):
        x = leaf()
        out, hidden = function(x)
        [slope] = paddle.grad(out, hidden, create_graph=True)
        slope.square().sum().backward()
        return [slope.numpy(), *gradients([x])]

    assert_like_eager(lambda: with_shortcut, scenario)


def classifier():
    return nn.Sequential(nn.Conv2D(1, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))


@pytest.mark.parametrize("is_frozen", [False, True])
def test_grad_cam_on_an_activation_that_a_forward_hook_kept(is_frozen):
    kept = {}

    def keep(layer, inputs, output):
        output.stop_gradient = False
        output.retain_grads()
        kept["map"] = output

    def make():
        model = classifier()
        model[0].register_forward_post_hook(keep)
        for parameter in model.parameters():
            parameter.stop_gradient = is_frozen
        return model

    def scenario(model):
        found = []
        for label in (0, 2):
            model(paddle.randn([1, 1, 3, 3]))[0, label].backward()
            found += gradients([kept["map"]])
        return found + gradients(model.parameters())

    assert_like_eager(make, scenario)


def test_a_leaf_made_inside_gets_its_gradient():
    def perturbed(x):
        noise = paddle.to_tensor([0.1, 0.2, 0.3], stop_gradient=False)
        point = x.detach()
        point.stop_gradient = False
        return (point**2 * noise + x.detach()).sum(), point, noise

    def scenario(function):
        loss, point, noise = function(paddle.ones([3]))
        loss.backward()
        return [point.is_leaf, *gradients([point, noise])]

    assert_like_eager(lambda: perturbed, scenario)


class Heads(nn.Layer):
    def __init__(self):
        super().__init__()
        self.trunk, self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 1), nn.Linear(3, 1)

    def forward(self, x):
        features = self.trunk(x)
        logits = self.left(features)
        return features, logits.square().sum(), logits, self.right(features)


@pytest.mark.parametrize("used", range(4))
def test_parameters_behind_unused_results_get_no_gradient(used):
    def scenario(model):
        model(leaf())[used].sum().backward()
        return gradients(model.parameters())

    assert_like_eager(Heads, scenario)


def recurrent(x):
    state, total = x * 1, paddle.zeros([3])
    while state.sum() > 0.5:
        state = state * 0.5
        total = total + state.sin()
    return total, state


@pytest.mark.parametrize(
    "watch",
    [
        lambda loss, state: state.retain_grads(),
        lambda loss, state: state.register_hook(print),
        paddle.grad,
    ],
)
def test_a_result_that_a_loop_has_also_used_cannot_be_watched(watch):
    total, state = dy2st.to_static(recurrent)(leaf())
    with pytest.raises(Exception, match=r"test_stages.py:\d+ +while state"):
        watch((total + state).sum(), state)


def test_such_a_result_trains_as_in_eager():
    def scenario(function):
        x = leaf()
        total, state = function(x)
        total.retain_grads()
        (total * state).sum().backward()
        return gradients([x, total])

    assert_like_eager(lambda: recurrent, scenario)


def test_too_many_stages_become_one(monkeypatch):
    monkeypatch.setattr(stages, "MOST_STAGES", 1)
    x = leaf()
    out, hidden = dy2st.to_static(lambda x: chain(x))(x)
    with pytest.raises(dy2st.ConversionError, match=r"hidden = x \* 2"):
        hidden.retain_grads()
    (out + hidden).sum().backward()
    assert x.grad.tolist() == [8.0] * 3


def test_results_that_share_no_op_take_a_backward_pass_each():
    def scenario(function):
        x, y = leaf(), leaf()
        first, second = function(x.sin(), y.sin())
        first.sum().backward()
        between = gradients([x, y])
        second.sum().backward()
        return [*between, *gradients([x, y])]

    assert_like_eager(lambda: lambda a, b: (a * a, b.exp() * a.detach()), scenario)


def test_two_losses_may_use_one_convolution():
    def scenario(function):
        x = paddle.ones([1, 1, 2, 2])
        for loss in function(x, x * 2):
            loss.backward()
        found = gradients(conv.parameters())
        conv.clear_gradients()
        return found

    conv = nn.Conv2D(1, 2, 1)
    assert_like_eager(lambda: lambda a, b: (conv(a).sin().sum(), conv(b).sum()), scenario)
