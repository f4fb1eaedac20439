"""Each optimizer and option over several steps, with eager as the oracle."""

import paddle
import pytest
from paddle import nn
from paddle.optimizer import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp, lr
from paddle.regularizer import L1Decay, L2Decay

import dy2st
from tests.operators.overrides.training.scenarios import (
    assert_as_eager,
    assert_refused,
    batches,
    loss_of,
    network,
    on_both_backends,
    plain,
    state_of,
    step_of,
)

KERNELS = {
    "sgd": (SGD, {"weight_decay": 0.1}),
    "momentum": (Momentum, {}),
    "nesterov": (Momentum, {"use_nesterov": True, "weight_decay": 0.1, "rescale_grad": 0.5}),
    "adam": (Adam, {"beta1": 0.8, "epsilon": 1e-3, "weight_decay": L1Decay(0.1)}),
    "amsgrad": (Adam, {"amsgrad": True, "beta2": 0.3, "grad_clip": nn.ClipGradByNorm(0.3)}),
    "adamw": (AdamW, {"weight_decay": 0.5, "grad_clip": nn.ClipGradByGlobalNorm(0.5)}),
    "rmsprop": (RMSProp, {"grad_clip": nn.ClipGradByValue(0.2, -0.1)}),
    "centered": (RMSProp, {"centered": True, "momentum": 0.5, "rho": 0.8}),
    "adagrad": (Adagrad, {"initial_accumulator_value": 0.3, "weight_decay": L2Decay(0.1)}),
}
OPTIONS = {
    "chosen_decay": (AdamW, {"apply_decay_param_fun": lambda name: ".w_" in name, "amsgrad": True}),
    "named": (Adam, {"name": "fast", "lazy_mode": True, "multi_precision": True}),
    "l1_momentum": (Momentum, {"weight_decay": L1Decay(0.1)}),
    "skipped_clip": (SGD, {"grad_clip": nn.ClipGradByGlobalNorm(1.5, auto_skip_clip=True)}),
}
GROUPS = {
    SGD: {"weight_decay": 0.3},
    Momentum: {"momentum": 0.5, "weight_decay": 0.3, "use_nesterov": True},
    Adam: {"beta1": 0.5, "grad_clip": nn.ClipGradByGlobalNorm(0.01)},
    AdamW: {"weight_decay": 0.7, "beta2": 0.5},
    RMSProp: {"rho": 0.5, "centered": True},
    Adagrad: {"initial_accumulator_value": 2.0, "epsilon": 0.1},
}


def training(make, net=network):
    def scenario(convert):
        model = net()
        optimizer = make(model)
        step = convert(step_of(model, optimizer))
        for x in batches():
            yield step(x), state_of(model, optimizer)

    return scenario


def made(kind, options):
    return lambda net: kind(0.05, parameters=net.parameters(), **options)


@on_both_backends
@pytest.mark.parametrize("name", KERNELS)
def test_an_optimizer_follows_eager(name, backend):
    assert_as_eager(training(made(*KERNELS[name])), backend, traces=1)


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_follows_eager(name):
    assert_as_eager(training(made(*OPTIONS[name])), traces=1)


@pytest.mark.parametrize(
    ("name", "dtype"),  # Paddle clips by norm in float32 only.
    [(name, "float32") for name in KERNELS] + [(n, "float64") for n in KERNELS if n != "amsgrad"],
)
def test_an_update_keeps_eagers_rounding_on_the_default_backend(name, dtype):
    def scenario(convert):
        net = network().to(dtype=dtype)
        optimizer = made(*KERNELS[name])(net)
        update = convert(lambda: optimizer.step())
        for x in batches(dtype=dtype):
            loss_of(net, x).backward()
            update()
            yield state_of(net, optimizer)

    assert_as_eager(scenario, "paddle", traces=1, exactly=True)


@pytest.mark.parametrize("kind", GROUPS)
def test_each_group_has_its_own_options(kind):
    def make(net):
        special = {"params": net[0].parameters(), "learning_rate": 0.3, **GROUPS[kind]}
        return kind(0.05, parameters=[special, {"params": net[2].parameters()}], weight_decay=0.1)

    assert_as_eager(training(make), traces=1)


@pytest.mark.parametrize("kind", [Momentum, AdamW])
def test_a_parameter_has_its_own_options(kind):
    def net():
        weight = paddle.ParamAttr(learning_rate=0.5, regularizer=L1Decay(0.2), need_clip=False)
        bias = paddle.ParamAttr(regularizer=L2Decay(0.3))
        frozen = paddle.ParamAttr(trainable=False)
        return nn.Sequential(nn.Linear(3, 2, weight, bias), nn.Linear(2, 1, frozen))

    options = {"weight_decay": 0.1, "grad_clip": nn.ClipGradByGlobalNorm(0.1)}
    assert_as_eager(training(made(kind, options), net=net), traces=1)


class Forked(nn.Layer):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.unused = (nn.Linear(3, 1) for _ in range(3))

    def forward(self, x):
        return self.left(x) if x.sum() > 0 else self.right(x)


@on_both_backends
@pytest.mark.parametrize("set_to_zero", [True, False])
def test_a_parameter_without_a_gradient_is_skipped(set_to_zero, backend):
    def scenario(convert):
        net = Forked()
        optimizer = made(*KERNELS["adamw"])(net)
        step = convert(step_of(net, optimizer, set_to_zero))
        for x in batches():
            yield step(x), state_of(net, optimizer)

    assert_as_eager(scenario, backend, traces=1)


@pytest.mark.parametrize("norm_type", [1, 2, float("inf")])
def test_clip_grad_norm_passes_over_the_gradients_that_a_path_lacks(norm_type):
    def scenario(convert):
        net = Forked()

        @convert
        def step(x):
            net.clear_gradients(False)
            loss_of(net, x).backward()
            return nn.utils.clip_grad_norm_(net.parameters(), 0.1, norm_type, True)

        for x in batches(2):
            yield step(x), state_of(net)
        with pytest.raises(RuntimeError, match="non-finite"):
            step(x * float("nan"))

    assert_as_eager(scenario, traces=1)


@on_both_backends
def test_an_lstm_whose_weights_share_an_allocation_trains(backend):
    def scenario(convert):
        net = nn.LSTM(3, 2)
        optimizer = SGD(0.5, parameters=net.parameters())
        step = convert(step_of(lambda x: net(x[None])[0], optimizer))
        for x in batches(2):
            yield step(x), net.parameters(), net(x[None])[0]

    assert_as_eager(scenario, backend, traces=1)


def test_a_grad_scaler_that_is_off_passes_the_step_on():
    def scenario(convert):
        net, scaler = network(), paddle.amp.GradScaler(enable=False)
        optimizer = SGD(0.1, parameters=net.parameters())

        @convert
        def step(x):
            scaler.scale(loss := loss_of(net, x)).backward()
            scaler.step(optimizer)
            scaler.minimize(optimizer, loss)

        yield step(batches()[0]), state_of(net)

    assert_as_eager(scenario)


@on_both_backends
def test_a_step_is_skipped_on_a_nan_loss(backend):
    def scenario(convert):
        net = network()
        optimizer = Adam(0.05, parameters=net.parameters())

        @convert
        def step(x):
            loss = loss_of(net, x)
            if paddle.isfinite(loss):
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
            return loss

        for x, scale in zip(batches(), [float("nan"), 1, float("nan"), 1], strict=True):
            yield step(x * scale), state_of(net, optimizer)

    assert_as_eager(scenario, backend, traces=1)


@on_both_backends
def test_gradients_accumulate_over_calls(backend):
    def scenario(convert):
        net, seen = network(), {"batches": 0}
        optimizer = Momentum(0.05, parameters=net.parameters())

        @convert
        def step(x):
            (loss_of(net, x) / 2).backward()
            seen["batches"] += 1
            if seen["batches"] % 2 == 0:
                optimizer.step()
                optimizer.zero_grad()

        for x in batches(5):
            yield step(x), state_of(net, optimizer)

    assert_as_eager(scenario, backend, traces=1)


@on_both_backends
def test_steps_in_a_staged_loop(backend):
    def scenario(convert):
        net = network()
        optimizer = Adam(0.05, parameters=net.parameters())
        step = step_of(net, optimizer, set_to_zero=False)

        @convert
        def fit(x, count):
            total = paddle.zeros([])
            for _ in range(count):
                total += step(x).detach()
            return total

        for x, count in zip(batches(), [0, 3, 0, 1], strict=True):
            yield fit(x, paddle.to_tensor(count)), state_of(net, optimizer)

    assert_as_eager(scenario, backend, traces=1)


@on_both_backends
def test_eager_and_converted_steps_take_turns(backend):
    def scenario(convert):
        net = network()
        optimizer = AdamW(0.05, parameters=net.parameters())
        eager = step_of(net, optimizer)
        converted = convert(eager)
        for x, step in zip(batches(), [converted, eager, eager, converted], strict=True):
            loss_of(net, x * 2).backward()
            yield step(x), state_of(net, optimizer)

    assert_as_eager(scenario, backend, traces=1)


@pytest.mark.parametrize("converts_first", [True, False])
def test_a_checkpoint_passes_both_ways(converts_first, tmp_path):
    def scenario(convert):
        for is_first in (True, False):
            with paddle.utils.unique_name.guard():
                net = network()
                optimizer = Adam(0.05, parameters=net.parameters())
                if not is_first:
                    weights, moments = paddle.load(str(tmp_path / "state"))
                    net.set_state_dict(weights)
                    optimizer.set_state_dict(moments)
                step = step_of(net, optimizer)
                step = convert(step) if is_first == converts_first else step
                yield [step(x) for x in batches(2)], state_of(net, optimizer)
                paddle.save([net.state_dict(), optimizer.state_dict()], str(tmp_path / "state"))

    assert_as_eager(scenario, traces=1)


def test_state_that_is_loaded_between_steps_is_used():
    def scenario(convert):
        net = network()
        optimizer = Adam(0.05, parameters=net.parameters())
        step = convert(step_of(net, optimizer))
        step(batches()[0])
        saved = {name: one.clone() for name, one in optimizer.state_dict().items()}
        for x in batches():
            yield step(x), state_of(net, optimizer), plain(saved)
            optimizer.set_state_dict(saved)

    assert_as_eager(scenario, traces=1)


@pytest.mark.parametrize("where", ["outside", "before", "after", "under an if"])
def test_a_scheduler_costs_no_trace(where):
    def scenario(convert):
        net, rate = network(), lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 5), 2, 0.01, 0.1)
        optimizer = SGD(rate, parameters=net.parameters())

        @convert
        def step(x):
            loss_of(net, x).backward()
            if where == "before":
                rate.step()
            optimizer.step()
            used = optimizer.get_lr()
            if where == "after" or (where == "under an if" and x.sum() > 0):
                rate.step()
            return used

        for x in batches(6):
            yield step(x), state_of(net, optimizer)
            if where == "outside":
                rate.step()

    assert_as_eager(scenario, traces=1)


def test_what_depends_on_a_schedulers_late_step_is_refused():
    net, rate = network(), lr.StepDecay(0.1, 1)
    step = step_of(net, SGD(rate, parameters=net.parameters()))

    def read(x):
        rate.step()
        return x * rate.last_epoch

    def looped(x):
        while step(x) > 1:
            rate.step()

    assert_refused(read, batches()[0], match="read after its `step", line="rate.last_epoch")
    assert_refused(looped, batches()[0], match="how often the scheduler", line="optimizer.step()")
    assert rate.last_epoch == 0


def test_set_lr_costs_no_trace_and_other_changes_are_seen():
    def scenario(convert):
        net, clip = network(), nn.ClipGradByGlobalNorm(1.0)
        optimizer = SGD(0.1, parameters=net.parameters(), grad_clip=clip)
        step = convert(step_of(net, optimizer))
        for change in [
            lambda: None,
            lambda: optimizer.set_lr(0.3),
            lambda: setattr(clip, "clip_norm", 0.1),
            lambda: setattr(net[0].weight, "stop_gradient", True),
        ]:
            change()
            yield step(batches()[0]), state_of(net, optimizer)

    assert_as_eager(scenario, traces=3)


@on_both_backends
def test_a_gan_step_with_two_optimizers(backend):
    def scenario(convert):
        nets = maker, critic = nn.LayerList([nn.Linear(3, 3), network()])
        making, judging = (Adam(0.05, parameters=net.parameters()) for net in nets)

        @convert
        def step(real, noise):
            fake = maker(noise)
            judging.clear_grad()
            (critic(fake.detach()) - critic(real)).sigmoid().mean().backward()
            judging.step()
            making.clear_grad()
            for parameter in critic.parameters():
                parameter.stop_gradient = True
            loss = -critic(fake).mean()
            loss.backward()
            making.step()
            for parameter in critic.parameters():
                parameter.stop_gradient = False
            return loss

        for x in batches():
            yield step(x, x.sin()), state_of(nets, making, judging)
            yield [parameter.stop_gradient for parameter in nets.parameters()]

    assert_as_eager(scenario, backend)


@on_both_backends
def test_a_network_that_is_frozen_between_calls_learns_only_while_it_is_not(backend):
    def scenario(convert):
        net, scale = network(), paddle.to_tensor(2.0, stop_gradient=False)
        optimizer = SGD(0.05, parameters=[*net.parameters(), scale])

        @convert
        def step(x):
            early = loss_of(net, x) * scale
            net[0].weight.stop_gradient = False
            (early + loss_of(net, x * 2)).backward()
            optimizer.step()
            net[0].weight.stop_gradient = True

        for x in batches(3):
            yield step(x), state_of(net), scale, net[0].weight.stop_gradient

    assert_as_eager(scenario, backend)


@on_both_backends
def test_batch_norm_dropout_and_averaged_weights(backend):
    def scenario(convert):
        net = nn.Sequential(nn.BatchNorm1D(3), nn.Dropout(0.3), nn.Linear(3, 1))
        optimizer = Momentum(0.05, parameters=net.parameters())
        averages = [parameter.detach().clone() for parameter in net.parameters()]

        @convert
        def step(x):
            loss = loss_of(net, x)
            loss.backward()
            optimizer.minimize(loss)
            net.clear_gradients()
            with paddle.no_grad():
                for average, parameter in zip(averages, net.parameters(), strict=True):
                    average.copy_(0.9 * average + 0.1 * parameter, False)

        for x in batches():
            yield step(x), state_of(net, optimizer), averages

    assert_as_eager(scenario, backend, traces=1)


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_freeze_params_freezes_neither_a_rate_nor_a_gradient(backend):
    def scenario(convert):
        net, rate = network(), lr.StepDecay(0.5, 1)
        scaled = convert(lambda: net[0].bias.grad * rate(), freeze_params=True)
        for x in batches(3):
            loss_of(net, x).backward()
            rate.step()
            yield scaled()

    assert_as_eager(scenario, backend, traces=1)


def test_a_step_cannot_be_saved(tmp_path):
    net = network()
    step = step_of(net, Adam(0.1, parameters=net.parameters()))
    with pytest.raises(dy2st.ConversionError, match="cannot hold a training step"):
        dy2st.save(step, str(tmp_path / "step"), batches(1))
    assert not list(tmp_path.iterdir())


class SelfTaught(nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = network()
        self.optimizer = AdamW(0.1, parameters=self.net.parameters())

    def forward(self, x):
        with paddle.enable_grad():
            return step_of(self.net, self.optimizer)(x)


@on_both_backends
def test_a_layer_takes_a_step_in_forward_under_the_callers_no_grad(backend):
    def scenario(convert):
        layer = SelfTaught()
        step = convert(layer.forward)
        for x in batches(3):
            with paddle.no_grad():
                loss = step(x)
            yield loss, state_of(layer, layer.optimizer)

    assert_as_eager(scenario, backend, traces=1)


class Logged(Adam):
    def step(self):
        super().step()
        self.steps = getattr(self, "steps", 0) + 1


class Rewritten(SGD):
    def _append_optimize_op(self, block, pair):
        pass


class Halved(nn.ClipGradByValue):
    pass


def test_a_subclass_may_wrap_step():
    assert_as_eager(training(made(Logged, {})))


@pytest.mark.parametrize(
    ("kind", "options", "match"),
    [
        (paddle.optimizer.Lamb, {}, "`Lamb` cannot take a step"),
        (paddle.optimizer.LBFGS, {}, "`LBFGS.step` cannot run"),
        (Rewritten, {}, "overrides `_append_optimize_op`"),
        (Adam, {"use_multi_tensor": True}, "use_multi_tensor"),
        (Adam, {"beta1": paddle.to_tensor([0.9])}, "`beta1` must be a Python number"),
        (SGD, {"grad_clip": Halved(1.0)}, "`Halved` cannot clip"),
    ],
)
def test_what_a_graph_cannot_do_is_refused_and_changes_nothing(kind, options, match):
    net = network()
    optimizer = made(kind, options)(net)
    assert_refused(step_of(net, optimizer), batches()[0], match=match, line="optimizer.step()")
    assert all(parameter.grad is None for parameter in net.parameters())
    assert not optimizer._accumulators
