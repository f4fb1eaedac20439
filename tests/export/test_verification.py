"""What `export_onnx` makes sure of when it is given no example tensors."""

import sys
import warnings

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import dy2st
from dy2st import ConversionError, Dim, InputSpec
from dy2st.export import verification

ROWS, COUNT = [InputSpec([None, 3])], [InputSpec([], "int64")]


@pytest.fixture
def export(tmp_path):
    def run(subject, spec, **options):
        """The texts of the warnings."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            dy2st.export_onnx(subject, tmp_path / "m.onnx", spec, **options)
        assert all(one.filename == __file__ for one in caught if one.category is UserWarning)
        return [str(one.message) for one in caught if one.category is UserWarning]

    return run


def off_by_one_if(test):
    return lambda x: x + 1 if paddle.in_dynamic_mode() and test(x) else x


@pytest.mark.parametrize(
    ("test", "shape"),
    [(lambda x: len(x) == 1, 1), (lambda x: len(x) > 1, 3), (lambda x: x.min() < 0, 3)],
)
def test_both_sizes_and_both_signs_are_compared(export, tmp_path, test, shape):
    with pytest.raises(ConversionError, match=rf"made-up inputs of shape \[{shape}, 3\].*output_0"):
        export(off_by_one_if(test), ROWS)
    assert not list(tmp_path.iterdir())


def test_sizes_keep_their_bounds_names_and_layout(export):
    seen = []

    def add(x, y):
        if paddle.in_dynamic_mode():
            seen.append((x.shape, y.shape))
        return F.max_pool2d(x, 1).sum() + y.sum()

    spec, side = [InputSpec([1, 2, None, 3]), InputSpec([None])], Dim("side", min=40, max=50)
    assert not export(add, spec, dynamic_shapes=[{2: side}, {0: side}], input_layout="NHWC")
    assert seen == [([1, 2, n, 3], [n]) for n in (40, 50)]


def test_a_size_that_the_model_rejects_is_passed_over(export):
    def square(x):
        assert x.shape[0] == x.shape[1]
        return off_by_one_if(lambda x: len(x) == 2)(x)

    with pytest.raises(ConversionError, match=r"shape \[2, 2\]"):
        export(square, [InputSpec([None, None])])


def test_a_raise_that_eager_does_not_make_is_a_difference(export):
    def fussy(x):
        if x.sum() > 0 and not paddle.in_dynamic_mode():
            raise KeyError("only in a graph")
        return x

    with pytest.raises(ConversionError, match=r"fails where eager does not.*only in a graph"):
        export(fussy, ROWS)


def picky(x):
    assert x.sum() > 1e9, "too small"
    return x


def never_ends(n):
    while n != 0:
        n = n + 2
    return n


def never_ends_in_eager(n):
    while n < 5:
        try:
            n = n + int(not paddle.in_dynamic_mode())
        except Exception:
            continue
    return n


@pytest.mark.parametrize(
    ("subject", "spec", "reason"),
    [
        (picky, ROWS, "AssertionError: too small"),
        (lambda x: x.reshape([7, 11]), [InputSpec([None])], "cannot be reshaped"),
        (lambda x: F.conv2d(x, paddle.ones([1, 1, 99, 99])), [InputSpec([1, 1, None, None])], ""),
        (lambda x: F.relu((x - 5).log()), ROWS, "a result is NaN"),
        (never_ends, COUNT, "did not end"),
        (never_ends_in_eager, COUNT, "did not end"),
    ],
)
def test_a_model_that_no_made_up_input_suits_is_written(export, monkeypatch, subject, spec, reason):
    monkeypatch.setattr(verification, "_FILE_SECONDS", 0.3)
    monkeypatch.setattr(verification, "_EAGER_SECONDS", 0.1)
    tracer = sys.gettrace()
    [warning] = export(subject, spec)
    assert "was not compared with eager" in warning and reason in warning
    assert sys.gettrace() is tracer and paddle.is_grad_enabled()


def chaos(x):
    for _ in range(40):
        x = paddle.sin(x * 9)
    return x


def tied(x):
    return (x * 0 + (1e-6 * paddle.arange(3.0) if paddle.in_dynamic_mode() else 0)).argmax(1)


@pytest.mark.parametrize("subject", [chaos, tied])
def test_a_difference_that_rounding_may_explain_is_only_a_warning(export, subject):
    assert "Rounding or a tie may explain" in export(subject, ROWS)[0]


def test_a_tie_excuses_only_the_results_that_follow_from_it(export):
    with pytest.raises(ConversionError, match="output_1"):
        export(lambda x: (tied(x), off_by_one_if(lambda x: True)(x)), ROWS)


def test_made_up_runs_leave_no_trace(export, capsys):
    class Noisy(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", paddle.zeros([]))
            self.calls = 0

        def forward(self, x):
            print(x)
            self.calls += 1
            self.total.add_(x.sum())
            return x * self.total

    export(layer := Noisy().eval(), ROWS)
    assert (layer.calls, layer.total.item(), capsys.readouterr().out) == (0, 0, "")


def test_a_number_may_stand_for_a_tensor_on_the_path_taken(export):
    assert not export(lambda x: sum(row.sum() for row in x[x[:, 0] > 5]), ROWS)


def last_double(x):
    found = []
    while x.sum() < 100:
        x = x.abs() * 2 + 1
        found = x if isinstance(found, list) else found + x
    return found


@pytest.mark.parametrize("examples", [False, True])
@pytest.mark.parametrize(
    ("subject", "rule"),
    [
        (lambda x: x.squeeze(), r"shape \[1, 3\].*`squeeze` gives another rank"),
        (lambda x: x.squeeze(0), r"shape \[3, 3\].*`squeeze` gives another rank"),
        (lambda x: x * x.sum().item() ** 0.5, "fractional power"),
        (lambda x: x * 2 ** int(x.sum()), "negative power"),
        (lambda x: x if x.sum() > 0 else None, "gives None"),
        (last_double, "this loop did not run"),
    ],
)
def test_what_a_file_would_refuse_is_refused_by_the_export(export, subject, rule, examples):
    spec = [paddle.ones([2, 3])] if examples else ROWS
    with pytest.raises(ConversionError, match=rule) as caught:
        export(subject, spec, dynamic_shapes=[{0: "rows"}])
    assert "test_verification.py" in str(caught.value) or "None" in rule


def test_a_refusal_suggests_bounds_only_if_other_sizes_get_past_it(export):
    with pytest.raises(ConversionError, match=r"use `reshape`.*min=2.*verify=False"):
        export(lambda x: x.squeeze(), ROWS)
    with pytest.raises(ConversionError, match=r"raise an exception\. No file was written"):
        export(lambda x: x if x.sum() > 0 else None, ROWS)


def reads_a_line(image):
    return F.max_pool2d(image, [32, 1]).squeeze(2).transpose([2, 0, 1]) @ paddle.ones([3, 3])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: reads_a_line, [None, 3, None, None]),
        (lambda: nn.RNN(nn.GRUCell(4, 3)).eval(), [None, None, 4]),
    ],
)
def test_an_input_that_fails_in_eager_too_is_no_refusal(export, make, shape):
    assert not export(make(), [InputSpec(shape)])


def test_a_refusal_that_no_input_is_found_to_reach_is_named_in_a_warning(export):
    for subject, options in [
        (lambda x: x.squeeze(), {"dynamic_shapes": [{0: Dim("rows", min=2)}]}),
        (lambda x: x.squeeze(), {"verify": False}),
        (lambda x: x * x.square().sum().item() ** 0.5, {}),
    ]:
        [warning] = export(subject, ROWS, **options)
        assert warning.startswith("test_verification.py:") and "a run of the file fails" in warning
