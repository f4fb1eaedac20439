"""`backward()` and `.grad` inside a converted function."""

import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import dy2st
from tests.operators.overrides.training.scenarios import (
    assert_as_eager,
    assert_refused,
    batches,
    loss_of,
    network,
    on_both_backends,
    state_of,
    step_of,
    unchanged,
)


@on_both_backends
@pytest.mark.parametrize("is_converted", [True, False])
def test_grad_is_read_on_each_call(is_converted, backend):
    def scenario(convert):
        net = network()
        parameters = net.parameters()

        def descend():
            with paddle.no_grad():
                for parameter in parameters:
                    if parameter.grad is not None:
                        parameter.subtract_(0.1 * parameter.grad)

        if not is_converted:
            descend = dy2st.not_to_static(descend)
        update = convert(lambda: descend())
        for x in batches():
            update()
            net.clear_gradients()
            loss_of(net, x).backward()
            yield state_of(net)

    assert_as_eager(scenario, backend, traces=2)


@on_both_backends
def test_eager_and_converted_passes_add_to_one_gradient(backend):
    def scenario(convert):
        net = network()
        backward = convert(lambda x: loss_of(net, x).backward())
        for x, set_to_zero in zip(batches(), [True, False, True, True], strict=True):
            backward(x)
            loss_of(net, x * 2).backward()
            backward(x * 3)
            yield state_of(net)
            net.clear_gradients(set_to_zero)

    assert_as_eager(scenario, backend, traces=1)


def test_gradients_can_be_set_clipped_and_returned():
    def scenario(convert):
        net = network()

        @convert
        def step(x):
            loss_of(net, x).backward()
            norm = nn.utils.clip_grad_norm_(net.parameters(), 0.5)
            nn.utils.clip_grad_value_(net.parameters(), 0.1)
            net[0].bias.grad = None
            net[2].bias.grad = net[2].bias.grad * 3
            return norm, [parameter.grad for parameter in net.parameters()]

        for x in batches():
            yield step(x), state_of(net)

    assert_as_eager(scenario, traces=1)


def test_grad_is_none_on_the_path_that_does_not_use_its_tensor():
    def scenario(convert):
        net = network()

        @convert
        def step(x):
            net.clear_gradients(False)
            hidden = net[0](x)
            (net[2](hidden) if x.sum() > 0 else hidden).sum().backward()
            return net[2].weight.grad is None, net[2].bias.grad

        for x in batches():
            yield step(x), state_of(net)

    assert_as_eager(scenario, traces=1)


@on_both_backends
def test_a_leaf_made_inside_has_a_gradient(backend):
    def scenario(convert):
        net = network()

        @convert
        def attack(x, count):
            for _ in range(count):
                x = x.detach()
                x.stop_gradient = False
                loss_of(net, x).backward()
                x = x + 0.1 * x.grad
            return x.detach()

        for x in batches(2):
            yield attack(x, paddle.to_tensor(3)), state_of(net)

    assert_as_eager(scenario, backend, traces=1)


def test_an_argument_collects_a_gradient_even_if_passed_twice():
    def scenario(convert):
        backward = convert(lambda x, y: (x * y.sin()).backward(paddle.full_like(x, 2.0)))
        x, y = batches(2)
        x.stop_gradient = y.stop_gradient = False
        for pair in [(x, y), (x, x), (y, x)]:
            backward(*pair)
            yield x.grad, y.grad

    assert_as_eager(scenario)


def test_a_batch_may_be_its_own_target():
    def scenario(convert):
        net = nn.Linear(3, 3)
        backward = convert(lambda x, target: (net(x) - target).square().mean().backward())
        for x in batches(2):
            yield backward(x, x), state_of(net)

    assert_as_eager(scenario)


@on_both_backends
def test_one_program_serves_batches_of_any_size(backend):
    def scenario(convert):
        net = network()
        optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
        step = convert(step_of(net, optimizer), input_spec=[InputSpec([None, 3])])
        for rows, x in enumerate(batches(), 1):
            yield step(x[:rows]), state_of(net)

    assert_as_eager(scenario, backend, traces=1)


def test_a_retained_graph_serves_more_passes_inside_and_outside():
    def scenario(convert):
        net = network()

        @convert
        def both(x):
            out = net(x)
            paddle.autograd.backward([out.mean(), out.exp().mean()], retain_graph=True)
            out.square().mean().backward(retain_graph=True)
            return out

        for x in batches(2):
            both(x).sin().sum().backward()
            yield state_of(net)

    assert_as_eager(scenario, traces=1)


def test_only_the_history_that_backward_went_through_is_spent():
    def scenario(convert):
        net = network()

        @convert
        def step(x):
            loss = loss_of(net, x)
            loss.backward()
            return loss, net(x * 2)

        loss, other = step(batches()[0])
        other.sum().backward()
        yield loss.stop_gradient, state_of(net)
        with pytest.raises((SystemError, OSError)):
            loss.backward()

    assert_as_eager(scenario)


def test_a_result_from_before_the_update_has_no_gradient_and_a_later_one_has():
    def scenario(convert):
        net = network()
        step = step_of(net, paddle.optimizer.SGD(0.1, parameters=net.parameters()))
        before, _, after = convert(lambda x: (net(x * 2), step(x), net(x * 2)))(batches()[0])
        after.sum().backward()
        yield before, state_of(net)
        if convert is not unchanged:
            with pytest.raises(OSError, match="an optimizer changed a weight"):
                before.sum().backward()

    assert_as_eager(scenario)


def test_a_pass_follows_item_writes_and_hooks():
    def scenario(convert):
        net = network()

        @convert
        def backward(x):
            hidden, rows = net[0](x), paddle.zeros([2, 5, 4])
            hidden.register_hook(lambda gradient: gradient * 2)
            rows[0] = hidden
            net[2](rows).square().sum().backward()

        yield backward(batches()[0]), state_of(net)

    assert_as_eager(scenario)


def test_what_came_before_a_raise_is_kept():
    def scenario(convert):
        net = network()
        optimizer = paddle.optimizer.Adam(0.1, parameters=net.parameters())

        @convert
        def step(x):
            loss_of(net, x).backward()
            optimizer.step()
            if x.sum() > 0:
                raise ValueError("diverged")
            optimizer.clear_grad()

        for x in batches():
            try:
                step(x)
            except ValueError:
                yield "raised"
            yield state_of(net, optimizer)

    assert_as_eager(scenario, traces=1)


def test_history_from_before_the_call_is_refused():
    def step(x):
        x.sum().backward()

    static, leaf = dy2st.to_static(step), paddle.to_tensor([1.0], stop_gradient=False)
    static(leaf)
    with pytest.raises(dy2st.ConversionError, match="before the call"):
        static(leaf * 2)


def test_a_hook_on_a_parameter_is_refused_even_if_it_comes_late():
    net = network()
    static = dy2st.to_static(lambda x: loss_of(net, x).backward())
    static(batches()[0])
    net[0].bias.register_hook(lambda gradient: gradient * 2)
    for _ in range(2):
        with pytest.raises(dy2st.ConversionError, match="hooks"):
            static(batches()[0])


def test_passes_that_a_graph_cannot_follow_are_refused():
    net, x = network(), batches()[0]
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())

    def after_the_update(x):
        loss = loss_of(net, x)
        loss.backward(retain_graph=True)
        optimizer.step()
        (loss * 2).backward()

    def twice(x):
        out = net(x)
        out.mean().backward()
        out.sum().backward()

    def through_iterations(x, count):
        for _ in range(count):
            x = x + net(x)
            x.sum().backward(retain_graph=True)

    def of_an_activation(x):
        out = net(x)
        out.sum().backward()
        return out.grad

    def of_a_returned_leaf(x):
        leaf = x.detach().requires_grad_()
        net(leaf).sum().backward()
        return leaf

    table = nn.Embedding(3, 2, sparse=True)

    def sparse(rows):
        table(rows).sum().backward()

    assert_refused(sparse, paddle.to_tensor([0]), match="sparse gradient", line="table(rows)")
    assert_refused(after_the_update, x, match="changed since", line="(loss * 2).backward()")
    assert_refused(twice, x, match="an earlier `backward", line="out.sum().backward()")
    assert_refused(through_iterations, x, paddle.to_tensor(2), match="iterations", line="x.sum()")
    assert_refused(of_an_activation, x, match="has a `.grad`", line="out.grad")
    assert_refused(of_a_returned_leaf, x, match="outlives", line="net(leaf)")
