"""`profile`. Times differ from run to run, so these tests check counts, sums and order."""

import io
import logging
import math
import re

import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.backends.native.inspection import stopwatch
from dy2st.tools import timing
from tests.tools.test_kernels import Stack, X
from tests.tools.test_page import MARKUP, Parsed


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    """Three timed calls, and no second compile, however busy the machine is."""
    monkeypatch.setattr(timing, "_MOST_CALLS", 3)
    monkeypatch.setattr(timing, "_BUDGET", math.inf)
    monkeypatch.setattr(timing, "_TOLERATED_OVERHEAD", math.inf)
    monkeypatch.setattr("dy2st.backends.native.inspection.inspector.empty_lap", lambda: 1.0)


def shrink(x):
    while x.max() > 1:
        if x.min() > 0:
            x = x / 2
        else:
            x = x.tanh()
    return x.exp()


def runs(report, op):
    return sum(kernel.runs for kernel in report.kernels if op in kernel.ops)


def sources(report):
    return {at.text.strip() for at in report.lines}


def trainable(*values):
    return paddle.to_tensor(values, stop_gradient=False)


def test_kernels_are_counted_along_the_path_that_is_taken():
    report = dy2st.profile(shrink, paddle.to_tensor([1.0, 8.0]))
    assert [runs(report, op) for op in ("max", "min", "scale", "tanh", "exp")] == [4, 3, 3, 0, 1]
    assert sources(report) == {
        "while x.max() > 1:",
        "if x.min() > 0:",
        "x = x / 2",
        "return x.exp()",
    }
    assert re.search(r"^ +[\d.]+ [num]?s +\d+% [# ]+\d+ +x = x / 2$", str(report), re.MULTILINE)
    assert re.search(r"^ +\d+ +x = x.tanh\(\)$", str(report), re.MULTILINE)
    assert re.sub(r"\x1b\[[\d;]+m", "", report.text(color=True)).split() == str(report).split()


@pytest.mark.parametrize("is_rough", [False, True])
def test_times_add_up_and_come_slowest_first(monkeypatch, is_rough):
    monkeypatch.setattr(timing, "_TOLERATED_OVERHEAD", 0 if is_rough else math.inf)
    report = dy2st.profile(lambda x: x.tanh().sum() * x, trainable(1.0, 2.0))
    lines, kernels = [*report.lines.values()], [kernel.seconds for kernel in report.kernels]
    assert kernels == sorted(kernels, reverse=True) and min(kernels) > 0
    assert 0 < sum(lines) <= sum(kernels) * 1.000001 <= report.seconds * 1.00001
    assert ("each time is rough" in str(report)) == is_rough


def test_a_read_of_the_clock_takes_time():
    assert stopwatch.empty_lap() > 0


@pytest.mark.parametrize("freeze", [False, True])
def test_a_product_is_charged_with_the_kernel_that_it_is_fused_into(freeze):
    spec = [dy2st.InputSpec([None, 8])]
    stack = dy2st.to_static(Stack(), spec, backend="native", freeze_params=freeze)
    with paddle.no_grad():
        report = dy2st.profile(stack, X)
    [kernel] = report.kernels
    assert (kernel.ops, kernel.runs) == (("matmul", "add", "tanh"), 3)
    assert [at.text.strip() for at in kernel.lines] == ["x = block(x)", "x = x.tanh()"]
    assert report.lines == {kernel.lines[0]: pytest.approx(kernel.seconds)}
    assert "backward" not in str(report) and "its own backend" not in str(report)
    assert stack.forward.get_traced_count() == 0


def test_the_backward_pass_is_timed_and_leaves_no_gradient():
    stack, x, seen = dy2st.to_static(Stack(), backend="paddle"), X.clone(), []
    x.stop_gradient = False
    x.register_hook(seen.append)
    report = dy2st.profile(stack, x)
    assert runs(report, "matmul") == 9 and "its own backend is `paddle`" in str(report)
    assert re.search(r"s backward [# ]+\d+ +x = block\(x\)", str(report))
    assert sources(report) == {"x = block(x)", "x = x.tanh()"}
    assert all(one.grad is None for one in [x, *stack.parameters()]) and not seen


def test_a_backward_pass_that_is_waiting_still_works():
    weight = trainable(1.0, 2.0)
    squares = weight * weight
    dy2st.profile(lambda x: (x * weight).sum(), squares)
    squares.sum().backward()
    assert weight.grad.tolist() == [2.0, 4.0]


def test_a_random_branch_may_first_need_its_backward_pass_in_a_later_call():
    def sometimes(x):
        return x * 3 if paddle.rand([]) > 0.5 else paddle.ones([2])

    def draws(seed):
        paddle.seed(seed)
        return [bool(paddle.rand([]) > 0.5) for _ in range(4)]

    paddle.seed(next(seed for seed in range(1, 999) if draws(seed) == [False, False, True, False]))
    report = dy2st.profile(sometimes, trainable(1.0, 2.0))
    backward = [one for one in report.kernels if one.is_backward and "scale" in one.ops]
    assert [one.runs for one in backward] == [pytest.approx(1 / 3)]


@pytest.mark.filterwarnings("ignore:When training")
@pytest.mark.parametrize("steps", [0, 1])
def test_a_training_step_leaves_everything_as_it_was(steps):
    net = nn.Sequential(nn.Linear(8, 2), nn.BatchNorm1D(2), nn.Dropout(0.5))
    optimizer, x, losses = paddle.optimizer.Adam(parameters=net.parameters()), X.cumsum(0), []

    def step(x):
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.detach())

    def state():
        tensors = {**net.state_dict(), **optimizer.state_dict()}
        return (
            {name: (id(one), one.numpy().tobytes()) for name, one in tensors.items()},
            [one.grad is not None and one.grad.tolist() for one in net.parameters()],
            len(losses),
        )

    for _ in range(steps):
        step(x)
        net(x).square().sum().backward()
    before, generators = state(), paddle.get_rng_state()
    report = dy2st.profile(step, x)
    assert state() == before
    drawn = paddle.rand([4]).tolist()
    paddle.set_rng_state(generators)
    assert drawn == paddle.rand([4]).tolist()
    assert "optimizer.step()" in sources(report) and "changes state" in str(report)


def test_an_update_is_timed_with_the_gradients_that_are_there():
    layer = nn.Linear(8, 2)
    optimizer = paddle.optimizer.SGD(parameters=layer.parameters())
    layer(X).sum().backward()

    def update():
        optimizer.step()
        return layer.bias.sum()

    assert runs(dy2st.profile(update), "sgd_") == 2
    assert (layer.bias.tolist(), layer.bias.grad.tolist()) == ([0, 0], [4, 4])


def test_each_call_starts_from_the_same_arguments():
    def count_up(x):
        while x.sum() < 3:
            x.add_(paddle.ones([1]))

    x = paddle.zeros([1])
    assert runs(dy2st.profile(count_up, x), "less_than") == 4 and x.tolist() == [0]


def test_a_layers_own_hooks_are_timed():
    layer = nn.Tanh()
    layer.register_forward_post_hook(lambda _, inputs, output: output.exp())
    assert runs(dy2st.profile(layer, X), "exp") == 1


def test_the_line_that_asks_is_charged_only_if_it_is_traced():
    report = dy2st.profile(nn.Tanh(), X)
    assert report.lines == {} and runs(report, "tanh") == 1
    assert "kernels that have no line" in str(report)
    assert len(dy2st.profile(lambda x: x.tanh(), X).lines) == 1


def test_an_op_that_is_left_to_paddle_is_timed_and_marked():
    report = dy2st.profile(lambda a: (a + 1).inverse(), paddle.eye(2))
    assert re.search(r"1 run .* inverse  <- left to Paddle", str(report))


def test_output_happens_once(capsys, caplog):
    file, logger = io.StringIO(), logging.getLogger("talker")

    def talk(x):
        print("out", x.sum().item())
        print("file", file=file)
        logger.warning("log %s", x.max().item())
        return x + 1

    report = dy2st.profile(talk, X)
    assert (capsys.readouterr().out, file.getvalue()) == ("out 32.0\n", "file\n")
    assert caplog.messages == ["log 1.0"]
    assert runs(report, "print") == 3 and "only once" in str(report)


def test_a_call_that_computes_nothing_has_a_report():
    report = dy2st.profile(lambda: 3)
    assert (report.kernels, report.lines) == ([], {})
    assert "100%" in str(report) and "outside the kernels" in report.html()


def test_a_call_that_falls_back_to_the_default_backend_says_so():
    def row_sum(n, table):
        if n > 2:
            n = n // 2
        return table[n].sum(0)

    with pytest.warns(UserWarning, match="default backend"):
        report = dy2st.profile(row_sum, paddle.to_tensor(3), X)
    assert report.kernels == [] and "It runs on the default backend" in str(report)


def test_a_call_that_raises_does_so_and_changes_nothing():
    def checked(x):
        x.add_(paddle.ones([2]))
        if x.sum() > 0:
            raise ValueError("positive")

    x = paddle.zeros([2])
    with pytest.raises(ValueError, match="positive"):
        dy2st.profile(checked, x)
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize("full_graph", [True, False])
def test_a_refusal_is_raised(full_graph):
    def mixed(x):
        return x.astype("int64") if x.sum() > 0 else x

    with pytest.raises(dy2st.ConversionError, match="different dtypes"):
        dy2st.profile(dy2st.to_static(mixed, full_graph=full_graph), X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3,), "profile takes a function"),
        ((Stack, X), "profile takes a function"),
        ((shrink,), r"as in `profile\(subject, x\)`"),
        ((shrink, dy2st.InputSpec([2])), r"as in `profile\(subject, x\)`"),
        ((shrink, X, X), "takes 1 positional argument"),
    ],
)
def test_bad_arguments_are_type_errors(arguments, message):
    with pytest.raises(TypeError, match=message):
        dy2st.profile(*arguments)


def test_a_size_out_of_bounds_raises_as_in_a_call():
    bounded = dy2st.to_static(lambda x: x * 2, dynamic_shapes=[{0: dy2st.Dim("rows", max=2)}])
    with pytest.raises(ValueError, match="above its max of 2"):
        dy2st.profile(bounded, X)


def test_the_page_has_heat_and_keeps_the_users_text_as_text(tmp_path):
    def marked_up(x, note):
        return x.tanh() * len(note)  # </div><b id="mine">

    report = dy2st.profile(marked_up, X, note=MARKUP)
    report.save(tmp_path / "page.html")
    page = Parsed((tmp_path / "page.html").read_text("utf-8"))
    assert not any(attributes.get("id") == "mine" for _, attributes in page.tags)
    assert '# </div><b id="mine">' in page.text and MARKUP in page.text
    heats = [one["style"] for _, one in page.tags if one.get("class") == "heat"]
    assert len(heats) == 3 and heats[0] == "--heat: 1.000"  # the line, the rest, and the kernel
    assert [tag for tag, _ in Parsed(report._repr_html_()).tags] == ["iframe"]


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        (0, "0 ns"),
        (9.996e-7, "1.00 us"),
        (1.234e-5, "12.3 us"),
        (0.09996, "100 ms"),
        (75, "75.0 s"),
    ],
)
def test_a_duration_has_three_digits(seconds, shown):
    assert timing.duration(seconds) == shown
