import json
import re
import sys
import zipfile

import numpy as np
import onnx
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st import Dim, InputSpec, LoadError


class Scorer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)

    def forward(self, x, bias):
        y = self.head(x) + bias
        while y.abs().max() > 0.5:
            y = y / 2
        return y


@pytest.fixture(scope="module")
def scorer():
    return Scorer()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, scorer):
    folder, batch = tmp_path_factory.mktemp("models"), {0: Dim("batch", min=2, max=8)}
    spec = [InputSpec([None, 3]), InputSpec([None, 2])]
    dy2st.save(scorer, folder / "model", spec, dynamic_shapes=[batch, batch])
    dy2st.export_onnx(scorer, folder / "model.onnx", spec, dynamic_shapes=[batch, batch])
    return folder


@pytest.fixture(params=["model.json", "model.onnx"])
def path(request, folder):
    return folder / request.param


def batch(size, other=None):
    return paddle.randn([size, 3]), paddle.randn([other or size, 2])


def test_formats_are_listed():
    assert dy2st.formats() == ["onnx", "paddle", "keras", "tensorflow", "tflite", "pytorch"]


def test_a_model_runs_on_tensors_and_arrays_by_position_and_by_name(path, scorer):
    model, (x, bias) = dy2st.load(path), batch(4)
    results = [model(x, bias), model(bias=bias.numpy(), x=x), model([x, None, {"b": bias}])]
    model(*batch(4))
    for result in results:
        np.testing.assert_allclose(result.numpy(), scorer(x, bias).numpy(), atol=1e-6)


def test_a_model_shows_its_inputs_outputs_and_params(path, scorer):
    model = dy2st.load(path)
    assert list(map(str, model.inputs)) == ["x: float32[batch, 3]", "bias: float32[batch, 2]"]
    assert [(one.name, one.shape[1]) for one in model.outputs] == [("output_0", 2)]
    assert model.params.keys() == scorer.state_dict().keys()
    np.testing.assert_array_equal(model.params["head.weight"], scorer.head.weight.numpy())


@pytest.mark.parametrize("name", ["model", "model.pdiparams"])
def test_a_paddle_model_is_found_by_its_prefix_or_its_weights(folder, name):
    assert dy2st.load(folder / name).format == "paddle"


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((1,), "dimension 0 of input `x: .*` is 1, but `batch` must be at least 2"),
        ((9,), "dimension 0 of input `x: .*` is 9, but `batch` must be at most 8"),
        ((2, 3), "dimension 0 of input `bias: .*` is 3, but `batch` is 2 in dimension 0 of `x`"),
    ],
)
def test_a_call_must_keep_to_the_named_dimensions(path, sizes, message):
    with pytest.raises(ValueError, match=message):
        dy2st.load(path)(*batch(*sizes))


def test_a_call_with_the_wrong_tensors_names_the_input(path):
    model, (x, bias) = dy2st.load(path), batch(2)
    with pytest.raises(TypeError, match=r"takes the inputs \['x', 'bias'\]"):
        model(x)
    with pytest.raises(TypeError, match=r"`bias: .* of int64"):
        model(x, bias.astype("int64"))
    with pytest.raises(ValueError, match=r"dimension 1 of input `x: .* is 2, but must be 3"):
        model(bias, bias)
    with pytest.raises(ValueError, match=r"`x: .* has 2 dimensions"):
        model(x[0], bias)


def test_shapes_bind_a_dimension_wherever_its_name_appears(path):
    model = dy2st.load(path, shapes={"x": [4, 3]}, static=True)
    assert [one.shape for one in model.inputs] == [(4, 3), (4, 2)]
    assert model(*batch(4)).shape == [4, 2]
    with pytest.raises(ValueError, match="must be 4"):
        model(*batch(5))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"dimension 0 \(`batch`\) of input `x: float32\[batch, 3\]` is unknown"),
        ({"x": [-1, 3]}, "is unknown"),
        ({"image": [1]}, r"names `image`, but the inputs are \['x', 'bias'\]"),
        ({"x": [4]}, "has 2 dimensions"),
        ({"x": [4, 4]}, "must be 3"),
        ({"x": [9, 3]}, "at most 8"),
        ({"x": "4,3"}, "must be a list of sizes"),
        ({"x": [4, 3], "bias": [5, 2]}, "`batch` is 4"),
    ],
)
def test_shapes_that_leave_a_dimension_open_or_do_not_fit_are_errors(path, shapes, message):
    with pytest.raises(LoadError, match=message):
        dy2st.load(path, shapes=shapes, static=True)


@pytest.mark.parametrize("name", ["absent", "absent.onnx", "absent.json", "absent.h5"])
def test_a_missing_file_is_not_found(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        dy2st.load(tmp_path / name)


def test_missing_weights_are_not_found(folder, tmp_path):
    (tmp_path / "copy.json").write_bytes((folder / "model.json").read_bytes())
    with pytest.raises(FileNotFoundError, match=r"copy\.pdiparams"):
        dy2st.load(tmp_path / "copy.json")


def test_an_unknown_suffix_needs_a_format(folder, tmp_path):
    (tmp_path / "model.bin").write_bytes((folder / "model.onnx").read_bytes())
    with pytest.raises(LoadError, match=r"model\.bin.*`format="):
        dy2st.load(tmp_path / "model.bin")
    with pytest.raises(LoadError, match="the formats are"):
        dy2st.load(tmp_path / "model.bin", format="caffe")
    assert dy2st.load(tmp_path / "model.bin", format="onnx").format == "onnx"


def test_the_wrong_format_names_the_file(path):
    with pytest.raises(LoadError, match=re.escape(path.name)):
        dy2st.load(path, format="paddle" if path.suffix == ".onnx" else "onnx")


@pytest.mark.parametrize("name", ["model.json", "model.pdiparams", "model.onnx"])
def test_a_file_that_is_cut_off_is_named(folder, tmp_path, name):
    for file in folder.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    whole = (folder / name).read_bytes()
    for length in [*range(0, len(whole), len(whole) // 20 + 1), len(whole) - 1]:
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(LoadError, match=re.escape(name)):
            dy2st.load(tmp_path / name)


def test_weights_of_another_model_are_refused(folder, tmp_path):
    dy2st.save(nn.Linear(3, 5), tmp_path / "other", [InputSpec([1, 3])])
    (tmp_path / "other.json").write_bytes((folder / "model.json").read_bytes())
    with pytest.raises(LoadError, match=r"other\.pdiparams has float32\[5\] for `head\.bias`"):
        dy2st.load(tmp_path / "other")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "[1, 2]",
        lambda text: json.dumps({"base_code": {"magic": "pir", "version": 4}}),
        lambda text: text.replace("1.abs", "1.no_such_op"),
        lambda text: re.sub(r'"I":\[\{"%":\d+', '"I":[{"%":999', text, count=1),
        lambda text: re.sub(r'"I":\[\{"%":\d+\},', '"I":[', text, count=1),
        lambda text: text.replace('"min":2', '"min":"2"'),
        # Paddle's reader would end the process on each of these.
        lambda text: text.replace('"N":"name"', '"M":"name"'),
        lambda text: text.replace('"D":true', '"D":3'),
        lambda text: text.replace('"0.t_f32"', '"x"', 1),
        lambda text: text.replace('"1.abs"', '"abs"'),
        lambda text: text.replace(',"NCHW",[],0]', "]", 1),
    ],
)
def test_json_that_is_not_a_sound_program_is_refused(folder, tmp_path, damage):
    (tmp_path / "model.json").write_text(damage((folder / "model.json").read_text()))
    (tmp_path / "model.pdiparams").write_bytes((folder / "model.pdiparams").read_bytes())
    with pytest.raises(LoadError, match=r"model\.json"):
        dy2st.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("name", "head", "message"),
    [
        ("model.pdmodel", b"", "it is a model in the format of Paddle 2"),
        ("model.pdparams", b"", "it is a file of weights"),
        ("model.onnx", b"\x89HDF\r\n\x1a\n", 'it is a Keras model. Give `format="keras"`'),
        ("model.bin", b"\x1c\0\0\0TFL3", "it is a TFLite model"),
        ("model.pt", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "it is a PyTorch state dict"),
    ],
)
def test_a_file_of_another_kind_is_named(tmp_path, name, head, message):
    (tmp_path / name).write_bytes(head + b"\0" * 64)
    with pytest.raises(LoadError, match=f"{name}: {message}"):
        dy2st.load(tmp_path / name)


@pytest.mark.parametrize("format", ["keras", "tensorflow", "tflite", "pytorch"])
def test_the_wrong_framework_is_told_without_its_packages(path, format):
    with pytest.raises(LoadError, match=r"it is an? (ONNX|Paddle) model"):
        dy2st.load(path, format=format)


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("model.keras", "tensorflow"),
        ("model.h5", "tensorflow"),
        ("model.pb", "tensorflow"),
        ("model.tflite", "tensorflow"),
        ("model.pt2", "torch"),
        ("model.PTH", "torch"),
    ],
)
def test_a_missing_framework_is_named_with_its_extra(tmp_path, monkeypatch, name, package):
    (tmp_path / name).write_bytes(b"\0" * 64)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"`{package}`.*dy2st\[{package}\]"):
        dy2st.load(tmp_path / name)


def test_a_foreign_file_is_named_under_a_given_format_too(tmp_path):
    (tmp_path / "model.ckpt").write_bytes(b"\0" * 64)
    with pytest.raises(LoadError, match=r"not an ONNX model.*PyTorch checkpoint"):
        dy2st.load(tmp_path / "model.ckpt", format="onnx")


def test_foreign_archives_and_directories_are_recognised(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", "")
    with pytest.raises(LoadError, match="PyTorch state dict"):
        dy2st.load(tmp_path / "model.bin")
    with pytest.raises(LoadError, match="directory"):
        dy2st.load(tmp_path)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(LoadError, match="TensorFlow"):
        dy2st.load(tmp_path, format="keras")


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_is_named_with_the_extra(folder, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"`{package}`.*dy2st\[onnx\]"):
        dy2st.load(folder / "model.onnx")
    assert dy2st.load(folder / "model.json").format == "paddle"


def test_a_file_from_paddles_own_exporter_loads(tmp_path):
    layer, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4)), paddle.randn([5, 3])
    layer.eval()
    expected = layer(x).numpy()
    paddle.jit.save(layer, str(tmp_path / "stock"), [InputSpec([None, 3], name="x")])
    model = dy2st.load(tmp_path / "stock")
    assert model.inputs[0].shape == (None, 3)
    np.testing.assert_allclose(model(x).numpy(), expected, atol=1e-6)


def test_nameless_dimensions_of_another_exporter_may_differ(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        negate (float[a, b] x) => (float[a, b] y) { y = Neg(x) }
    """)
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = "?"
    onnx.save(model, tmp_path / "other.onnx")
    assert dy2st.load(tmp_path / "other.onnx")(paddle.ones([1, 2])).tolist() == [[-1, -1]]
