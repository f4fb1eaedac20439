"""What `explain` says of the native backend's kernels."""

import re

import paddle
import pytest
from llvmlite import binding
from paddle import nn

import dy2st

X = paddle.ones([4, 8])


class Stack(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = nn.LayerList([nn.Linear(8, 8) for _ in range(3)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
            x = x.tanh()
        return x


def native(subject, **options):
    return dy2st.to_static(subject, backend="native", **options)


def kernels(report):
    """The cells of each row, without the loop nests."""
    section = report.text(full=True).partition("\nKernels\n")[2].split("\n\n")[0]
    return [re.split(r"  +", row.strip()) for row in section.splitlines() if "for (" not in row]


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(("batch", "shown"), [(4, "4"), (None, "?")])
def test_repeated_layers_share_a_row_that_names_their_ops_and_lines(freeze, batch, shown):
    stack = native(Stack(), freeze_params=freeze, input_spec=[dy2st.InputSpec([batch, 8])])
    with paddle.no_grad():
        report = dy2st.explain(stack, X)
    line = Stack.forward.__code__.co_firstlineno + 2
    where = f"test_kernels.py:{line},{line + 1}"
    assert kernels(report) == [["3 places", where, f"float32[{shown}, 8]", "matmul, add, tanh"]]
    assert report.text(full=True).count("Tanh(") == 1 and "Tanh(" not in str(report)
    assert "<code>matmul, add, tanh</code>" in report.html()


def test_kernels_that_differ_only_in_their_symbols_share_a_row():
    def thinned(x):
        for _ in range(3):
            x = x[x > 0]
            x = x.tanh()
        return x

    with paddle.no_grad():
        report = dy2st.explain(native(thinned), paddle.ones([5]))
    rows = [row for row in kernels(report) if "tanh" in row[-1]]
    assert [(row[0], row[2]) for row in rows] == [("3 places", "float32[?]")]
    assert report.text(full=True).count("Tanh(") == 1


def test_kernels_of_other_sizes_have_rows_of_their_own():
    def products(a, b):
        return a @ a.T, b @ b.T

    rows = kernels(dy2st.explain(native(products), X, paddle.ones([4, 16])))
    assert [row[0] for row in rows if row[2] == "float32[4, 4]"] == ["1 place", "1 place"]


def test_the_backward_pass_has_kernels_and_a_module_of_its_own():
    report = dy2st.explain(native(Stack()), X)
    assert {row[-1] == "<- backward" for row in kernels(report)} == {False, True}
    assert report.llvm_ir().count("; ModuleID") == 2


def test_the_llvm_ir_is_valid_and_reads_no_clock():
    text = dy2st.explain(native(lambda x: x * 3), X).llvm_ir()
    binding.parse_assembly(text).verify()
    assert "fmul" in text and "clock_gettime" not in text


def test_other_backends_and_refused_calls_have_no_kernels():
    report = dy2st.explain(dy2st.to_static(lambda x: x * 3, backend="paddle"), X)
    assert kernels(report) == []
    with pytest.raises(ValueError, match='does not run on backend="native"'):
        report.llvm_ir()
    with pytest.raises(ValueError, match="is refused"):
        dy2st.explain(native(lambda x: x.astype("int64") if x.sum() > 0 else x), X).llvm_ir()
