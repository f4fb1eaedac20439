"""What a static function tells of itself, under the names that `paddle.jit` has for it."""

import gc
import inspect
import pickle

import paddle
import pytest
from paddle import nn

import dy2st
from dy2st import InputSpec

SPEC = [InputSpec([None, 3], name="rows")]


class TwoHeads(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, x):
        return {"scores": super().forward(x), "tag": "v2", "count": (x > 0).sum()}

    @dy2st.to_static(property=True)
    def clock(self):
        return next(self.ticks)


def double(x, gain=2):
    return x * gain


def facts(values):
    return [(list(one.shape), one.dtype) for one in values]


def test_every_public_member_and_argument_of_paddles_exists():
    theirs, ours = paddle.jit.to_static(double, full_graph=True), dy2st.to_static(double)
    assert [name for name in dir(type(theirs)) if name[0] != "_" and name not in dir(ours)] == []
    for name in set(paddle.jit.__all__) - {"TranslatedLayer", "ignore_module"}:
        wanted = inspect.signature(getattr(paddle.jit, name)).parameters.values()
        named = {one.name for one in wanted if one.kind is not one.VAR_KEYWORD}
        assert named <= inspect.signature(getattr(dy2st, name)).parameters.keys()


def test_an_argument_takes_either_of_its_names():
    static = dy2st.to_static(lambda: paddle.in_dynamic_mode(), full_graph=None, backend="cinn")
    dy2st.enable_to_static(enable_to_static_bool=False)
    try:
        assert static() is True
    finally:
        dy2st.enable_to_static(flag=True)
    for marked in (
        dy2st.not_to_static(func=lambda x: x or -x),
        dy2st.marker.unified(lambda x: x or -x),
    ):
        with pytest.raises(dy2st.ConversionError, match="is not converted"):
            dy2st.to_static(lambda x, marked=marked: marked(x))(paddle.ones([]))


def test_inputs_and_outputs_describe_the_tensors_and_outlive_the_function(each_backend):
    net = dy2st.to_static(TwoHeads(), SPEC)
    inputs, outputs = net.forward.inputs, net.forward.outputs
    del net
    gc.collect()
    assert [one.name for one in inputs] == ["rows"] and inputs[0].shape == [-1, 3]
    assert facts(outputs) == [([-1, 2], paddle.float32), ([], paddle.int64)]


def test_outputs_follow_the_last_call():
    static = dy2st.to_static(double)
    with pytest.raises(ValueError, match="no program yet"):
        _ = static.outputs
    for x in (paddle.ones([2]), paddle.ones([1, 4], "int64")):
        y = static(x, 3)
        assert facts(static.inputs) == facts(static.outputs) == facts([y])


def test_a_program_for_a_spec_includes_the_hooks_if_asked():
    net = dy2st.to_static(TwoHeads())
    net.register_forward_post_hook(lambda layer, args, result: result["count"])
    bare = net.forward.concrete_program_specify_input_spec(SPEC)
    assert [one.shape for one in bare.inputs] == [(-1, 3)] and len(bare.outputs) == 2
    for spec in (SPEC, None):
        hooked = net.forward.concrete_program_specify_input_spec(spec, with_hook=True)
        assert facts(hooked.outputs) == [([], paddle.int64)]
    assert net.forward.get_traced_count() == 1


def test_a_concrete_program_unpacks_as_paddles_pair():
    program, run = dy2st.to_static(double).get_concrete_program(InputSpec([None]), is_train=False)
    assert program.function is double and run([paddle.ones([1])]).tolist() == [2]


def test_the_cache_lists_its_programs_and_can_be_cleared():
    static = dy2st.to_static(double)
    for dtype in ("float32", "int64"):
        static(paddle.ones([1], dtype))
    cache = static.program_cache
    key, (last, _) = cache.last()
    assert [one.inputs[0].dtype for one in cache.concrete_programs()] == [
        paddle.float32,
        paddle.int64,
    ]
    assert static.get_concrete_program_with_cache_key(key).main_program is last.main_program
    cache.clear()
    assert len(cache) == static.get_traced_count() == 0 and static(paddle.ones([1])) == 2


def test_a_method_knows_its_object_and_parameters():
    net = dy2st.to_static(TwoHeads(), SPEC)
    about = net.forward.function_spec
    assert (about.args_name, about.input_spec, about.flat_input_spec) == (["x"], SPEC, SPEC)
    assert net.forward.class_instance is net and dy2st.to_static(double).class_instance is None


def test_a_method_has_the_mode_of_its_layer_and_a_function_keeps_its_gradients():
    net, static = dy2st.to_static(TwoHeads()), dy2st.to_static(double)
    net.forward.train()
    with pytest.raises(RuntimeError, match=r"call `eval\(\)` on the Layer"):
        net.forward.eval()
    net.eval().forward.eval()
    with pytest.raises(RuntimeError, match=r"call `train\(\)` on the Layer"):
        net.forward.train()
    static.eval()
    assert not static(paddle.to_tensor([1.0], stop_gradient=False)).stop_gradient


def test_a_property_is_plain_python_and_has_no_program():
    net = pickle.loads(pickle.dumps(TwoHeads()))
    net.ticks = iter(range(9))
    assert [net.clock(), net.clock()] == [0, 1] and net.clock.is_property
    with pytest.raises(RuntimeError, match="is a property"):
        _ = net.clock.concrete_program
