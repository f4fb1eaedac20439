"""A converted function as one step of eager mode's autograd."""

import gc
import weakref

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.backends import paddle as inference
from dy2st.backends import training


class Experts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.head = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, x):
        x = self.left(x) if x.sum() > 0 else self.right(x)
        while x.abs().max() > 0.4:
            x = x.tanh() * 0.7
        return self.head(x)


def leaf(*values):
    return paddle.to_tensor(list(values or (1.0, 2.0, -0.5)), stop_gradient=False)


def gradients(tensors):
    return [None if tensor.grad is None else tensor.grad.numpy() for tensor in tensors]


def assert_like_eager(make, scenario, tolerance=1e-5):
    """`scenario` gives the same arrays for `make()` converted as it does for `make()`."""
    seen = []
    for convert in (dy2st.to_static, lambda subject: subject):
        paddle.seed(0)
        seen.append(scenario(convert(make())))
    for got, want in zip(*seen, strict=True):
        assert (got is None) == (want is None)
        if want is not None:
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def test_an_optimizer_leaves_the_parameters_of_an_untaken_branch_alone():
    def scenario(model):
        optimizer = paddle.optimizer.AdamW(0.1, parameters=model.parameters(), weight_decay=0.5)
        for sign in (1, 1, -1, 1):
            model(leaf() * sign).sum().backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
        return [parameter.numpy() for parameter in model.parameters()]

    assert_like_eager(Experts, scenario)


def test_hooks_run_only_for_the_parameters_that_were_used():
    def scenario(model):
        for parameter in model.parameters():
            parameter.register_hook(lambda gradient: gradient * 2)
        model(leaf()).sum().backward()
        return gradients(model.parameters())

    assert_like_eager(Experts, scenario)


def test_what_feeds_an_unused_argument_gets_no_gradient():
    def scenario(choose):
        x, y = leaf(), leaf()
        choose(x, (y + 1).tanh()).sum().backward()
        return gradients([x, y])

    assert_like_eager(lambda: lambda x, y: x * 2 if x.sum() > 0 else y * 2, scenario)


def test_only_the_results_that_are_backpropagated_give_gradients():
    def scenario(function):
        x, y, z = leaf(), leaf(0.0, 1.0, 4.0), leaf()
        function(x, y, z + 1)[0].sum().backward()
        return gradients([x, y])

    assert_like_eager(lambda: lambda x, y, z: (x * x, (x * 0).sqrt() + y.sqrt() + z), scenario)


def test_results_stop_gradients_where_they_do_in_eager():
    def results(x, y):
        return x * 2, y * 2, x.detach(), x.argmax(), paddle.ones_like(x)

    def scenario(function):
        return [result.stop_gradient for result in function(leaf(), paddle.ones([3]))]

    assert_like_eager(lambda: results, scenario)


def test_a_result_stops_gradients_if_the_taken_path_made_it_from_constants():
    def scenario(function):
        return [function(leaf() * sign).stop_gradient for sign in (1, -1)]

    assert_like_eager(lambda: lambda x: x * 2 if x.sum() > 0 else paddle.zeros([3]), scenario)


def test_several_calls_wait_for_one_backward():
    def scenario(model):
        xs = [leaf(scale, 2 * scale, 0.1) for scale in (1.0, -30.0, 0.01, 5.0)]
        outputs = [model(x) for x in xs]
        sum(outputs[:-1]).sum().backward()
        return gradients([*xs, *model.parameters()])

    assert_like_eager(Experts, scenario)


@pytest.fixture
def saved(monkeypatch):
    """Weak references to what each call saves for its backward pass. The collector is off."""
    references = []

    def call(inputs, versions, values, *rest, original=training._Call):
        references.extend(map(weakref.ref, values))
        return original(inputs, versions, values, *rest)

    monkeypatch.setattr(training, "_Call", call)
    gc.disable()
    yield references
    gc.enable()


@pytest.mark.parametrize("backpropagate", [True, False])
def test_saved_values_are_freed_without_the_collector(saved, backpropagate):
    model = dy2st.to_static(Experts())
    model(leaf() * 1)
    saved.clear()
    x = leaf() * 1
    out = model(x)
    assert saved and all(reference() is not None for reference in saved)
    if backpropagate:
        out.sum().backward()
    else:
        x.add_(out)
        del out, x
    assert all(reference() is None for reference in saved)


def test_the_backward_program_is_built_by_the_first_backward(monkeypatch):
    built = []

    def write(graph, original=inference.write):
        built.append(graph)
        return original(graph)

    monkeypatch.setattr(inference, "write", write)
    model = dy2st.to_static(Experts())
    outputs = [model(leaf()), model(leaf())]
    assert len(built) == 1
    for out in outputs:
        out.sum().backward()
    assert len(built) == 2


def test_overwriting_a_result_leaves_the_gradient_right():
    x = leaf()
    dy2st.to_static(lambda x: x.exp())(x).scale_(3).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 3 * np.exp(x.numpy()), rtol=1e-6)


def test_overwriting_an_argument_that_the_gradient_needs_raises():
    x, scale = leaf(), paddle.ones([3])
    out = dy2st.to_static(lambda x, scale: x * scale)(x, scale)
    scale.scale_(2)
    with pytest.raises(Exception, match="`scale` was modified in place"):
        out.sum().backward()


def test_an_argument_that_the_function_overwrites_has_the_right_history():
    def update(h, w):
        if h.sum() > 0:
            return h.multiply_(w) * 1
        return h * w

    def scenario(function):
        x, w = leaf(), leaf(0.5, 3.0, 2.0)
        for sign in (1, -1):
            h = x * sign
            (function(h, w) + h.sin()).sum().backward()
        return gradients([x, w])

    assert_like_eager(lambda: update, scenario)


def test_paddle_grad_can_keep_the_graph_for_a_backward():
    def scenario(model):
        x = leaf()
        out = model(x).sum()
        found = [paddle.grad(out * k, x, retain_graph=True)[0].numpy() for k in (1, 2)]
        out.backward()
        return found + gradients([x, *model.parameters()])

    assert_like_eager(Experts, scenario)


@pytest.mark.parametrize("again", [lambda out, x: out.backward(), paddle.grad])
def test_going_back_again_after_a_backward_raises(again):
    x = leaf()
    out = dy2st.to_static(Experts())(x).sum()
    out.backward()
    with pytest.raises(Exception, match="retain_graph=True"):
        again(out, x)


def test_a_retained_graph_takes_any_number_of_backward_passes():
    def scenario(model):
        x = leaf()
        out = model(x)
        out.square().sum().backward(retain_graph=True)
        [slope] = paddle.grad(out, x, retain_graph=True)
        paddle.autograd.backward([out.sin()], retain_graph=True)
        out.exp().sum().backward()
        return [slope.numpy(), *gradients([x, *model.parameters()])]

    assert_like_eager(Experts, scenario)


def test_a_pass_that_failed_leaves_nothing_for_the_next():
    def fail(gradient):
        raise KeyError

    def scenario(function):
        x = leaf()
        first, second = function(x)
        late = (second * 1) * 1
        handle = second.register_hook(fail)
        with pytest.raises(OSError, match="KeyError"):
            paddle.autograd.backward([first, late], retain_graph=True)
        handle.remove()
        x.clear_gradient()
        second.sum().backward()
        return gradients([x])

    assert_like_eager(lambda: lambda x: (x.sin(), x.exp()), scenario)


def test_results_of_several_dtypes_keep_the_precision_of_their_gradients():
    x = leaf().astype("float64")
    single, double = dy2st.to_static(lambda x: (x.astype("float32"), x * 2))(x)
    [found] = paddle.grad((double / 3).sum(), x)
    assert single.dtype == paddle.float32
    np.testing.assert_array_equal(found.numpy(), [2 / 3] * 3)


def test_an_empty_result_has_a_gradient():
    def scenario(function):
        x = leaf()
        none, total = function(x)
        (none.sum() + total).backward()
        return gradients([x])

    assert_like_eager(lambda: lambda x: (x[x > 9], x.sum()), scenario)


def test_a_second_gradient_sees_the_random_numbers_of_the_call():
    def scenario(function):
        x = leaf(*np.linspace(1, 2, 16).tolist())
        out = function(x)
        between = paddle.rand([2])
        [slope] = paddle.grad(out.sum(), x, create_graph=True)
        return [slope.numpy(), between.numpy(), paddle.rand([2]).numpy()]

    def noisy(x):
        return x * x * paddle.rand([16])

    assert_like_eager(lambda: noisy, scenario)


def test_a_graph_with_higher_gradients_is_freed_without_the_collector(saved):
    model, x = dy2st.to_static(Experts()), leaf()
    [slope] = paddle.grad(model(x).square(), x, create_graph=True)
    assert any(reference() is not None for reference in saved)
    del slope
    assert all(reference() is None for reference in saved)


def test_a_gradient_penalty_trains_through_the_converted_function():
    def scenario(model):
        x = leaf()
        [slope] = paddle.grad(model(x * 0.5).square().sum(), x, create_graph=True)
        (slope * 100).square().sum().backward()
        return gradients([x, model.left.weight, model.right.weight, model.head.weight])

    assert_like_eager(Experts, scenario)


@pytest.mark.filterwarnings("ignore:amp_guard can only be enabled")
def test_auto_cast_gives_the_gradients_that_it_gives_in_eager_on_this_device():
    def scenario(model):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            out = model(leaf()[None])
            out.astype("float32").sum().backward()
        return [out.dtype == paddle.bfloat16, *gradients(model.parameters())]

    assert_like_eager(Experts, scenario, tolerance=1e-2)


def test_model_fit_ends_with_the_weights_of_eager():
    rows = np.random.standard_normal((16, 4)).astype("float32")
    data = paddle.io.TensorDataset([paddle.to_tensor(rows[:, :3]), paddle.to_tensor(rows[:, 3:])])

    def scenario(network):
        model = paddle.Model(network)
        model.prepare(paddle.optimizer.SGD(0.1, parameters=network.parameters()), nn.MSELoss())
        model.fit(data, data, batch_size=4, epochs=2, shuffle=False, verbose=0)
        return [parameter.numpy() for parameter in network.parameters()]

    assert_like_eager(Experts, scenario)


def test_a_hook_on_a_result_changes_its_gradient():
    def scenario(model):
        result = model(leaf())
        result.register_hook(lambda gradient: gradient * 2)
        result.sum().backward()
        return gradients(model.parameters())

    assert_like_eager(Experts, scenario)


class Tally(Experts):
    def __init__(self):
        super().__init__()
        self.total, self.memory = paddle.zeros([]), paddle.zeros([1])

    def forward(self, x):
        out = super().forward(x)
        self.total = self.total + out.sum() * 2
        return out, out * self.memory


def test_a_running_total_that_is_not_detached_stays_out_of_later_steps():
    def scenario(model):
        for sign in (1, -1, 1):
            model(leaf() * sign)[0].sum().backward()
        return [model.total.numpy(), *gradients(model.parameters())]

    assert_like_eager(Tally, scenario)


def test_state_passes_gradients_back_to_earlier_calls():
    def scenario(model):
        for sign in (1, -1, 1):
            out, product = model(leaf() * sign)
            model.memory = out.sin()
        (out + product + model.total).sum().backward()
        return gradients(model.parameters())

    assert_like_eager(Tally, scenario)


def test_a_second_derivative_leaves_out_a_result_and_its_weight(each_backend):
    def both(x, w):
        h = x.sin()
        return h * h, h * w

    def curvature(function):
        x, w = (paddle.to_tensor([0.5, 2.0], stop_gradient=False) for _ in range(2))
        slope, _ = paddle.grad(function(x, w)[0], [x, w], create_graph=True, allow_unused=True)
        return paddle.grad(slope, x)[0].numpy()

    np.testing.assert_allclose(curvature(dy2st.to_static(both)), curvature(both), 1e-6)


def test_a_second_derivative_passes_other_results_and_a_list():
    def unrolled(x, n):
        h = x.sin()
        items = [x * x]
        g = -h
        for _ in range(n):
            items.append((g * items[-1]).sin())
        return paddle.stack(items).mean(0), g, h

    def curvature(function):
        x = paddle.to_tensor([0.5, 2.0], stop_gradient=False)
        loss = sum(one.square() for one in function(x, paddle.to_tensor(2)))
        return paddle.grad(paddle.grad(loss, x, create_graph=True), x)[0].numpy()

    np.testing.assert_allclose(curvature(dy2st.to_static(unrolled)), curvature(unrolled), 1e-5)


def test_a_branch_whose_size_would_not_fit_does_not_stop_the_other_from_training(each_backend):
    def project(x, w):
        x = w @ x if x.sum() > 0 else x * x
        return w[:, 0] @ x

    x, w = (paddle.rand(shape) for shape in ([5], [3, 5]))
    x.stop_gradient = w.stop_gradient = False
    dy2st.testing.assert_same(project, [(x, w)], grad=True)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("kind", [nn.BatchNorm2D, nn.InstanceNorm2D])
def test_a_norm_with_a_frozen_bias_leaves_its_scale_alone_as_eagers_does(kind):
    def scenario(model):
        model.bias.stop_gradient = True
        x = paddle.randn([2, 4, 3, 3])
        x.stop_gradient = False
        model(x).sin().sum().backward()
        return gradients([x, *model.parameters()])

    assert_like_eager(lambda: kind(4), scenario)
