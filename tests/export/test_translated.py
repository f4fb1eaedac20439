"""A Paddle file is a model like any other, whoever wrote it."""

import copy
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import dy2st
from dy2st import ConversionError, InputSpec
from dy2st.tools.cli import main
from tests.compatibility.models import SAVED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPEC = [InputSpec([None, 3], name="x")]
ROWS = [[[1.0, 2.0, 3.0]] * 2, [[-4.0, 1.0, 0.5], [2.0, -1.0, 3.0], [-9.0, 0.0, 1.0]]]


def close(got, want):
    for one, other in zip(*map(paddle.utils.flatten, (got, want)), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(one.numpy(), other.numpy(), rtol=1e-4, atol=1e-5)


def leaf(rows):
    return paddle.to_tensor(rows, stop_gradient=False)


@pytest.fixture
def stem(tmp_path):
    return str(tmp_path / "net")


def copy_stock_file(f, stem):
    """Put there what `paddle.jit.save` wrote for `f`. Delete a file to have it written again.

    Paddle's converter fails or crashes at random in a process that has converted several loops.
    """
    kept = Path(__file__).with_name("stock") / f.__name__
    if not kept.with_suffix(".json").exists():
        paddle.jit.save(f, str(kept), SPEC)
    shutil.copy(kept.with_suffix(".json"), f"{stem}.json")


def branch_and_loop(x):
    while x.abs().sum() > 1:
        x = x / 2 if x.sum() > 0 else x / 3
    return x, x.argmax(1)


def growing_tensor(x):
    seen = paddle.ones([1, 3])
    for i in range(x.shape[0]):
        seen = paddle.concat([seen, x[i : i + 1] * seen.sum(0)])
    return seen.tanh()


def tensor_array(x):
    rows = [x[0]]
    for i in range(x.shape[0]):
        rows.append(x[i] * 2)
        if x[i].sum() > 0:
            rows.append(x[i])
    return paddle.stack(rows), rows[-1], paddle.concat(rows[1:])


def sum_from_zero(x):
    total = 0.0
    for i in range(x.shape[0]):
        total = total + x[i]
    return total


def writes_in_place(x):
    y = x * 2
    first = y[0] + 0
    y[0] = 1
    for i in range(x.shape[0]):
        y[i] = y[i] + x[0]
    if x.sum() > 0:
        y[1] = 5
    return y, first


def stops_gradients(x):
    with paddle.no_grad():
        scale = x.abs().max()
    return x * scale + x * x.detach()


def reshapes_by_its_batch(x):
    return x.tile([1, 2]).reshape([x.shape[0], 2, -1]).transpose([0, 2, 1])


def makes_constants(x):
    return x * paddle.to_tensor([1.0, 2.0, 3.0]) + paddle.assign([0.5, 0.25, 0.0])


PROGRAMS = [
    makes_constants,
    branch_and_loop,
    growing_tensor,
    tensor_array,
    writes_in_place,
    stops_gradients,
    reshapes_by_its_batch,
]


@pytest.fixture(scope="module", params=[paddle.jit.save, dy2st.save], ids=["paddle", "dy2st"])
def saver(request):
    return request.param


@pytest.fixture(scope="module", params=PROGRAMS, ids=lambda one: one.__name__)
def saved(request, saver, tmp_path_factory):
    stem = str(tmp_path_factory.mktemp("programs") / "net")
    if saver is dy2st.save:
        dy2st.save(request.param, stem, SPEC)
    else:
        copy_stock_file(request.param, stem)
    return request.param, stem


def saved_again(model, stem):
    dy2st.save(model, f"{stem}_again")
    return paddle.jit.load(f"{stem}_again")


def exported(model, stem):
    dy2st.export_onnx(model, f"{stem}.onnx")
    return dy2st.load(f"{stem}.onnx")


WAYS = {
    "plain": lambda stem: dy2st.load(stem),
    "stock": lambda stem: dy2st.to_static(paddle.jit.load(stem)),
    "native": lambda stem: dy2st.to_static(dy2st.load(stem), backend="native"),
    "saved again": lambda stem: saved_again(dy2st.load(stem), stem),
    "onnx": lambda stem: exported(dy2st.load(stem), stem),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_loaded_program_computes_what_its_function_does(saved, way):
    function, stem = saved
    model = WAYS[way](stem)
    for x in map(paddle.to_tensor, ROWS):
        close(model(x), function(x))


def test_a_loaded_program_has_the_gradients_of_its_function(saved):
    function, stem = saved
    model = dy2st.load(stem)
    for rows in ROWS:
        found = []
        for call in (model, function):
            results = paddle.utils.flatten(call(x := leaf(rows)))
            found += paddle.grad([y.square().sum() for y in results if y.is_floating_point()], x)
        close(*found)


class Tagger(nn.Layer):
    def __init__(self, kind="LSTM"):
        super().__init__()
        self.cell, self.norm = getattr(nn, kind)(3, 4), nn.BatchNorm1D(4)
        self.drop, self.head = nn.Dropout(0.5), nn.Linear(4, 2)
        self.head.bias.stop_gradient = True

    def forward(self, x):
        return self.head(self.drop(self.norm(self.cell(x.unsqueeze(0))[0][0])))


def descend(model):
    descent = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    for rows in ROWS * 2:
        (model(paddle.to_tensor(rows)) - 1).square().mean().backward()
        descent.step()
        descent.clear_grad()
    return model(paddle.to_tensor(ROWS[1]))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN"])
def test_a_loaded_model_is_fine_tuned_and_saved_again(saver, stem, kind):
    net = Tagger(kind)
    net.eval()
    saver(net, stem, SPEC)
    model, x = dy2st.load(stem), paddle.to_tensor(ROWS[1])
    assert isinstance(model, dy2st.TranslatedLayer) and not model.training
    close(model(x), net(x))
    assert model(x).stop_gradient
    dy2st.save(paddle.jit.load(stem), f"{stem}_stock")
    close(dy2st.load(f"{stem}_stock")(x), net(x))
    net = copy.deepcopy(net)
    net.forward = Tagger.forward.__get__(net)
    net.cell.train()  # Its kernel has no gradient otherwise.
    model.train()
    close(descend(model), tuned := descend(net))
    model.eval()
    close(model(x), tuned)
    close(saved_again(model, stem)(x), tuned)


class WithHead(nn.Layer):
    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, nn.Linear(2, 1)

    def forward(self, x):
        features = self.body(x / 2) if x.sum() > 0 else self.body(x)
        return self.head(features).reshape([features.shape[0]])


@pytest.mark.parametrize("load", [dy2st.load, paddle.jit.load])
@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("backend", ["paddle", "native"])
def test_a_loaded_model_trains_inside_a_converted_one_as_in_eager(stem, load, mode, backend):
    paddle.jit.save(nn.Sequential(nn.Linear(3, 2), nn.Tanh()), stem, SPEC)
    results = []
    for convert in (lambda net: net, lambda net: dy2st.to_static(net, backend=backend)):
        paddle.seed(0)
        getattr(body := load(stem), mode)()
        before = body.parameters()[0].numpy()
        results.append(descend(convert(WithHead(body))))
        assert (before != body.parameters()[0].numpy()).any() == (mode == "train")
    close(*results)


@pytest.mark.parametrize("convert", [lambda net: net, dy2st.to_static], ids=["eager", "converted"])
def test_only_its_own_train_unfreezes_a_model_as_in_paddle(stem, convert):
    paddle.jit.save(nn.Linear(3, 2), stem, SPEC)
    net = convert(WithHead(body := dy2st.load(stem)))

    def is_trained():
        before = {name: array.copy() for name, array in body.params.items()}
        descend(net)
        return any((before[name] != array).any() for name, array in body.params.items())

    net.train()
    with pytest.warns(UserWarning, match="stays frozen"):
        assert not is_trained()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        body.eval()
        net.train()
        assert not is_trained()
        body.train()
        assert is_trained()
        net.eval()
        assert not is_trained()


def test_a_layer_around_a_file_that_is_not_trainable_still_trains():
    net = nn.Sequential(dy2st.load(SAVED / "halver.json"), nn.Linear(3, 1))
    net.train()
    net(paddle.ones([1, 3])).sum().backward()
    assert net[1].bias.grad.item() == 1


def test_params_are_kept_for_as_long_as_they_are_true(stem):
    dy2st.save(nn.Linear(3, 2), stem, SPEC)
    model = dy2st.load(stem)
    assert model.params is model.params
    twin = copy.deepcopy(model)
    model.to(dtype="float64")
    twin.bias.set_value(paddle.ones([2]))
    assert (model.params["bias"].dtype, model.params["bias"].tolist()) == ("float64", [0, 0])
    assert twin.params["bias"].tolist() == [1, 1] and not twin.params["bias"].flags.writeable


def test_a_model_opens_in_static_mode(stem):
    dy2st.save(net := nn.Linear(3, 2), stem, SPEC)
    paddle.enable_static()
    try:
        model = dy2st.load(stem)
    finally:
        paddle.disable_static()
    close(model(x := paddle.ones([1, 3])), net(x))


def test_a_converted_caller_follows_the_mode_and_the_weights(stem):
    paddle.jit.save(nn.Linear(3, 2), stem, SPEC)
    model, x = dy2st.load(stem), paddle.ones([2, 3])
    static = dy2st.to_static(lambda x: model(x=x) * len([0] * model(x).shape[0]))
    assert static(x).stop_gradient
    model.train()
    model.set_state_dict({name: one + 1 for name, one in model.state_dict().items()})
    assert not static(x).stop_gradient
    close(static(x), model(x) * 2)


@pytest.mark.parametrize("load", [dy2st.load, paddle.jit.load])
def test_converted_code_may_set_the_mode_and_list_the_weights(stem, load):
    paddle.jit.save(nn.Linear(3, 2), stem, SPEC)
    model, x = load(stem), paddle.ones([2, 3])

    def both(x):
        model.eval()
        frozen = model(x)
        model.train()
        return frozen, model(x), sum(one.sum() for one in model.parameters())

    static = dy2st.to_static(both)
    for _ in range(3):
        model.eval()
        frozen, tuned, total = static(x)
        assert frozen.stop_gradient and not tuned.stop_gradient and model.training
        close([frozen, tuned, total], both(x))


def test_converted_code_may_pass_arrays(stem):
    paddle.jit.save(nn.Linear(3, 2), stem, SPEC)
    model, fixed, x = dy2st.load(stem), np.ones([1, 3], "float32"), np.array(ROWS[0], "float32")
    close(dy2st.to_static(lambda x: model(x) + model(fixed))(x), model(x) + model(fixed))


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([1]))

    def forward(self, x):
        paddle.assign(self.calls + 1, self.calls)
        return x * self.calls


@pytest.mark.parametrize("way", ["plain", "stock", "native"])
def test_a_file_that_writes_to_its_weights_keeps_that_state(stem, way):
    paddle.jit.save(Counter(), stem, SPEC, skip_prune_program=True)
    model, x = WAYS[way](stem), paddle.ones([1, 3])
    close([model(x), model(x)], [x, x * 2])


def test_a_loaded_model_trains_while_conversion_is_off(stem):
    paddle.jit.save(nn.Linear(3, 1), stem, SPEC)
    model = dy2st.load(stem)
    model.train()
    dy2st.enable_to_static(False)
    try:
        model(paddle.ones([2, 3])).sum().backward()
    finally:
        dy2st.enable_to_static(True)
    assert [one.grad.sum().item() for one in model.parameters()] == [2, 6]


def test_a_copy_has_weights_of_its_own(stem):
    paddle.jit.save(nn.Linear(3, 1), stem, SPEC)
    model, x = dy2st.load(stem), paddle.ones([2, 3])
    before, twin = model(x), copy.deepcopy(model)
    twin.train()
    descend(twin)
    close(model(x), before)
    assert (twin(x) != before).all()


def test_a_file_that_does_not_say_where_gradients_stop_is_not_trained():
    model = dy2st.load(SAVED / "halver.json")
    assert model(leaf(ROWS[0])).stop_gradient
    model.train()
    for call in (model, dy2st.to_static(lambda x: model(x))):
        with pytest.raises(ValueError, match="not trainable"):
            call(paddle.ones([1, 3]))


def test_an_assertion_in_a_file_still_fails_in_converted_code():
    model = dy2st.to_static(dy2st.load(SAVED / "halver.json"))
    with pytest.raises(ValueError, match="assertion"):
        model(paddle.full([1, 3], float("nan")))


def test_a_fixed_size_is_checked_when_the_caller_does_not_know_it(stem):
    dy2st.save(paddle.sum, stem, [InputSpec([2])])
    model = dy2st.load(stem)
    static = dy2st.to_static(lambda x: model(x), [InputSpec([None])])
    assert static(paddle.ones([2])).item() == 2
    with pytest.raises(ValueError, match="must be 2"):
        static(paddle.ones([3]))


def test_what_paddle_loads_is_saved_and_exported_for_its_own_inputs(stem):
    copy_stock_file(branch_and_loop, stem)
    x = paddle.to_tensor(ROWS[1])
    for write in (saved_again, exported):
        close(write(paddle.jit.load(stem), stem)(x), branch_and_loop(x))


def by_batch(x):
    if paddle.shape(x)[0] == 1:
        y = x.reshape([3])
    else:
        y = x.sum(0)
    return y


@pytest.mark.parametrize("backend", ["paddle", "native", "onnxruntime"])
def test_a_branch_that_the_callers_sizes_rule_out_is_no_error(stem, backend):
    paddle.jit.save(by_batch, stem, SPEC)
    model = dy2st.load(stem)
    static = dy2st.to_static(lambda x: model(x), backend=backend)
    for x in (paddle.rand([2, 3]), paddle.rand([1, 3])):
        close(static(x), x.sum(0))


def test_a_loop_that_changes_a_rank_is_peeled(stem):
    copy_stock_file(sum_from_zero, stem)
    model, x = dy2st.to_static(dy2st.load(stem)), paddle.to_tensor(ROWS[1])
    close(model(x), x.sum(0))
    with pytest.raises(ConversionError, match="does not run on this input"):
        model(paddle.ones([0, 3]))


def last_half(x):
    while x.sum() > 1:
        x = x / 2
        last = x + 1
    return last


def read_only_if_bound(x):
    steps = paddle.zeros([])
    while x.sum() > 1:
        x, steps = x / 2, steps + 1
        last = x + 1
    if steps > 0:
        x = last * 2
    return x


def inner_temporary(x):
    for _ in range(x.shape[0]):
        while x.sum() > 1:
            half = x / 2
            x = half + 0
        x = x * 3
    return x


def bound_by_the_second_loop(x):
    while x.sum() > 1:
        y = x / 2
        x = y + 0
    for i in range(x.shape[0]):
        y = x + i
    return y


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("f", [read_only_if_bound, inner_temporary, bound_by_the_second_loop])
def test_a_loop_that_is_the_first_to_bind_a_name_need_not_run(stem, f, way):
    copy_stock_file(f, stem)
    model = WAYS[way](stem)
    for x in map(paddle.to_tensor, ROWS):
        close(model(x), f(x))


@pytest.mark.parametrize("way", ["stock", "native", "onnx"])
def test_reading_what_only_a_loop_binds_fails_as_in_python_if_it_did_not_run(stem, way):
    copy_stock_file(last_half, stem)
    model, x = WAYS[way](stem), paddle.to_tensor(ROWS[0])
    close(model(x), last_half(x))
    with pytest.raises((UnboundLocalError, RuntimeError), match="only a loop binds"):
        model(-x)


def test_each_call_is_checked_whatever_came_before(stem):
    dy2st.save(net := nn.Linear(3, 2), stem, SPEC)
    model, x = dy2st.load(stem), paddle.ones([2, 3])
    for _ in range(2):
        close([model(x), model(x), model(x.numpy()), model([x])], [net(x)] * 4)
        with pytest.raises(TypeError, match="float64"):
            model(x.astype("float64"))
        with pytest.raises(ValueError, match="must be 3"):
            model(x.T)
        with pytest.raises(TypeError, match="takes the inputs"):
            model(x, y=x)


def test_a_pylayer_runs_but_has_no_gradient(stem):
    class Twice(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return gradient * 3

    def twice(x):
        return Twice.apply(x)

    paddle.jit.save(twice, stem, SPEC)
    model, x = dy2st.to_static(dy2st.load(stem)), paddle.to_tensor(ROWS[0])
    close(model(x), x * 2)
    with pytest.raises(ConversionError, match="PyLayer"):
        model(leaf(ROWS[0]))
    with pytest.warns(UserWarning, match="no gradient passes.*PyLayer"):
        close((model := dy2st.load(stem))(leaf(ROWS[0])), x * 2)
    model.train()
    with pytest.raises(ConversionError, match="PyLayer"):
        model(leaf(ROWS[0]))


def test_an_onnx_model_is_refused_in_converted_code(stem):
    dy2st.export_onnx(paddle.tanh, f"{stem}.onnx", SPEC)
    model = dy2st.load(f"{stem}.onnx")
    with pytest.raises(ConversionError, match="only a model in Paddle's format"):
        dy2st.to_static(lambda x: model(x))(paddle.ones([1, 3]))
    with pytest.raises(ConversionError, match="only a model in Paddle's format"):
        dy2st.save(model, stem)


def test_a_program_built_by_hand_keeps_its_writes_and_its_arrays(stem):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(main := paddle.static.Program()):
            x = paddle.static.data("x", [None, 3])
            total, squares = paddle.zeros([3]), paddle.tensor.create_array("float32")
            copied = total.reshape([1, 3])  # no view, in a static program

            def step(i):
                paddle.assign(total + x[i], total)
                paddle.tensor.array_write(total * total, 1 - i.reshape([1]), squares)
                return [paddle.increment(i)]

            paddle.static.nn.while_loop(lambda i: i < 2, step, [paddle.zeros([], "int64")])
            first = paddle.tensor.array_read(squares, paddle.zeros([1], "int64"))
            results, executor = [first, total + 1, copied + 1], paddle.static.Executor()
            paddle.static.save_inference_model(
                stem, [x], results, executor, program=main, skip_prune_program=True
            )
    finally:
        paddle.disable_static()
    x = paddle.to_tensor(ROWS[1])
    for way in ("plain", "native", "onnx"):
        close(WAYS[way](stem)(x), [x[:2].sum(0) ** 2, x[:2].sum(0) + 1, paddle.ones([1, 3])])


def test_an_empty_batch_is_resized_to_its_real_shape(stem):
    def resize(x):
        return F.interpolate(x, size=[x.shape[2] * 2 - 1, 3], mode="bilinear")

    dy2st.save(resize, stem, spec := [InputSpec([None, 2, None, None])])
    for model in (dy2st.load(stem), dy2st.to_static(resize, spec)):
        for x in (paddle.ones([0, 2, 4, 4]), paddle.rand([1, 2, 3, 3])):
            close(model(x), resize(x))


class Coder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(3, 2), nn.Linear(2, 3)

    def forward(self, x):
        return self.down(x)

    def restore(self, x):
        return self.up(self.down(x))


@pytest.mark.parametrize("combine_params", [False, True])
def test_methods_share_their_weights(saver, stem, combine_params):
    net, convert = Coder(), dy2st.to_static if saver is dy2st.save else paddle.jit.to_static
    net.forward = convert(net.forward, input_spec=SPEC, full_graph=True)
    net.restore = convert(net.restore, input_spec=SPEC, full_graph=True)
    saver(net, stem, combine_params=combine_params)
    model, x = dy2st.load(stem), paddle.to_tensor(ROWS[1])
    close(model.restore(x), net.up(net.down(x)))
    assert len(model.parameters()) == 4
    model.train()
    close(descend(model), descend(net.down))
    model.eval()
    dy2st.save(model, f"{stem}_again")
    for restore in (model.restore, dy2st.load(f"{stem}_again").restore):
        close(restore(x), net.up(net.down(x)))
        close(dy2st.to_static(restore)(x), net.up(net.down(x)))


def test_files_beside_a_model_do_not_change_it(stem, tmp_path):
    first, second, x = nn.Linear(3, 2), nn.Linear(3, 2), paddle.ones([1, 3])
    dy2st.save(first, stem, SPEC)
    dy2st.save(second, f"{stem}.v2", SPEC)
    (tmp_path / "net.config.json").write_text(json.dumps({"layers": 1}))
    model = dy2st.load(stem)
    close([model(x), model.v2(x)], [first(x), second(x)])


@pytest.mark.parametrize("fault", ["its name", "its program", "its weights"])
def test_a_neighbour_that_cannot_be_a_method_is_left_out(stem, tmp_path, fault):
    name = "train" if fault == "its name" else "other"
    dy2st.save(net := nn.Linear(3, 2), stem, SPEC)
    dy2st.save(nn.Sequential(nn.Linear(3, 1)), f"{stem}.{name}", SPEC)
    if fault == "its program":
        (tmp_path / "net.other.json").write_text('{"base_code": {')
    elif fault == "its weights":
        (tmp_path / "net.other.pdiparams").unlink()
    with pytest.warns(UserWarning, match=f"`{name}`.* is left out"):
        model = dy2st.load(stem)
    close(model(x := paddle.ones([1, 3])), net(x))
    assert sorted(model.params) == ["bias", "weight"]


def test_shapes_may_be_specs_of_the_files_dtype(stem):
    dy2st.save(nn.Linear(3, 2), stem, SPEC)
    assert dy2st.load(stem, shapes={"x": InputSpec([5, 3])}).inputs[0].shape == (5, 3)
    with pytest.raises(dy2st.LoadError, match="cannot be made int64"):
        dy2st.load(stem, shapes={"x": InputSpec([5, 3], "int64")})


def test_paddles_keywords_name_the_files_in_a_folder(stem, tmp_path):
    net, x = nn.Linear(3, 2), paddle.ones([1, 3])
    dy2st.save(net, stem, SPEC)
    close(dy2st.load(tmp_path, model_filename="net.json")(x), net(x))
    (tmp_path / "net.pdiparams").rename(tmp_path / "weights")
    close(dy2st.load(tmp_path, model_filename="net.json", params_filename="weights")(x), net(x))
    with pytest.warns(UserWarning, match="no effect"), pytest.raises(FileNotFoundError):
        dy2st.load(stem, params_filename="weights")


def test_separate_weights_are_found_by_their_folder(saver, stem, tmp_path):
    net, x = nn.Linear(3, 2), paddle.ones([1, 3])
    saver(net, stem, SPEC, separate_parameters=True)
    close(dy2st.load(tmp_path)(x), net(x))


def test_the_command_line_turns_a_paddle_file_into_onnx(stem, capsys):
    copy_stock_file(branch_and_loop, stem)
    assert main(["export", f"{stem}.json", "-o", f"{stem}.onnx"]) == 0
    model, x = dy2st.load(f"{stem}.onnx"), paddle.to_tensor(ROWS[1])
    assert [port.name for port in model.outputs] == ["fetch_name_0", "fetch_name_1"]
    close(model(x=x), branch_and_loop(x))
    assert main(["check", stem, "--backend", "native"]) == 0
    assert main(["export", f"{stem}.onnx", "-o", f"{stem}_back"]) == 2
    assert main(["export", f"{stem}_absent.json", "-o", f"{stem}.onnx"]) == 2
    assert "No such file" in capsys.readouterr().err


@pytest.mark.parametrize("trainable", [True, False])
def test_an_inference_model_with_weights_is_read(stem, trainable):
    paddle.enable_static()
    try:
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            x = paddle.static.data("x", [None, 3])
            y = paddle.static.nn.fc(x, 2, activation="tanh")
        (executor := paddle.static.Executor()).run(startup)
        [want] = executor.run(main, {"x": np.array(ROWS[1], "float32")}, [y])
        options = {"program": main, "trainable": trainable, "readable": True}
        paddle.static.save_inference_model(stem, [x], [y], executor, **options)
    finally:
        paddle.disable_static()
    for way in ("plain", "native", "saved again", "onnx"):
        close(WAYS[way](stem)(paddle.to_tensor(ROWS[1])), paddle.to_tensor(want))
    assert [one.stop_gradient for one in dy2st.load(stem).parameters()] == [not trainable] * 2


def test_weights_and_programs_have_the_names_that_paddles_own_load_gives(saver, stem):
    saver(nn.Linear(3, 2), stem, SPEC)
    found = []
    for load in (dy2st.load, paddle.jit.load):
        with paddle.utils.unique_name.guard():
            model = load(stem)
        ops = model.program().global_block().ops
        passed = [op.attrs()["name"] for op in ops if op.name() == "pd_op.data"]
        found.append((passed, [one.name for one in model.parameters()]))
    assert found[0] == found[1]


def adds_to_some_rows(x):
    total = x * 2
    for sign in (1, -1):
        rows = paddle.nonzero(x[:, 0] * sign > 0).reshape([-1])
        if rows.shape[0] > 0:
            total = paddle.index_add(total, rows, 0, x.gather(rows))
    return total


def test_what_leaves_a_branch_keeps_its_known_sizes(stem):
    dy2st.save(adds_to_some_rows, stem, SPEC)
    x = leaf(ROWS[1])
    close(
        *(paddle.grad(call(x).square().sum(), x) for call in (dy2st.load(stem), adds_to_some_rows))
    )
