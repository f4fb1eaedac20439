import contextlib
import inspect
import sys
import threading

import numpy as np
import paddle
import pytest

import dy2st
from dy2st.bridge.recorder import Value, recording
from dy2st.ir import Block
from dy2st.operators.tensors import amp_state, eager_behaviour
from dy2st.testing.isolation import in_child_process

X = np.array([[1.0, -2.0], [3.0, 4.0]], "float32")


@pytest.mark.parametrize(
    "body",
    [
        "w * 2, 2 - w, x + w, w @ x, w > x, -w, w[0], w[:, ::-1], w.T, w.clone(), w.detach()",
        "w.sum(), w.astype('int32'), w.reshape([-1]), w.tolist(), w[0, 1].item(), len(w)",
        "paddle.concat([x, w]), paddle.stack((w, w)), paddle.where(x > 0, w, x), [r for r in w]",
        "x * w.numpy(), float(w.max()), w.place == x.place, w.to('float64'), x.is_same_shape(w)",
    ],
)
def test_a_captured_tensor_works_as_a_passed_one_does(same, body):
    same(body, x=X, captured={"w": paddle.to_tensor(X * 3)})


def test_no_member_of_an_eager_tensor_ends_the_process():
    skipped = ("__init", "__class__", "_is_shared")  # The last crash in eager mode too.

    def touch_everything():
        parameter = paddle.nn.Linear(2, 2).weight
        for tensor in (paddle.ones([2, 2]), parameter):
            names = [name for name in dir(tensor) if not name.startswith(skipped)]
            with recording(Block()), eager_behaviour():
                for name in names:
                    for args in ((), (tensor,), (0,)):
                        with contextlib.suppress(Exception):
                            getattr(tensor, name)(*args)
        assert parameter.sum().shape == []

    in_child_process(touch_everything)


@pytest.mark.parametrize("body", ["x.flip(i)", "x.amax(i.item())", "x.all(axis=i)"])
def test_a_run_time_axis_is_refused(define, body):
    with pytest.raises(dy2st.ConversionError):
        dy2st.to_static(define("x, i", body))(paddle.to_tensor(X), paddle.to_tensor(0))


def test_truth_of_a_tensor_is_eagers(same):
    same("x + 1 if x else x - 1", x=(2.0, 0.0, -2.0, [[1.0]], [1.0, 2.0]))


def test_patches_are_undone_after_a_failure():
    owners = (paddle.Tensor, Value, paddle.utils, paddle.static)
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(KeyError), recording(Block()), eager_behaviour():
        raise KeyError
    for owner, members in zip(owners, before, strict=True):
        assert vars(owner).keys() == members.keys()
        assert all(vars(owner)[name] is member for name, member in members.items())
    assert type(paddle._C_ops) is type(inspect)


def test_another_thread_stays_eager_during_a_trace():
    seen = []

    def work():
        y = paddle.to_tensor(X)
        y[0] = 5
        seen.append(paddle.concat([y.add_(y), y * 2]).sum().item())

    with recording(Block()), eager_behaviour():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert seen == [102.0]


def test_tracing_never_calls_paddles_transpiler(define):
    body = "y = x.clone(); y[0] = w[1].item(); y.add_(w); paddle.static.setitem(y, 0, 1), net(y)"
    subject = dy2st.to_static(define("x", body, w=paddle.ones([2]), net=paddle.nn.Linear(2, 2)))
    modules = set()
    sys.setprofile(lambda frame, event, _: modules.add(str(frame.f_globals.get("__name__"))))
    try:
        subject(paddle.to_tensor(X))
    finally:
        sys.setprofile(None)
    assert "dy2st.operators.tensors.indexing" in modules
    assert not [name for name in modules if name.startswith("paddle.jit")]


@pytest.mark.filterwarnings("ignore:amp_guard")
def test_auto_cast_does_what_it_does_in_eager_on_this_device(define):
    inside = define("x", "x @ x")

    def subject(x):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            return inside(x)

    x = paddle.to_tensor(X)
    assert dy2st.to_static(subject)(x).dtype == subject(x).dtype
    assert amp_state() is None


def test_the_result_of_an_op_has_a_name_of_its_own(same):
    same("y, z = x + x, x * x; y.name == y.name, y.name == z.name, y.name[:9]", x=[1.0])


def test_the_name_of_a_tensor_that_may_be_the_users_is_refused(define):
    with pytest.raises(dy2st.ConversionError, match=r"no `\.name`"):
        dy2st.to_static(define("x", "(x if x > 0 else -x).name"))(paddle.ones([1]))
