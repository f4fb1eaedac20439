"""`assert_same` finds each kind of difference, and says where it is.

The subjects here differ on purpose, by asking which mode they run in.
"""

import os
import re
import signal

import paddle
import pytest
from paddle import nn
from paddle import to_tensor as tensor

import dy2st
from dy2st.testing import assert_same


def signs():
    return [(tensor([1.0, 2.0]),), (tensor([-1.0, -3.0]),)]


def either(eager, converted):
    return eager if paddle.in_dynamic_mode() else converted


def magnitude(x):
    if x.sum() > 0:
        return x
    return -x


def fails(subject, message, **options):
    with pytest.raises(AssertionError, match=re.escape(message)):
        assert_same(subject, signs(), **options)


@pytest.mark.parametrize("backend", [None, "native", "onnxruntime"])
def test_faithful_conversion_passes(backend):
    assert_same(magnitude, signs(), backend=backend, all_branches=True)


def test_an_unknown_backend_in_the_environment_is_no_mismatch(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "llvm")
    with pytest.raises(ValueError, match="DY2ST_BACKEND"):
        assert_same(magnitude, signs())


def test_failure_names_the_call_the_path_and_the_gap():
    def subject(x):
        return {"kept": x, "scores": [x, paddle.where(x < -2, x + either(0.0, 0.5), x)]}

    fails(
        subject,
        "On inputs[1], `result['scores'][1]` differs in 1 of 2 elements (rtol=1e-05, atol=1e-05), "
        "by up to 0.5 at [1]: -3.0 in eager, but -2.5 converted",
    )


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (lambda x: either([x], (x,)), "is a list of 1 in eager, but a tuple of 1 converted"),
        (lambda x: {either("a", "b"): x}, "`result` is a dict with keys ['a'] in eager"),
        (lambda x: x.astype(either("float32", "float64")), "but a float64[2] tensor"),
        (lambda x: either(x, x[None]), "but a float32[1, 2] tensor"),
        (lambda x: either(x.sum(), 3.0), "is a float32[] tensor in eager, but 3.0"),
        (lambda x: either(None, x), "is None in eager"),
        (lambda x: either("a", "b"), "is 'a' in eager, but 'b'"),
        (lambda x: either(10**6, 10**6 + 1), "differs by 1"),
        (lambda x: x * either(1.0, float("nan")), "but nan converted"),
    ],
)
def test_result_is_compared_in_structure_dtype_shape_and_value(subject, message):
    fails(subject, message)


def test_python_number_may_come_back_as_a_tensor():
    assert_same(lambda x: 1 if x.sum() > 0 else 2, signs())


def test_number_that_is_callable_is_still_a_number():
    assert_same(lambda x: x.size, signs())
    fails(lambda x: either(x.size, 3), "`result` differs by 1")


def test_layer_may_hold_a_tensor_with_no_memory():
    assert_same(nn.LSTM(2, 2), [(paddle.randn([1, 3, 2]),)])


def test_tolerances_can_be_widened():
    def subject(x):
        return x + either(0.0, 1e-3)

    fails(subject, "by up to 0.001")
    assert_same(subject, signs(), atol=1e-2)
    assert_same(subject, signs(), rtol=1e-2)


def test_changed_argument_is_compared():
    def subject(x):
        x[0] = either(5.0, 6.0)

    fails(subject, "`args[0]` differs")


def test_state_of_a_layer_is_compared():
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", paddle.zeros([2]))

        def forward(self, x):
            self.total += x * either(1, 2)

    fails(Counter(), "`self.total` differs")


def test_state_in_a_closure_is_compared():
    total = paddle.zeros([2])

    def subject(x):
        nonlocal total
        total = total + x * either(1, 2)

    fails(subject, "`total` differs")


def test_gradients_are_compared_on_request():
    def subject(x):
        return either(x, x.detach()) * x

    assert_same(subject, signs())
    fails(subject, "`args[0].grad` differs", grad=True)


def test_gradients_of_parameters_are_compared():
    class Frozen(nn.Linear):
        def forward(self, x):
            return x @ self.weight + either(self.bias, self.bias.detach())

    fails(Frozen(2, 2), "`self.bias.grad` differs", grad=True)


def raising(kind, text):
    def subject(x):
        if x.sum() < 0:
            raise either(ValueError, kind)(either("negative", text))
        return x

    return subject


def test_exceptions_are_compared_by_type_and_text():
    assert_same(raising(ValueError, "negative"), signs())
    fails(raising(KeyError, "negative"), "but converted raised KeyError('negative')")
    fails(raising(ValueError, "other"), "but converted raised ValueError('other')")


def test_subject_that_only_ever_fails_gets_a_warning():
    with pytest.warns(UserWarning, match="Every eager call failed: AttributeError"):
        assert_same(lambda x: x.no_such_method(), signs())


def test_refusal_comes_out_as_it_is():
    with pytest.raises(dy2st.ConversionError):
        assert_same(lambda x: "up" if x.sum() > 0 else x, signs())


def test_converted_callee_runs_eagerly_on_the_eager_side():
    callee = dy2st.to_static(lambda x: x + either(0, 1))
    fails(lambda x: callee(x), "`result` differs")


def test_options_of_a_converted_subject_are_kept():
    assert_same(dy2st.to_static(magnitude, [dy2st.InputSpec([None])]), signs())
    with pytest.warns(UserWarning, match=r"input_spec says float32\[3\]"):
        assert_same(dy2st.to_static(magnitude, [dy2st.InputSpec([3])]), signs())


def test_untaken_branch_is_reported_on_request():
    assert_same(magnitude, signs()[:1])
    with pytest.raises(AssertionError, match=r"test_sameness.py:\d+  else  if x.sum\(\) > 0:"):
        assert_same(magnitude, signs()[:1], all_branches=True)


def test_child_process_passes_on_its_verdict():
    assert_same(magnitude, signs(), isolate=True)
    fails(lambda x: x + either(0, 1), "`result` differs", isolate=True)


def test_crash_of_the_child_process_is_a_failure():
    parent = os.getpid()

    def subject(x):
        assert os.getpid() != parent
        signal.raise_signal(signal.SIGKILL)

    fails(subject, "the process ended with signal SIGKILL", isolate=True)


@pytest.mark.parametrize(
    ("subject", "inputs", "kind", "message"),
    [
        (magnitude, [], ValueError, "`inputs` is empty"),
        (magnitude, [tensor([1.0])], TypeError, r"inputs\[0\] is a Tensor"),
        ("magnitude", [()], TypeError, "must be callable"),
    ],
)
def test_misuse_is_named(subject, inputs, kind, message):
    with pytest.raises(kind, match=message):
        assert_same(subject, inputs)
