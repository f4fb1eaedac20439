"""The options of `save` that come from `paddle.jit.save`, methods, and modes."""

import warnings

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import dy2st
from dy2st import ConversionError, InputSpec

ROWS, LABELS = InputSpec([None, 3], name="rows"), InputSpec([None], "int64", "labels")


@pytest.fixture
def stem(tmp_path):
    return str(tmp_path / "net")


def listing(tmp_path):
    return sorted(path.name for path in tmp_path.iterdir())


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


def input_names(stem):
    return [port.name for port in dy2st.load(stem).inputs]


class Codec(nn.Layer):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(3, 2), nn.Linear(2, 3)

    @dy2st.to_static(input_spec=[ROWS])
    def forward(self, x):
        return self.up(self.encode(x)) * paddle.to_tensor(np.array([1, 2, 3], "float32"))

    @dy2st.to_static(input_spec=[ROWS])
    def encode(self, x):
        return self.down(x * paddle.to_tensor(np.array([7, 8, 9], "float32")))

    def decode(self, code):
        return self.up(code)

    @dy2st.to_static(property=True)
    def widths(self):
        return [3, 2]


class Classifier(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, x, labels):
        assert labels.min() >= 0
        assert x.max() < 100
        scores = super().forward(x)
        return scores, F.cross_entropy(scores, labels), "v2"


# Methods


@pytest.mark.parametrize("combine_params", [False, True])
def test_every_converted_method_is_saved_with_its_own_constants(stem, tmp_path, combine_params):
    net, x, code = Codec(), paddle.rand([4, 3]), paddle.rand([4, 2])
    net.decode = dy2st.to_static(net.decode)
    expected = net(x), net.encode(x), net.decode(code)
    dy2st.save(net, stem, combine_params=combine_params)
    loaded = paddle.jit.load(stem)
    for got, want in zip((loaded(x), loaded.encode(x), loaded.decode(code)), expected, strict=True):
        close(got, want)
    weights = [name for name in listing(tmp_path) if name.endswith(".pdiparams")]
    assert len(weights) == (1 if combine_params else 3)


def test_methods_share_their_weights_when_they_are_trained(stem):
    net, x = Codec(), paddle.rand([4, 3])
    dy2st.save(net, stem)
    loaded = paddle.jit.load(stem)
    loaded.train()
    for model in (loaded, net):
        model.encode(x).sum().backward()
        paddle.optimizer.SGD(0.01, parameters=model.parameters()).step()
    close(loaded(x), net(x))


def test_two_tensors_of_one_name_stay_apart(stem):
    def scaler(scale):
        return dy2st.to_static(lambda x: x * scale, [ROWS])

    class Scalers(nn.Identity):
        double = triple = None

    net, x = Scalers(), paddle.rand([2, 3])
    net.double, net.triple = scaler(paddle.full([3], 2.0)), scaler(paddle.full([3], 3.0))
    dy2st.save(net, stem, [ROWS])
    loaded = paddle.jit.load(stem)
    close([loaded.double(x), loaded.triple(x)], [x * 2, x * 3])


def test_a_method_with_paddles_decorator_is_saved(stem):
    net, code = Codec(), paddle.rand([4, 2])
    net.decode = paddle.jit.to_static(net.decode, [InputSpec([None, 2])], full_graph=True)
    dy2st.save(net, stem)
    close(paddle.jit.load(stem).decode(code), net.up(code))


def test_a_method_of_which_nothing_is_known_is_left_out_with_a_warning(stem, tmp_path):
    net = Codec()
    net.decode = dy2st.to_static(net.decode)
    with pytest.warns(UserWarning, match="`decode` is not saved.*`code`"):
        dy2st.save(net, stem)
    assert "net.encode.json" in listing(tmp_path) and "net.decode.json" not in listing(tmp_path)


def test_a_method_that_raises_is_left_out_and_warnings_name_the_callers_line(stem):
    class Counter(Codec):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * 2

        @dy2st.to_static
        def reset(self):
            raise NotImplementedError

    with pytest.warns(UserWarning) as caught:
        dy2st.save(Counter(), stem, [ROWS])
    state, method = (str(one.message) for one in caught)
    assert "keeps no state" in state and "`reset` is not saved: NotImplementedError" in method
    assert {one.filename for one in caught} == {__file__}


def test_a_refused_method_leaves_the_older_files(stem, tmp_path):
    class Broken(Codec):
        @dy2st.to_static(input_spec=[ROWS])
        def decode(self, x):
            return x if x.sum() > 0 else x.astype("int64")

    dy2st.save(Codec(), stem)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ConversionError, match="dtypes"):
        dy2st.save(Broken(), stem)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_save_removes_the_last_ones_methods_and_no_other_model(stem, tmp_path):
    dy2st.save(Codec(), stem)
    dy2st.save(nn.ReLU(), f"{stem}.old", [ROWS])
    dy2st.save(nn.ReLU(), stem, [ROWS])
    assert listing(tmp_path) == ["net.json", "net.old.json", "net.old.pdiparams", "net.pdiparams"]


def test_skip_forward_writes_only_the_other_methods(stem, tmp_path):
    with pytest.warns(UserWarning, match="nothing is saved"):
        dy2st.save(nn.ReLU(), stem, skip_forward=True)
    dy2st.save(Codec(), stem, skip_forward=True)
    assert listing(tmp_path) == ["net.encode.json", "net.encode.pdiparams"]


def test_properties_are_stored_as_paddle_stores_them(stem, tmp_path):
    def layer(to_static):
        members = {
            name: to_static(lambda self, value=value: value, property=True, full_graph=True)
            for name, value in {
                "a": 4,
                "b": 0.5,
                "c": "text",
                "d": [1, 2],
                "e": [0.5],
                "f": ["x", "y"],
            }.items()
        }
        return type("Net", (nn.Linear,), members)(3, 2)

    dy2st.save(layer(dy2st.to_static), stem, [ROWS], combine_params=True)
    theirs = paddle.jit.to_static(layer(paddle.jit.to_static), [ROWS], full_graph=True)
    paddle.jit.save(theirs, str(tmp_path / "theirs"), combine_params=True)
    assert (tmp_path / "net.meta").read_bytes() == (tmp_path / "theirs.meta").read_bytes()


def test_a_property_must_give_plain_values(stem, tmp_path):
    class Odd(Codec):
        table = dy2st.to_static(lambda self: {"a": 1}, property=True)

    with pytest.raises(ValueError, match=r"`Odd\.table` must give a number"):
        dy2st.save(Odd(), stem, combine_params=True)
    assert listing(tmp_path) == []


def test_separate_parameters_writes_a_folder_that_the_predictor_opens(stem, tmp_path):
    net, x = nn.Linear(3, 2), paddle.rand([4, 3])
    dy2st.save(net, stem, [ROWS], separate_parameters=True)
    assert listing(tmp_path) == ["__model__.json", "bias", "weight"]
    config = paddle.inference.Config(str(tmp_path))
    config.disable_glog_info()
    close(paddle.inference.create_predictor(config).run([x])[0], net(x))


# Outputs and inputs


def test_outputs_are_chosen_by_position_or_from_the_function(stem):
    net = dy2st.to_static(Classifier(), [ROWS, LABELS])
    args = paddle.rand([4, 3]), paddle.to_tensor([0, 1, 1, 0])
    scores, loss, _ = net(*args)
    for output_spec, expected in [
        (None, [scores, loss]),
        ([1, 0], [loss, scores]),
        (net.forward.outputs[1:], [loss]),
        ([scores, loss], [scores, loss]),
    ]:
        dy2st.save(layer=net, path=stem, output_spec=output_spec)
        results = paddle.utils.flatten(paddle.jit.load(stem)(*args))
        for got, want in zip(results, expected, strict=True):
            close(got, want)


@pytest.mark.parametrize(
    "options",
    [
        {"input_names_after_prune": ["rows"]},
        {"input_spec": [ROWS]},
        {"input_spec": [ROWS, LABELS], "input_names_after_prune": ["rows"]},
    ],
)
def test_a_pruned_input_takes_its_own_checks_with_it(stem, options):
    net, x = dy2st.to_static(Classifier(), [ROWS, LABELS]), paddle.rand([4, 3])
    dy2st.save(net, stem, output_spec=[0], **options)
    loaded = paddle.jit.load(stem)
    close(loaded(x), x @ net.weight + net.bias)
    with pytest.raises(ValueError):
        loaded(x + 100)


def test_an_input_spec_may_hold_the_functions_own_inputs(stem):
    net = dy2st.to_static(Classifier(), [ROWS, LABELS])
    dy2st.save(net, stem, net.forward.inputs[:1], output_spec=[0])
    assert input_names(stem) == ["rows"]
    dy2st.save(net, stem, net.forward.inputs[:1], output_spec=[0], skip_prune_program=True)
    assert input_names(stem) == ["rows", "labels"]


def test_part_of_a_dict_keeps_the_inputs_that_are_needed_and_their_dimensions(stem):
    def double(batch):
        return batch["rows"] * 2

    spec, dims = [{"labels": LABELS, "rows": ROWS}], [{"rows": {0: dy2st.Dim("n")}}]
    dy2st.save(dy2st.to_static(double, spec, dynamic_shapes=dims), stem, [{}])
    assert list(map(str, dy2st.load(stem).inputs)) == ["rows: float32[n, 3]"]


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"output_spec": [2]}, ValueError, "there are 2 outputs"),
        ({"output_spec": 0}, TypeError, "list of outputs"),
        ({"output_spec": [paddle.ones([1])]}, ValueError, "not a Tensor"),
        ({"input_names_after_prune": ["rows"]}, ValueError, r"leaves out \['labels'\]"),
        ({"input_names_after_prune": ["x"]}, ValueError, r"names \['x'\]"),
        ({"input_names_after_prune": "rows"}, TypeError, "list of names"),
        ({"input_spec": [InputSpec([3], name="other")]}, ValueError, "`labels`"),
        ({"combine_params": True, "separate_parameters": True}, ValueError, "not both"),
        ({"layer": nn.ReLU()}, TypeError, "`subject` and `layer`"),
    ],
)
def test_a_bad_option_writes_nothing(stem, tmp_path, options, error, text):
    with pytest.raises(error, match=text):
        dy2st.save(dy2st.to_static(Classifier(), [ROWS, LABELS]), stem, **options)
    assert listing(tmp_path) == []


def test_strings_are_left_out_even_if_they_show_a_tensor(stem):
    def report(x):
        return {"sign": "up", "x": x * 2, "text": f"{x.sum().item()}"}

    dy2st.save(report, stem, [ROWS])
    close(paddle.jit.load(stem)(paddle.ones([1, 3])), [[2, 2, 2]])


def test_data_parallel_is_saved_as_the_layer_in_it(stem):
    net, x = Codec(), paddle.rand([2, 3])
    dy2st.save(paddle.DataParallel(net), stem)
    close(paddle.jit.load(stem).encode(x), net.encode(x))


def test_a_layer_can_be_saved_in_static_mode(stem):
    net, x = Codec(), paddle.rand([2, 3])
    paddle.enable_static()
    try:
        dy2st.save(net, stem)
        assert not paddle.in_dynamic_mode()
    finally:
        paddle.disable_static()
    close(paddle.jit.load(stem)(x), net(x))


def test_a_loaded_model_is_saved_again_with_its_methods_and_still_trains(stem, tmp_path):
    net, x = Codec(), paddle.rand([2, 3])
    dy2st.save(net, stem, combine_params=True)
    for load in (dy2st.load, paddle.jit.load):
        dy2st.save(load(stem), tmp_path / "again")
        again = paddle.jit.load(str(tmp_path / "again"))
        close(again.encode(x), net.encode(x))
        assert sum(not one.stop_gradient for one in again.parameters()) == 4


# Modes


class Noisy(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout())

    def forward(self, x):
        return super().forward(x) + (1 if self.training else 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(x)])
def test_save_writes_eval_mode_and_leaves_each_layer_in_its_own(stem, wrap):
    net, x = Noisy(), paddle.rand([4, 3])
    net[0].eval()
    dy2st.save(wrap(net), stem, [ROWS])
    assert [one.training for one in net.sublayers(include_self=True)] == [True, False, True, True]
    close(paddle.jit.load(stem)(x), net.eval()(x))


def test_save_warns_if_train_mode_has_other_outputs(stem):
    class WithLoss(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return (y, y.mean()) if self.training else y

    with pytest.warns(UserWarning, match="those of eval mode") as caught:
        dy2st.save(WithLoss(3, 2), stem, [ROWS])
    assert caught[0].filename == __file__ and len(dy2st.load(stem).outputs) == 1


def test_dropout_that_forward_turns_on_stays_on(stem):
    class Sampler(nn.Sequential):
        def forward(self, x):
            self.train()
            return super().forward(x)

    with pytest.warns(UserWarning, match="keeps no state"):
        dy2st.save(Sampler(nn.Dropout()), stem, [ROWS])
    assert set(paddle.jit.load(stem)(paddle.ones([30, 3])).flatten().tolist()) == {0, 2}


class Branching(nn.Layer):
    def forward(self, x):
        return x * 2 if self.training else x * 3


@pytest.mark.parametrize(
    ("make", "warns"),
    [
        (nn.Dropout, True),
        (lambda: nn.BatchNorm1D(3), True),
        (Branching, True),
        (lambda: nn.GRU(3, 2, 2, dropout=0.5), True),
        (lambda: Noisy().eval(), False),
        (lambda: nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.0), nn.LayerNorm(3)), False),
        (lambda: nn.BatchNorm1D(3, use_global_stats=True), False),
        (lambda: nn.GRU(3, 2), False),
    ],
)
def test_export_onnx_warns_if_train_mode_changes_what_the_file_computes(tmp_path, make, warns):
    pytest.importorskip("onnxruntime")
    shape = [None, 3] if isinstance(net := make(), Noisy) else [None, 3, 3]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dy2st.export_onnx(net, tmp_path / "net.onnx", [InputSpec(shape)])
    assert any("train mode" in str(one.message) for one in caught) == warns


def test_save_warns_of_an_input_that_the_file_refuses(stem):
    with pytest.warns(UserWarning, match=r"test_saving.py:\d+: a run.*`squeeze`") as caught:
        dy2st.save(lambda x: x.squeeze(), stem, [ROWS])
    assert caught[-1].filename == __file__


def batch_mean(x):
    return x.reshape([x.shape[0], -1]).sum(0) / x.shape[0]


@pytest.mark.parametrize("load", [dy2st.load, paddle.jit.load])
def test_a_function_that_is_saved_for_its_last_call_takes_any_batch(stem, load):
    (static := dy2st.to_static(batch_mean))(paddle.rand([4, 2, 3]))
    dy2st.save(static, stem)
    close(load(stem)(x := paddle.rand([7, 2, 3])), batch_mean(x))
    assert dy2st.load(stem).inputs[0].shape == ("batch", 2, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze(),
        lambda x: sum(row * row for row in x),
        lambda x: x.unbind(),
    ],
    ids=["a check", "a loop", "no graph"],
)
def test_the_last_calls_batch_stays_if_opening_it_would_cost_anything(stem, function):
    (static := dy2st.to_static(function))(x := paddle.rand([4, 3]))
    dy2st.save(static, stem)
    model = dy2st.load(stem)
    assert model.inputs[0].shape == (4, 3)
    close(model(x), function(x))


def test_inputs_that_matched_by_chance_may_differ_later(stem):
    (static := dy2st.to_static(lambda x, y: x @ y))(paddle.rand([4, 4]), y := paddle.rand([4, 3]))
    dy2st.save(static, stem)
    close(dy2st.load(stem)(x := paddle.rand([2, 4]), y), x @ y)


@pytest.mark.parametrize("load", [dy2st.load, paddle.jit.load])
def test_a_recurrent_layer_that_is_saved_for_its_last_call_takes_any_batch(stem, load):
    layer, x = paddle.nn.GRU(3, 4), paddle.rand([2, 5, 3])
    expected = layer(x)
    (static := dy2st.to_static(layer))(paddle.rand([4, 5, 3]))
    dy2st.save(static, stem)
    for found, wanted in zip(load(stem)(x), expected, strict=True):
        close(found, wanted)


def test_a_batch_size_that_was_asked_for_stays(stem):
    (static := dy2st.to_static(batch_mean))(x := paddle.rand([4, 3]))
    for subject, spec in [(static, [x]), (dy2st.to_static(batch_mean, [x]), None)]:
        dy2st.save(subject, stem, spec)
        assert dy2st.load(stem).inputs[0].shape == (4, 3)
    (loaded := dy2st.to_static(dy2st.load(stem)))(x)
    dy2st.save(loaded, stem)
    assert dy2st.load(stem).inputs[0].shape == (4, 3)
