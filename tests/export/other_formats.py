"""Each other format, on a file that its framework wrote. `make test-formats` runs these."""

import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import dy2st
from dy2st import LoadError
from dy2st.tools.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = np.random.default_rng(0).random([3, 8, 8, 3], "float32")


def close(model, want, *args, tolerance=1e-5):
    np.testing.assert_allclose(model(*args).numpy(), want, atol=tolerance, strict=True)


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(scope="module")
def net(tf):
    layers = tf.keras.layers
    image = layers.Input([8, 8, 3], name="image")
    features = layers.BatchNormalization()(layers.Conv2D(32, 3, activation="relu")(image))
    return tf.keras.Model(image, layers.Dense(4)(layers.Flatten()(features)))


@pytest.fixture(scope="module")
def files(tf, net, tmp_path_factory):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    folder = tmp_path_factory.mktemp("tensorflow")
    net.save(folder / "net.keras")
    net.save(folder / "net.h5")
    net.export(folder / "saved", verbose=False)
    spec = tf.TensorSpec([None, 8, 8, 3], name="image")
    frozen = convert_variables_to_constants_v2(tf.function(net).get_concrete_function(spec))
    (folder / "net.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
    (folder / "net.tflite").write_bytes(converter.convert())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    (folder / "weights.tflite").write_bytes(converter.convert())
    converter.representative_dataset = lambda: ([image[None]] for image in IMAGES)
    (folder / "int8.tflite").write_bytes(converter.convert())
    return folder


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("net.keras", "keras"),
        ("net.h5", "keras"),
        ("net.pb", "tensorflow"),
        ("saved", "tensorflow"),
        ("saved/saved_model.pb", "tensorflow"),
        ("net.tflite", "tflite"),
    ],
)
def test_a_tensorflow_file_computes_what_its_model_does(files, net, name, format):
    model = dy2st.load(files / name)
    assert model.format == format and "image" in model.inputs[0].name
    close(model, net(IMAGES).numpy(), IMAGES)


@pytest.mark.parametrize("name", ["weights.tflite", "int8.tflite"])
def test_quantised_weights_stay_quantised(files, net, name):
    model = dy2st.load(files / name)
    assert max(model.params.values(), key=np.size).dtype == np.int8
    close(model, net(IMAGES).numpy(), IMAGES, tolerance=0.05)


def test_shapes_bind_a_keras_model(files):
    model = dy2st.load(files / "net.keras", shapes={"image": [3, 8, 8, 3]}, static=True)
    assert model.inputs[0].shape == (3, 8, 8, 3)


@pytest.mark.parametrize("nest", [list, lambda pair: dict(zip(["x", "ids"], pair, strict=True))])
def test_a_keras_model_takes_several_inputs_by_name(tf, tmp_path, nest):
    layers = tf.keras.layers
    x, ids = layers.Input([2], name="x"), layers.Input([], dtype="int32", name="ids")
    net = tf.keras.Model(nest([x, ids]), layers.Embedding(5, 2)(ids) - x)
    net.save(tmp_path / "net.keras")
    given = {"x": np.ones([2, 2], "float32"), "ids": np.array([4, 1], "int32")}
    found = dy2st.load(tmp_path / "net.keras")(**given)
    np.testing.assert_allclose(found, net(nest(list(given.values()))), atol=1e-6)


def test_the_command_line_converts_a_keras_model(files, net, tmp_path):
    assert main(["export", str(files / "net.keras"), "-o", str(tmp_path / "net.onnx")]) == 0
    close(dy2st.load(tmp_path / "net.onnx"), net(IMAGES).numpy(), IMAGES)


@pytest.mark.parametrize("name", ["net.keras", "net.h5", "net.pb", "net.tflite"])
def test_a_tensorflow_file_that_is_cut_off_is_named(files, tmp_path, name):
    whole = (files / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(LoadError, match=name):
        dy2st.load(tmp_path / name)


@pytest.mark.parametrize("name", ["net.keras", "net.h5"])
def test_the_code_of_a_lambda_is_not_loaded(tf, tmp_path, name):
    layers = tf.keras.layers
    tf.keras.Sequential([layers.Input([2]), layers.Lambda(lambda x: x * 2)]).save(tmp_path / name)
    with pytest.raises(LoadError, match=r"[Ll]ambda"):
        dy2st.load(tmp_path / name)


def test_keras_weights_alone_are_refused(net, tmp_path):
    net.save_weights(tmp_path / "net.weights.h5")
    with pytest.raises(LoadError, match=r"net\.weights\.h5"):
        dy2st.load(tmp_path / "net.weights.h5")


@pytest.fixture(scope="module")
def module(torch):
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(8, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()).eval()


@pytest.fixture(scope="module")
def expected(torch, module):
    return module(torch.tensor(IMAGES)).detach().numpy()


@pytest.fixture(scope="module")
def program(torch, module, tmp_path_factory):
    path, shapes = tmp_path_factory.mktemp("torch") / "net.pt2", [{0: torch.export.Dim("batch")}]
    torch.export.save(
        torch.export.export(module, (torch.ones(2, 8, 8, 3),), None, dynamic_shapes=shapes), path
    )
    return path


def test_an_exported_program_keeps_its_dynamic_batch(program, expected):
    close(dy2st.load(program), expected, IMAGES)


def test_torchscript_needs_shapes(torch, module, expected, tmp_path):
    torch.jit.script(module).save(path := tmp_path / "net.pt")
    with pytest.raises(LoadError, match=r"inputs \['input'\].*shapes="):
        dy2st.load(path)
    close(dy2st.load(path, shapes={"input": [None, 8, 8, 3]}), expected, IMAGES)
    options = ["-i", "input:float32[batch,8,8,3]", "-o", str(tmp_path / "net.onnx")]
    assert main(["export", str(path), *options]) == 0
    close(dy2st.load(tmp_path / "net.onnx"), expected, IMAGES)


def test_torchscript_takes_the_dtype_that_is_asked_for(torch, tmp_path):
    module, ids = torch.nn.Embedding(5, 2), np.array([[4, 1, 0]])
    torch.jit.script(module).save(path := tmp_path / "net.pt")
    want = module(torch.tensor(ids)).detach().numpy()
    close(dy2st.load(path, shapes={"input": dy2st.InputSpec([None, 3], "int64")}), want, ids)
    options = ["-i", "input:int64[batch,3]", "-o", str(tmp_path / "net.onnx")]
    assert main(["export", str(path), *options]) == 0
    close(dy2st.load(tmp_path / "net.onnx"), want, ids)


def test_a_quantised_torchscript_module_stays_quantised(torch, tmp_path):
    quantization, x = torch.ao.quantization, torch.rand(4, 16)
    parts = quantization.QuantStub(), torch.nn.Linear(16, 8), quantization.DeQuantStub()
    module = torch.nn.Sequential(*parts).eval()
    module.qconfig = quantization.default_qconfig
    (observed := quantization.prepare(module))(x)
    torch.jit.trace(quantization.convert(observed), x).save(tmp_path / "net.pt")
    model = dy2st.load(tmp_path / "net.pt", shapes={"input": [4, 16]})
    assert max(model.params.values(), key=np.size).dtype == np.int8
    close(model, module(x).detach().numpy(), x.numpy(), tolerance=0.05)


def test_a_state_dict_or_a_pickled_module_is_refused(torch, module, tmp_path):
    for saved in (module.state_dict(), module):
        torch.save(saved, tmp_path / "net.pt")
        with pytest.raises(LoadError, match="state dict or pickled module"):
            dy2st.load(tmp_path / "net.pt")


@pytest.mark.parametrize("member", ["opaque_obj_0", "OPAQUE_OBJ_0", "custom_obj_0"])
def test_an_exported_program_that_holds_an_object_is_refused(program, tmp_path, member):
    with zipfile.ZipFile(shutil.copy(program, tmp_path), "a") as archive:
        archive.writestr(f"archive/data/constants/{member}", pickle.dumps(1))
    with pytest.raises(LoadError, match="never loaded"):
        dy2st.load(tmp_path / "net.pt2")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_in_an_exported_program_is_not_run(torch, program, tmp_path):
    torch.save(MakesFolder(tmp_path / "made"), tmp_path / "inputs.pt")
    with zipfile.ZipFile(program) as old, zipfile.ZipFile(tmp_path / "net.pt2", "w") as new:
        for name in old.namelist():
            is_swapped = "sample_inputs" in name
            new.writestr(
                name, (tmp_path / "inputs.pt").read_bytes() if is_swapped else old.read(name)
            )
    with pytest.raises(LoadError, match=r"net\.pt2"):
        dy2st.load(tmp_path / "net.pt2")
    assert not (tmp_path / "made").exists()
