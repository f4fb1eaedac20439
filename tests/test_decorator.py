import copy
import functools
import inspect
import pickle
import sys
import threading
import types

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.bridge import versions
from dy2st.testing import assert_same
from tests.samples import refusal, signs, tensor


def flip(x):
    return x if x.sum() > 0 else -x


@dy2st.to_static
def decorated_flip(x):
    return x if x.sum() > 0 else -x


class Gate(nn.Layer):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 3)

    def forward(self, x):
        return self.mix(flip(x))


class DecoratedGate(Gate):
    @dy2st.to_static
    def forward(self, x):
        return super().forward(x)


def test_a_static_function_looks_like_its_function():
    static = dy2st.to_static(flip)
    assert (static.__name__, static.dygraph_function) == ("flip", flip)
    assert inspect.signature(static) == inspect.signature(flip)
    assert "d2s.if_exp" in static.code and static.get_traced_count() == 0
    static(*signs()[0])
    assert isinstance(static.main_program, paddle.static.Program)


def test_decorating_twice_is_harmless():
    static, layer = dy2st.to_static(flip), dy2st.to_static(dy2st.to_static(Gate()))
    assert dy2st.to_static(static) is static
    assert dy2st.to_static(static, full_graph=False).dygraph_function is flip
    assert_same(layer, signs())


@pytest.mark.parametrize(
    ("args", "kwargs", "error"),
    [
        ((flip,), {"fullgraph": True}, TypeError),
        ((flip,), {"backend": "tvm"}, ValueError),
        ((Gate,), {}, TypeError),
        ((3,), {}, TypeError),
    ],
)
def test_a_bad_option_or_subject_is_an_error(args, kwargs, error):
    with pytest.raises(error):
        dy2st.to_static(*args, **kwargs)


def test_every_kind_of_callable_converts():
    class Tools:
        gain = 2

        @dy2st.to_static
        @staticmethod
        def above(x):
            return flip(x)

        @classmethod
        @dy2st.to_static
        def below(cls, x):
            return flip(x) * cls.gain / 2

        def __call__(self, x):
            return flip(x)

    subjects = (Tools().above, Tools.below, Tools(), functools.partial(flip), decorated_flip)
    for subject in subjects:
        for (x,) in signs():
            assert paddle.equal_all(dy2st.to_static(subject)(x), flip(x))


def test_each_object_has_its_own_programs():
    first, second = DecoratedGate(), DecoratedGate()
    assert not paddle.allclose(first(*signs()[0]), second(*signs()[0]))
    assert first.forward.get_traced_count() == second.forward.get_traced_count() == 1


def test_static_functions_are_inlined_whoever_made_them():
    theirs = paddle.jit.to_static(Gate(), full_graph=True)
    static = dy2st.to_static(lambda x: decorated_flip(theirs(x)))
    (x,) = signs()[1]
    assert paddle.allclose(static(x), flip(theirs.mix(flip(x))))
    assert theirs.forward.get_traced_count() == 0


@pytest.mark.parametrize("make", [lambda: dy2st.to_static(Gate()), DecoratedGate])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_of_a_layer_is_static_and_has_its_own_weights(make, clone):
    layer, (x,) = make(), signs()[0]
    before = layer(x)
    duplicate = clone(layer)
    layer.mix.weight.set_value(paddle.zeros([3, 3]))
    assert paddle.allclose(duplicate(x), before) and duplicate.forward.get_traced_count() == 1
    assert list(duplicate.state_dict()) == ["mix.weight", "mix.bias"]


# Version 0.1.0 wrote this for `to_static(F.relu, dynamic_shapes=[{0: Dim("n", max=9)}])`.
OLD_PICKLE = (
    b"cdy2st.static_function\n_unpickle\np0\n(cpaddle.nn.functional.activation\nrelu\np1\n(dp2\n"
    b"Vinput_spec\np3\nNsVdynamic_shapes\np4\n(lp5\n(dp6\nI0\nccopy_reg\n_reconstructor\np7\n"
    b"(cdy2st.tracing.specs\nDim\np8\nc__builtin__\nobject\np9\nNtp10\nRp11\n(dp12\nVname\np13\n"
    b"Vn\np14\nsVmin\np15\nNsVmax\np16\nI9\nsbsasVbackend\np17\nNsVfreeze_params\np18\nI00\n"
    b"sVfull_graph\np19\nI01\ns(ttp20\nRp21\n."
)


def test_a_pickle_of_an_earlier_release_loads_with_its_options():
    static = pickle.loads(OLD_PICKLE)
    assert static(paddle.to_tensor([-1.0, 2.0])).tolist() == [0.0, 2.0]
    with pytest.raises(ValueError, match="above its max of 9"):
        static(paddle.ones([10]))


def test_functions_pickle():
    assert pickle.loads(pickle.dumps(decorated_flip)) is decorated_flip
    assert pickle.loads(pickle.dumps(dy2st.to_static(flip))).dygraph_function is flip


def test_rollback_restores_a_layer_and_its_sublayers():
    layer = dy2st.to_static(nn.Sequential(DecoratedGate(), dy2st.to_static(Gate())))
    assert layer.forward.rollback() == layer.forward
    assert {type(one.forward) for one in layer.sublayers(include_self=True)} == {types.MethodType}


@pytest.mark.parametrize("switch", [dy2st.enable_to_static, paddle.jit.enable_to_static])
def test_conversion_can_be_switched_off(switch):
    static = dy2st.to_static(lambda: paddle.in_dynamic_mode())
    switch(False)
    try:
        assert static() is True
    finally:
        switch(True)
    assert static() is False


@pytest.mark.parametrize("mark", [dy2st.not_to_static, paddle.jit.not_to_static])
def test_a_marked_function_is_traced_as_it_is(mark):
    scale = 2
    plain, testing = mark(lambda x: x * scale), mark(lambda x: x if x.sum() > 0 else -x)
    static = dy2st.to_static(lambda x: plain(x))
    assert static(tensor(1)) == 2
    scale = 3
    assert static(tensor(1)) == 3
    assert "x if x.sum() > 0" in refusal(lambda x: testing(x))


def test_unconverted_code_takes_a_graph_value_for_a_tensor():
    double = dy2st.not_to_static(lambda x: x * 2 if isinstance(x, paddle.Tensor) else x)
    native = isinstance
    assert_same(lambda x: double(x), signs())
    assert isinstance is native


def test_an_ignored_module_is_not_converted(monkeypatch):
    monkeypatch.setattr("dy2st.operators.state.conversions.ignored", set())
    dy2st.ignore_module([sys.modules[__name__]])
    assert "return x if x.sum() > 0" in refusal(Gate())


def test_without_source_only_a_tensor_test_is_refused():
    scope = {}
    exec("def double(x): return x * 2\ndef flip(x): return x if x.sum() > 0 else -x", scope)
    assert_same(scope["double"], signs())
    assert "source is missing" in refusal(scope["flip"])


def test_without_full_graph_a_refusal_warns_once_and_runs_eagerly():
    def f(x):
        return "positive" if x.sum() > 0 else x

    static = dy2st.to_static(f, full_graph=False)
    with pytest.warns(UserWarning, match="runs eagerly, because") as caught:
        results = [static(x) for (x,) in signs()]
    assert len(caught) == 1 and results[0] == "positive" and paddle.is_tensor(results[1])


def test_threads_share_one_function():
    class Counted(Gate):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return flip(x)

    counted, plain, failures = dy2st.to_static(Counted()), dy2st.to_static(flip), []

    def work(size):
        try:
            for n in range(25):
                x = paddle.full([size], (-1.0) ** n)
                for static in (plain, counted):
                    np.testing.assert_array_equal(static(x), x.abs())
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(size,)) for size in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures and counted.calls == 100


def test_an_untested_paddle_gets_one_warning(monkeypatch):
    monkeypatch.setattr(paddle, "__version__", "4.0.0")
    versions.warn_if_untested.cache_clear()
    with pytest.warns(UserWarning, match="not 4.0.0") as caught:
        for _ in range(2):
            dy2st.to_static(flip)(*signs()[0])
    assert len(caught) == 1


def test_bfloat16_is_cast_but_not_computed_in_on_a_cpu():
    x = paddle.ones([2]).astype("bfloat16")
    assert dy2st.to_static(lambda x: x.astype("float32") * 2)(x).tolist() == [2.0, 2.0]
    assert "bfloat16 on a CPU" in refusal(lambda x: x * x, x)


def test_real_models_match_eager():
    assert_same(paddle.vision.models.resnet18(num_classes=4), [(paddle.randn([2, 3, 32, 32]),)])
    transformer = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0)
    assert_same(transformer, [(paddle.randn([2, 5, 8]), paddle.randn([2, 4, 8]))], grad=True)
