from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle.base import core

from dy2st.bridge import signatures
from dy2st.bridge.eager_kernels import kernel_for
from dy2st.bridge.recorder import recording
from dy2st.graph.tuning import Tuning
from dy2st.ir import Block
from tests.bridge.kernel_check import check_op, live_ops
from tests.rows.cases import materialize, trace
from tests.rows.gradients import gradient
from tests.rows.samples import ints

MATRIX, IMAGE = (3, 4), (2, 3, 4, 4)


def gradients(function):
    return gradient("", function).function


def batch_norm(x, *statistics_and_weights):
    return F.batch_norm(x, *statistics_and_weights, training=True)


# An op, a function that makes it, and a shape or an array for each argument.
SAMPLES = [
    # Attributes that PIR makes operands of, before, between and after those that it keeps.
    ("sum", lambda x: x.sum(1, "float64", True), MATRIX),
    ("topk", lambda x: paddle.topk(x, 2, 0, largest=False), MATRIX),
    ("slice", lambda x, i: paddle.slice(x, [0, 1], [i, 1], [3, 3]), MATRIX, ints(1)),
    ("roll", lambda x: paddle.roll(x, [1, 2], [1, 0]), MATRIX),
    ("pool2d", lambda x: F.avg_pool2d(x, [2, 3], 1, [0, 1], exclusive=False), IMAGE),
    ("scale", lambda x: paddle.scale(x, 2, 3, bias_after_scale=False), MATRIX),
    ("clip", lambda x: x.clip(-0.5, 1), MATRIX),
    ("full_like", lambda x: paddle.full_like(x, 7, "int32"), MATRIX),
    ("arange", lambda n: paddle.arange(1, n, 2), ints(9)),
    ("gelu", lambda x: F.gelu(x, True), MATRIX),
    # Lists of tensors, and absent ones.
    ("concat", lambda *xs: paddle.concat(xs, 1), MATRIX, MATRIX),
    ("split", lambda x: paddle.split(x, [1, 3], 1), MATRIX),
    ("unbind", lambda x: paddle.unbind(x), (1, 2)),
    ("bilinear_interp", lambda x: F.interpolate(x, [3, 5], mode="bilinear"), IMAGE),
    ("layer_norm", lambda x: F.layer_norm(x, 4), MATRIX),
    # Random numbers.
    ("uniform", lambda x: paddle.uniform([2, 3], min=2, max=5), MATRIX),
    ("multinomial", lambda x: paddle.multinomial(x.abs(), 3), MATRIX),
    ("dropout", lambda x: F.dropout(x, 0.3), MATRIX),
    # Kernels that overwrite operands.
    ("scale_", lambda x: paddle._C_ops.scale_(x.exp(), 2, 3, True), MATRIX),
    ("batch_norm_", batch_norm, IMAGE, (3,), (3,), (3,), (3,)),
    # Gradients.
    ("mean_grad", gradients(lambda x: x.mean(1, keepdim=True)), MATRIX),
    ("conv2d_grad", gradients(lambda x, w: F.conv2d(x, w, None, 2, 1)), IMAGE, (5, 3, 3, 3)),
    ("pool2d_grad", gradients(lambda x: F.max_pool2d(x, [2, 3], 1)), IMAGE),
    ("strided_slice_grad", gradients(lambda x: x[1:, ::2]), MATRIX),
]
# Eager's function takes other arguments, keeps an output to itself, or would end the process.
REFUSED = [
    ("argmax", lambda x: x.argmax(1), MATRIX),
    ("unique", paddle.unique, MATRIX),
    ("dropout", gradients(lambda x: F.dropout(x, 0.3)), MATRIX),
    ("stack_grad", gradients(lambda *xs: paddle.stack(xs)), MATRIX, MATRIX),
    ("layer_norm_grad", gradients(lambda x: F.layer_norm(x, 4)), MATRIX),
]


def ops_with_kernels(function, *sample):
    """Check each op that `function` makes, and tell by its name whether it has an eager kernel."""
    arrays = [
        materialize(entry, "float32", np.random.default_rng(i)) for i, entry in enumerate(sample)
    ]
    graph = trace(function, arrays, tuning=Tuning(gradient_kernels=True))
    values = dict(zip(graph.body.args, map(paddle.to_tensor, arrays), strict=True))
    ops, read = live_ops(graph)
    return {op.name.removeprefix("pd_op."): check_op(op, read, values) for op in ops}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample[0])
def test_gives_what_the_default_backend_gives_and_overwrites_nothing(sample):
    assert ops_with_kernels(*sample[1:])[sample[0]]


@pytest.mark.parametrize("sample", REFUSED, ids=lambda sample: sample[0])
def test_there_is_no_kernel_where_eager_has_no_faithful_one(sample):
    assert not ops_with_kernels(*sample[1:])[sample[0]]


def test_there_is_no_kernel_without_the_headers(monkeypatch):
    [op] = trace(paddle.exp, [np.ones(2, "float32")]).body.ops
    monkeypatch.setattr(signatures, "_PIR_HEADERS", ("missing.h",))
    signatures.pir_signature.cache_clear()
    try:
        assert kernel_for(op) is None
    finally:
        signatures.pir_signature.cache_clear()


@pytest.fixture
def matmul():
    [op] = trace(paddle.matmul, [np.eye(2, dtype="float32")] * 2).body.ops
    return kernel_for(op)


def test_ignores_and_keeps_the_modes_of_its_caller(matmul, monkeypatch):
    x = paddle.to_tensor([[1.001, 2.0], [3.0, 4.0]], stop_gradient=False)
    want = (x @ x).tolist()
    amp = core._get_amp_attrs()  # `auto_cast` leaves these alone on a CPU.
    with monkeypatch.context() as patch:
        patch.setattr(amp, "_amp_level", core.AmpLevel.O2)
        patch.setattr(amp, "_amp_dtype", "bfloat16")
        [y] = matmul([x, x])
        with pytest.raises(ValueError):
            matmul([x, paddle.ones([3, 3])])
        assert amp._amp_level == core.AmpLevel.O2
    assert (y.dtype, y.tolist(), y.stop_gradient) == (paddle.float32, want, True)
    assert paddle.is_grad_enabled() and not x.stop_gradient


def test_runs_while_a_graph_is_being_recorded(matmul):
    x, block = paddle.ones([2, 2]), Block()
    with recording(block):
        [y] = matmul([x, x])
        assert not paddle.in_dynamic_mode()
    assert y.tolist() == [[2, 2], [2, 2]] and not block.ops


def test_runs_in_threads_that_have_never_used_paddle(matmul):
    inputs = [paddle.full([2, 2], i, "float32").requires_grad_() for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: matmul([x, x])[0], inputs))
    assert [y[0, 0].item() for y in results] == [2 * i * i for i in range(200)]
    assert all(y.stop_gradient for y in results)
