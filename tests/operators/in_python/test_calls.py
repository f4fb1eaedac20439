import collections
import dataclasses
import functools
import queue
import traceback

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.distributed.fleet.utils import recompute

import dy2st
from dy2st import ConversionError, InputSpec, in_python
from dy2st.testing import assert_same
from tests.samples import counts, refusal, signs, tensor

pytestmark = pytest.mark.usefixtures("each_backend")

VECTOR = InputSpec([None], "float32")
X = [1.0, -2.0, 3.0]


@in_python(returns=InputSpec([None], "int64"))
def positive_positions(x):
    return np.flatnonzero(x.numpy() > 0)


@in_python(returns=VECTOR)
def doubled(x):
    return x * 2


def both(scenario):
    """`scenario(convert)` gives the same in eager mode and converted. Returns that."""
    paddle.seed(0)
    expected = scenario(lambda function: function)
    paddle.seed(0)
    assert scenario(dy2st.to_static) == expected
    return expected


def test_results_have_sizes_that_the_data_decides():
    def f(x):
        found = positive_positions(x)
        return x[found].sum() * len(found), found

    assert_same(f, [*signs(), (tensor([-1.0, -1.0, -1.0]),)], grad=True)


def test_nests_go_in_and_come_out():
    Pair = collections.namedtuple("Pair", "size mean")

    @dataclasses.dataclass
    class Box:
        flag: object
        rows: object

    def summary(parts, *, scale):
        assert type(parts["n"]) is int and parts["name"] == f"n{parts['n']}" and parts["no"] is None
        rows = paddle.stack(parts["xs"]).astype("float64") * scale
        return {"box": Box(parts["n"] > 0, rows.T), "pair": [np.int32(rows.size), 0.1]}

    returns = {"pair": Pair(int, float), "box": Box(bool, InputSpec([3, None], "float64"))}

    def f(x):
        n = x.argmax().item()
        parts = {"xs": [x] + [x * i for i in range(n)], "n": n, "name": f"n{n}", "no": None}
        found = in_python(summary, returns=returns)(parts, scale=2)
        rows = found["box"].rows
        return found["pair"], rows + 1 if found["box"].flag else rows

    assert_same(f, signs())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "complex64"])
def test_results_of_any_dtype_pass_through_loops(dtype):
    grown = in_python(lambda n: np.ones([n, 2], dtype), returns=InputSpec([None, 2], dtype))

    def f(x, n):
        last = grown(0)
        for i in range(n):
            last = grown(i)
        return last

    assert_same(f, counts())


def test_calls_keep_their_order_and_their_path(capsys):
    @in_python(returns=int)
    def noted(label, value):
        print(label, value)
        return 1

    def f(x, n):
        print("start")
        for _ in range(n):
            noted("same", 7), noted("same", 7)
            if x.sum() < -3:
                noted("large", x.tolist())
                break
            x = x * 2
            print("doubled")
        noted("unused", None)

    def scenario(convert):
        static = convert(f)
        for args in counts() * 2:
            static(*args)
        return capsys.readouterr().out

    assert "large" in both(scenario)


def test_random_numbers_are_drawn_in_order():
    draw = in_python(lambda: paddle.rand([2]), returns=VECTOR)

    def f():
        return paddle.concat([paddle.rand([2]), draw(), paddle.rand([2])])

    both(lambda convert: convert(f)().tolist())


def test_training_calls_it_once_and_passes_no_gradient_through_it():
    calls = []

    @in_python(returns=VECTOR)
    def weights(x):
        calls.append(x.tolist())
        return x * len(calls)

    def f(x, n):
        for _ in range(n):
            x = recompute(lambda x: paddle.tanh(x * weights(x)), x)
        return x.sum()

    def plain(x, n):
        for _ in range(n):
            x = paddle.tanh(x * weights(x))
        return x.sum()

    found = []
    for function in (plain, dy2st.to_static(f)):
        calls.clear()
        x = paddle.to_tensor([0.1, -0.2], stop_gradient=False)
        function(x, tensor(2, "int64")).backward()
        found.append([*x.grad.tolist(), *np.ravel(calls)])
    np.testing.assert_allclose(*found, rtol=1e-5)
    assert doubled(x).stop_gradient and dy2st.to_static(doubled)(x).stop_gradient


def test_a_whole_training_step_can_log_and_hand_over_its_weights():
    def scenario(convert):
        net, seen = nn.Linear(3, 1), []
        optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())

        @in_python
        def log(loss, weights):
            seen.append((round(loss.item(), 3), round(weights["bias"].item(), 3)))

        @convert
        def step(x):
            loss = net(x).square().sum()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            log(loss, {"bias": net.bias})

        for _ in range(3):
            step(tensor(X) / 4)
        return seen

    both(scenario)


def test_a_backward_function_can_call_it():
    seen = []

    def f(x):
        y = x * 3
        y.register_hook(lambda grad: (in_python(seen.append)(grad), doubled(grad))[1])
        return y.sum(), (x * x).sum()

    def scenario(convert):
        seen.clear()
        static, x = convert(f), paddle.to_tensor(X, stop_gradient=False)
        for position in (0, 1):
            static(x)[position].backward()
        return x.grad.tolist(), [one.tolist() for one in seen]

    both(scenario)


def test_a_second_derivative_that_would_call_it_again_is_refused():
    """Paddle's autograd engine wraps the refusal."""
    x = paddle.to_tensor(X, stop_gradient=False)
    y = dy2st.to_static(lambda x: (x * x * doubled(x)).sum())(x)
    with pytest.raises(OSError, match=r"(?s)called twice.*doubled\(x\)"):
        paddle.grad(y, x, create_graph=True)
    y = dy2st.to_static(lambda x: (x * x + doubled(x)).sum())(x)
    assert paddle.grad(paddle.grad(y, x, create_graph=True), x)[0].tolist() == [2, 2, 2]


class Streamer:
    def __init__(self):
        self.tokens = []

    def put(self, token):
        self.tokens.append(token)

    @in_python
    def end(self):
        self.tokens.append("end")

    @in_python()
    def __call__(self):
        self.tokens.append("called")

    @in_python(returns=int)
    @staticmethod
    def half(n):
        return n // 2

    @classmethod
    @in_python(returns=bool)
    def is_odd(cls, n):
        return n % 2 == 1


def test_methods_get_the_object_itself_with_no_new_trace():
    def f(n, streamer, tokens):
        for i in range(n):
            in_python(streamer.put)((streamer.half(i), Streamer.is_odd(i)))
            in_python(functools.partial(tokens.put, block=False))(i)
        streamer.end()
        streamer()

    static, tokens = dy2st.to_static(f), queue.Queue()
    for n in (2, 3):
        streamer = Streamer()
        static(tensor(n, "int64"), streamer, tokens)
        assert streamer.tokens == [*[(0, False), (0, True), (1, False)][:n], "end", "called"]
    assert list(tokens.queue) == [0, 1, 0, 1, 2] and static.get_traced_count() == 1


def test_a_container_that_is_only_handed_over_may_be_changed():
    table, sizes = {}, [1, 2]

    def f(x, log=None):
        if log is not None and x.sum() > 0:
            in_python(log.append)(x.sum().item())
        in_python(lambda rows, n: rows.update({len(rows): n}))(table, len(x))
        return x * in_python(sum, returns=int)(sizes) * len(sizes)

    static, log = dy2st.to_static(f), []
    assert [static(x, log)[0].item() for (x,) in signs()] == [6, -6, 3]
    assert log == [6.5, 4.25] and table == {0: 3, 1: 3, 2: 3} and static.get_traced_count() == 1
    sizes.append(3)
    assert static(*signs()[0], log)[0].item() == 18


def test_returns_may_be_made_of_run_time_sizes_and_the_function_may_be_compiled_code():
    def scenario(convert):
        generator = np.random.RandomState(0)

        def f(x):
            noise = in_python(generator.rand, returns=InputSpec(x.shape, "float64"))(len(x))
            return x + noise.astype("float32")

        static = convert(f)
        return [static(paddle.ones([n])).tolist() for n in range(1, 6)]

    both(scenario)


def test_a_layer_may_change_state_that_its_method_does_not_use():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.norm, self.calls, self.seen, self.scale = nn.BatchNorm1D(3), 0, [], 2

        @in_python(returns=float)
        def note(self, x):
            self.seen.append(round(float(x.max()), 3))
            return self.scale * len(self.seen)

        def forward(self, x):
            self.calls += 1
            return self.norm(x) * self.note(x)

    assert_same(Net(), [(paddle.rand([4, 3]),) for _ in range(3)])
    net = dy2st.to_static(Net())
    for _ in range(4):
        net(paddle.rand([4, 3]))
    assert len(net.seen) == 4 and net.forward.get_traced_count() == 1


def test_a_closure_sees_its_variables_as_they_are_at_the_call(tmp_path):
    def scenario(convert):
        with open(tmp_path / "log", "w") as file:

            @convert
            def f(x, n):
                for name in "ab":
                    for i in range(n):
                        x = x + 1

                        @in_python(returns=int)
                        def write(end="\n"):
                            return file.write(f"{name} {i} {x.tolist()}{end}")  # noqa: B023

                        x = x + write()
                return x

            results = [f(*args).tolist() for args in counts()]
        return results, (tmp_path / "log").read_text()

    both(scenario)


def test_neither_side_changes_what_the_other_keeps():
    kept = [paddle.ones([3])]

    @in_python(returns=InputSpec([3]))
    def swap(x):
        kept.append(x)
        return kept[0]

    def f(x, n):
        for _ in range(n):
            x = swap(x).add_(x)
        return x

    assert dy2st.to_static(f)(paddle.zeros([3]), tensor(3, "int64")).tolist() == [3, 3, 3]
    assert [one[0].item() for one in kept] == [1, 0, 1, 2]


def test_it_may_call_static_functions():
    inner = dy2st.to_static(lambda x: doubled(x) + 1)
    assert_same(lambda x: in_python(inner, returns=VECTOR)(x) * 3, signs())


def test_its_exception_reaches_the_caller():
    error = KeyError("mine")

    @in_python(returns=VECTOR)
    def checked(x):
        if x.min() < 0:
            raise error
        return x

    static = dy2st.to_static(lambda x: checked(x) + 1)
    with pytest.raises(KeyError) as caught:
        static(tensor(X))
    assert caught.value is error and traceback.extract_tb(caught.tb)[-1].line == "raise error"
    assert static(tensor(X).abs()).tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("returns", "result", "error", "text"),
    [
        (
            InputSpec([2]),
            np.ones(3, "float32"),
            ValueError,
            r"is float32\[3\], but .* float32\[2\]",
        ),
        (VECTOR, np.ones(3), TypeError, r"is float64\[3\]"),
        (VECTOR, None, TypeError, "is None"),
        ((int, int), (1,), ValueError, "of length 1"),
        (
            (int, int),
            (1, 0.5),
            TypeError,
            r"`\[1\]` of the result .* float, but `returns` says int",
        ),
        ({"a": int}, {"b": 1}, ValueError, "keyed by"),
        ([bool], True, TypeError, "says a list"),
        (int, 2**63, OverflowError, "64 bits"),
        (None, np.ones(3), TypeError, "says None"),
    ],
)
def test_what_comes_back_is_checked(returns, result, error, text):
    call = in_python(lambda: result, returns=returns)
    for function in (call, dy2st.to_static(call)):
        with pytest.raises(error, match=text):
            function()


def test_bad_arguments_are_errors_at_once():
    with pytest.raises(TypeError, match="nests InputSpecs"):
        in_python(returns=[str])
    with pytest.raises(TypeError, match="takes a function"):
        in_python(VECTOR)


def test_a_change_to_a_copy_is_refused():
    def tensor_(x):
        in_python(lambda y: y.zero_().ndim)(x)

    def list_(x):
        in_python([x].append)(1)

    def variable(x):
        @in_python
        def clear():
            nonlocal x
            x = None

        clear()

    for f in (tensor_, list_, variable):
        assert f"changed a {f.__name__.strip('_')} of the program's" in refusal(f)


def test_state_that_one_side_changes_and_the_other_uses_is_refused():
    log, total, streamer, net = [], paddle.zeros([3]), Streamer(), nn.BatchNorm1D(3)
    size = in_python(lambda: len(log), returns=int)

    def reads_list(x):
        in_python(log.append)(1)
        return x * len(log)

    def reads_tensor(x):
        in_python(lambda: total.add_(x).ndim)()
        return x + total

    def writes_list(x):
        log.append(1)
        return size()

    def writes_attribute(x):
        streamer.tokens = [1]
        streamer.end()

    def writes_buffer(x):
        net(paddle.stack([x, -x]))
        in_python(lambda: len(net.state_dict()))()

    assert "changed `log`, which the program reads" in refusal(reads_list)
    assert "changed `total`, which the program reads" in refusal(reads_tensor)
    assert "the call changes `log`" in refusal(writes_list)
    assert "the call changes `streamer.tokens`" in refusal(writes_attribute)
    assert "the call changes `net._" in refusal(writes_buffer)


def test_files_and_onnx_runtime_refuse_it_by_line(tmp_path):
    def f(x):
        return doubled(x) + 1

    for attempt in (
        lambda: dy2st.save(f, tmp_path / "model", [VECTOR]),
        lambda: dy2st.export_onnx(f, tmp_path / "model.onnx", [VECTOR]),
        lambda: dy2st.to_static(f, backend="onnxruntime")(tensor(X)),
    ):
        with pytest.raises(ConversionError, match=r"(?s)`in_python`.*return doubled\(x\) \+ 1"):
            attempt()
    assert not list(tmp_path.iterdir())


def test_explain_does_not_call_it_and_profile_calls_it_once():
    seen = []

    def f(x):
        in_python(seen.append)(x)
        return doubled(x)

    assert dy2st.explain(f, tensor(X)).op_counts["python"] == 2 and not seen
    assert "`in_python` is called in every run" in str(dy2st.profile(f, tensor(X)))


def test_refusals_that_it_would_mend_say_so():
    assert "in_python" in refusal(lambda x: np.unique(x.numpy()))
    assert "in_python" in refusal(lambda x: np.linalg.norm(x))
    assert "in_python" in refusal(lambda x: np.cbrt(x.sum().item()))
    assert "in_python" in refusal(lambda x: str(x.sum().item()).split("."))
    assert "in_python" in refusal(lambda x: set(x.tolist()))
