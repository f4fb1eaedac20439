"""What `explain` says, and what it leaves alone."""

import functools
import re

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st

X = paddle.to_tensor([1.0, 9.0])


def remarks(report, text):
    """What the report says beside the first source line that holds `text`."""
    rows = re.split(r"\n(?= +\d+(?:  |\n))|\n\n", str(report))
    row = next(row for row in rows if text in row)
    return [line.strip() for line in row.partition("<- ")[2].splitlines()]


def mixed(x, scale=2):
    for step in range(3):
        x = x + step
    if scale > 1:
        x = x * scale
    elif scale < 0:
        x = -x
    count = 0
    while x.max() > 1:
        x, count = x / 2, count + 1
    if x.min() > 0:
        x = x.sqrt()
    return x, count


def refused(x):
    for _ in range(2):
        x = x + 1
    if x.max() > 0:
        if x.min() > 0:
            y = x.astype("int64")
        else:
            y = x * 0.5
        x = y + 1
    if x.sum() > 3:
        x = x / 2
    return x


def clip(x):
    return x / x.max() if x.max() > 1 else x


@dy2st.not_to_static
def logged(x, log):
    log.append(np.random.rand())
    return x


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2))
        self.calls, self.log = 0, []

    def forward(self, x):
        self.calls += 1
        x.add_(paddle.ones_like(x))
        return clip(self.body(logged(x, self.log)))


def test_each_if_and_loop_is_marked():
    report = dy2st.explain(mixed, X)
    assert remarks(report, "for step") == ["left in Python, 3 iterations unrolled"]
    assert remarks(report, "if scale > 1") == ["left in Python"]
    assert remarks(report, "elif scale") == ["not reached"]
    assert remarks(report, "if x.min()") == ["staged", "carries x: float32[2]"]
    staged, count, x = remarks(report, "while")
    assert (staged, x) == ("staged", "carries x: float32[2]")
    assert count.startswith("carries count: ")
    assert str(report).startswith("mixed(x: float32[2])\nConverted: 2 staged, 2 left in Python")


def test_a_loop_that_becomes_staged_says_how_far_it_was_unrolled():
    def late(x):
        step = 0
        while step < 2 or x.max() > 1:
            x, step = x / 2, step + 1
        return x

    assert remarks(dy2st.explain(late, X), "while")[0] == "staged, 2 iterations unrolled first"


def test_iterations_are_not_counted_again_while_an_outer_loop_is_retraced():
    def growing(x):
        while x.sum() < 100:
            for _ in range(2):
                x = paddle.concat([x, x])
        return x

    report = dy2st.explain(growing, X)
    assert remarks(report, "while") == ["staged", "carries x: float32[?]"]
    assert remarks(report, "for _") == ["left in Python, 2 iterations unrolled"]


def test_comprehensions_and_generators_are_marked():
    def rows(x):
        def twice(x):
            for _ in range(2):
                yield x

        def once(x):
            for step in range(1):
                yield x + step

        return paddle.stack([row * 2 for row in x]) + next(twice(x)) + sum(once(x))

    report = dy2st.explain(rows, dy2st.InputSpec([None, 2]))
    assert remarks(report, "for row") == ["staged as a loop"]
    assert remarks(report, "for _") == ["always left in Python"]
    assert remarks(report, "for step") == ["left in Python, 1 iteration unrolled"]
    assert str(report).startswith("rows(x: float32[?, 2])")


def test_ops_and_guards_are_listed():
    report = dy2st.explain(mixed, X, scale=3)
    assert [report.op_counts[name] for name in ("while", "if", "sqrt")] == [1, 1, 1]
    assert "1 sqrt" in str(report)
    assert "  `x` is float32[2]\n  `scale` is 3\n" in str(report)
    assert all(guard in report.text(full=True) for guard in report.guards)
    assert not all(guard in str(report) for guard in report.guards)


def test_a_layer_shows_the_users_callees_and_not_paddles():
    text = str(dy2st.explain(Net(), paddle.ones([3, 2])))
    callees = text.partition("Callees\n")[2].partition("\n\n")[0].splitlines()
    assert [row.split(maxsplit=2)[::2] for row in callees] == [
        ["clip", "converted"],
        ["logged", "skipped: marked not_to_static"],
    ]
    assert text.index("def forward") < text.index("def clip") and text.count("def ") == 2


@pytest.mark.parametrize("convert", [lambda net: net, dy2st.to_static], ids=["plain", "converted"])
def test_state_arguments_and_random_numbers_are_left_alone(convert):
    net, x = convert(Net()), paddle.rand([3, 2])
    net(x).sum().backward()

    def state():
        tensors = [x, *net.state_dict().values(), net.body[0].weight.grad]
        numbers = np.random.get_state()[1].tolist(), np.random.get_state()[2]
        return [one.tolist() for one in tensors], net.calls, [*net.log], numbers, [*vars(net)]

    before = state()
    assert dy2st.explain(net, x).refusal is None
    assert state() == before


def test_a_new_trace_is_explained_and_the_cache_is_left_alone():
    static = dy2st.to_static(mixed)
    static(X, 2), static(X, 3)
    entries = static._state.cache.entries
    assert "Traced again\n  `scale` was 2, and is now 3\n\n" in str(dy2st.explain(static, X, 2))
    missed = str(dy2st.explain(static, paddle.ones([5]), 3))
    assert "This call needs a new trace: `x` was float32[2], and is now float32[5]" in missed
    assert static._state.cache.entries == entries and len(static._state.cache.retraces) == 1


def test_a_refusal_shows_how_far_conversion_got():
    report = dy2st.explain(refused, X)
    assert remarks(report, "for _") == ["left in Python, 2 iterations unrolled"]
    assert remarks(report, "if x.max()") == ["stopped while staging this"]
    assert remarks(report, "if x.min()") == ["refused"]
    assert remarks(report, "x.astype") == ["int64[2]"]
    assert remarks(report, "if x.sum()") == ["not reached"]
    with pytest.raises(dy2st.ConversionError) as raised:
        dy2st.to_static(refused)(X)
    assert str(report.refusal) == str(raised.value) and str(report).endswith(str(raised.value))
    assert "runs eagerly" in str(dy2st.explain(dy2st.to_static(refused, full_graph=False), X))


def test_without_arguments_the_spec_or_the_last_call_is_used():
    static = dy2st.to_static(clip, [dy2st.InputSpec([None, 4], "float64")])
    assert str(dy2st.explain(static)).startswith("clip(x: float64[?, 4])")
    static = dy2st.to_static(clip)
    with pytest.raises(TypeError, match="nothing is known of the argument `x`"):
        dy2st.explain(static)
    static(X)
    assert str(dy2st.explain(static)).startswith("clip(x: float32[2])")


class Scaler:
    def scale(self, x):
        return clip(x)

    @dy2st.to_static
    def converted(self, x):
        return clip(x)

    def __call__(self, x):
        return clip(x)


@pytest.mark.parametrize(
    "subject",
    [Scaler().scale, Scaler().converted, Scaler(), functools.partial(clip), lambda x: clip(x)],
    ids=["method", "converted method", "object", "partial", "lambda"],
)
def test_any_callable_is_a_subject(subject):
    report = dy2st.explain(subject, X)
    assert remarks(report, "if x.max()") == ["staged"]
    assert "if_exp" in report.html()


def test_a_layers_own_hook_decides_what_forward_is_given():
    layer = nn.Linear(2, 2)
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0].reshape([-1, 2]))
    assert dy2st.explain(layer, paddle.ones([4])).op_counts["reshape"] == 1


def test_a_function_without_source_says_so():
    assert "skipped: its source is missing" in str(dy2st.explain(eval("lambda x: x + 1"), X))


def test_the_subjects_own_errors_pass_through():
    with pytest.raises(AttributeError, match="nothing"):
        dy2st.explain(lambda x: np.nothing, X)
    with pytest.raises(TypeError, match="explain takes a function"):
        dy2st.explain(Net, X)


def test_colour_changes_nothing_but_the_colour():
    report = dy2st.explain(mixed, X)
    coloured = report.text(color=True)
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == str(report) != coloured


def solved(a):
    b = a * 2 + 1
    while b.sum() > 1:
        b = b.inverse().inverse() / 2
    return paddle.linalg.det(b)


def test_what_the_native_backend_leaves_to_paddle_is_listed_by_line():
    report = dy2st.explain(dy2st.to_static(solved, backend="native"), paddle.eye(2))
    line = solved.__code__.co_firstlineno
    assert str(report).partition("Left to Paddle's kernels\n")[2].split("\n\n")[0].split("\n") == [
        f"  test_explanation.py:{line + 3}  b = b.inverse().inverse() / 2  <- 2 inverse",
        f"  test_explanation.py:{line + 4}  return paddle.linalg.det(b)  <- 1 det",
    ]
    assert re.search(rf'<li data-at="0:{line + 3}">.*?>2 inverse<', report.html())


def test_the_variable_chooses_the_backend_that_is_explained(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "native")
    assert "Left to Paddle" in str(dy2st.explain(solved, paddle.eye(2)))
    assert "Left to Paddle" not in str(dy2st.explain(clip, X))
