import dataclasses
from typing import NamedTuple

import numpy as np
import onnx
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st import ConversionError, Dim, InputSpec
from dy2st.backends.onnxruntime import session


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def ports(path):
    model = dy2st.load(path)
    return [str(port) for port in [*model.inputs, *model.outputs]]


def attend(ids, mask=None, past_key_values=None, scale=2):
    keys = [paddle.concat([key, ids.astype("float32")], 1) for key, _ in past_key_values]
    return keys[0] * scale, keys[1] + past_key_values[1][1].sum()


def attend_spec():
    cache = [(paddle.randn([2, 4]), paddle.randn([2, 4])) for _ in range(2)]
    return {"ids": paddle.ones([2, 3], "int64"), "mask": None, "past_key_values": cache}


def test_a_name_comes_from_input_names_then_the_spec_then_the_parameter(path):
    def add(a, b, c):
        return a + b, c

    spec = [InputSpec([2], name="ignored"), InputSpec([2], name="second"), InputSpec([2])]
    dy2st.export_onnx(add, path, spec, input_names=["first"], output_names=["sum"])
    names = [port.partition(":")[0] for port in ports(path)]
    assert names == ["first", "second", "c", "sum", "output_1"]


def test_dynamic_axes_and_dynamic_shapes_say_the_same_thing(path):
    names = ["ids", "k0", "v0", "k1", "v1"]
    past = {0: Dim("batch"), 1: Dim("past")}
    nested = {"ids": {0: Dim("batch"), 1: Dim("new")}, "past_key_values": [(past, past)] * 2}
    dy2st.export_onnx(attend, path, attend_spec(), dynamic_shapes=nested, input_names=names)
    expected = ports(path)
    assert expected[:2] == ["ids: int64[batch, new]", "k0: float32[batch, past]"]

    flat = {"ids": {0: "batch", 1: "new"}, **{n: {0: "batch", 1: "past"} for n in names[1:]}}
    dy2st.export_onnx(attend, path, attend_spec(), dynamic_axes=flat, input_names=names)
    assert ports(path) == expected
    ids, cache = paddle.ones([1, 5], "int64"), [(paddle.randn([1, 7]),) * 2] * 2
    for got, want in zip(dy2st.load(path)(ids, cache), attend(ids, None, cache), strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-5)


def test_dynamic_axes_may_list_axes_and_name_those_of_outputs(path):
    axes = {"x": [0], "y": {0: "rows"}}
    dy2st.export_onnx(nn.ReLU(), path, [paddle.ones([2, 3])], dynamic_axes=axes, output_names=["y"])
    assert ports(path) == ["x: float32[x_dim_0, 3]", "y: float32[rows, 3]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_names": ["ids"], "dynamic_axes": {"ids": [0], "k0": [0]}}, r"names \['k0'\]"),
        (
            {
                "input_names": ["ids"],
                "dynamic_shapes": {"past_key_values": [({1: Dim("past")}, None), (None, None)]},
            },
            "`input_names` has only 1 names",
        ),
        ({"input_names": list("abcdef")}, "`input_names` has 6 names, but there are only 5"),
        ({"output_names": list("abc")}, "`output_names` has 3 names, but there are only 2"),
        ({"input_names": ["a"], "output_names": ["a"]}, "must all differ"),
        ({"dynamic_axes": {"output_7": [0]}}, "output_7"),
        ({"dynamic_axes": {"output_0": [2]}}, "axis 2 of `output_0`"),
        ({"dynamic_axes": {}, "dynamic_shapes": {}}, "not both"),
        ({"input_layout": "HWC"}, "'NCHW' or 'NHWC'"),
        ({"opset_version": 9}, "from 11 to 21, not 9"),
    ],
)
def test_options_that_do_not_fit_write_nothing(path, options, message):
    with pytest.raises(ValueError, match=message):
        dy2st.export_onnx(attend, path, attend_spec(), **options)
    assert not list(path.parent.iterdir())


def shifty(x):
    return x + 1 if paddle.in_dynamic_mode() else x


def test_a_file_that_differs_from_eager_does_not_replace_the_older_one(path):
    dy2st.export_onnx(nn.ReLU(), path, [paddle.zeros([2])])
    before = path.read_bytes()
    with pytest.raises(ConversionError, match=r"`output_0` is 0.0 at \[0\], not 1.0"):
        dy2st.export_onnx(shifty, path, [paddle.zeros([2])])
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]
    dy2st.export_onnx(shifty, path, [paddle.zeros([2])], verify=False)
    assert path.read_bytes() != before


def test_random_results_are_not_compared(path):
    dy2st.export_onnx(lambda x: x + paddle.rand([50]), path, [paddle.zeros([50])])
    assert dy2st.load(path)(paddle.zeros([50])).std() > 0.1


def test_a_raise_fails_the_run_with_its_text(path):
    def root(x):
        assert x.min() >= 0, "negative input"
        print(x)
        return x.sqrt()

    dy2st.export_onnx(root, path, [InputSpec([1])])
    assert dy2st.load(path)(paddle.to_tensor([4.0])).item() == 2
    with pytest.raises(RuntimeError, match="negative input"):
        dy2st.load(path)(paddle.to_tensor([-4.0]))


def test_large_weights_go_beside_the_file(path, monkeypatch):
    layer, x = nn.Sequential(nn.Linear(40, 30), nn.Linear(30, 20)), paddle.randn([2, 40])
    with monkeypatch.context() as patch:
        patch.setattr(session, "INLINE_BYTES", 2000)
        dy2st.export_onnx(layer, path, [x])
    assert path.stat().st_size < 2000 < path.with_name("model.onnx.data").stat().st_size
    model = dy2st.load(path)
    np.testing.assert_allclose(model(x).numpy(), layer(x).numpy(), atol=1e-5)
    np.testing.assert_array_equal(model.params["1.weight"], layer[1].weight.numpy())
    dy2st.export_onnx(layer, path, [x])
    assert list(path.parent.iterdir()) == [path]


class Residual(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(3, 3, 3, padding=1)

    def forward(self, image, reference, table):
        return self.conv(image / 255) - reference, table.sum()


def test_channels_last_applies_to_the_images_and_their_named_axes(path):
    layer, args = Residual(), [paddle.randn([1, 3, 4, 5]) for _ in range(3)]
    axes = {"image": {2: "height"}, "reference": {2: "height"}}
    dy2st.export_onnx(layer, path, args, dynamic_axes=axes, input_layout="NHWC")
    assert [port.shape for port in dy2st.load(path).inputs] == [
        (1, "height", 5, 3),
        (1, "height", 5, 3),
        (1, 3, 4, 5),
    ]
    got, _ = dy2st.load(path)(*(x.transpose([0, 2, 3, 1]) for x in args[:2]), args[2])
    np.testing.assert_allclose(got.numpy(), layer(*args)[0].numpy(), atol=1e-5)


@pytest.mark.parametrize("by_hand", [False, True])
def test_channels_last_adds_nothing_to_a_model_that_already_is(path, by_hand):
    conv = nn.Conv2D(3, 2, 1, data_format="NCHW" if by_hand else "NHWC")

    def model(x):
        return conv(x.transpose([0, 3, 1, 2]) if by_hand else x)

    dy2st.export_onnx(model, path, [paddle.randn([1, 4, 5, 3])])
    plain = onnx.load(path)
    dy2st.export_onnx(model, path, [paddle.randn([1, 4, 5, 3])], input_layout="NHWC")
    assert onnx.load(path) == plain


def test_a_layout_without_an_image_gets_a_warning(path):
    with pytest.warns(UserWarning, match="no input has four dimensions"):
        dy2st.export_onnx(nn.ReLU(), path, [InputSpec([2])], input_layout="NHWC")


def test_a_loaded_model_takes_the_keyword_arguments_of_its_subject(path):
    dy2st.export_onnx(attend, path, attend_spec())
    arguments = attend_spec()
    for got, want in zip(dy2st.load(path)(**arguments), attend(**arguments), strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-5)


def test_an_output_takes_the_name_of_a_dimension_that_it_provably_shares(path):
    head = nn.Linear(3, 4)

    def split(x):
        return head(x).T, paddle.concat([x, x]), x if x.sum() > 0 else x[:1]

    dy2st.export_onnx(split, path, [paddle.rand([2, 3])], dynamic_shapes=[{0: Dim("batch")}])
    shapes = [port.shape for port in dy2st.load(path).outputs]
    assert shapes == [(4, "batch"), (None, 3), (None, 3)]


def test_a_raise_comes_before_a_loop_that_is_nested_in_a_later_branch(path):
    def count_down(n):
        assert n >= 0
        if n != 1:
            while n != 0:
                n = n - 1
        return n

    dy2st.export_onnx(count_down, path, [InputSpec([], "int64")])
    model = dy2st.load(path)
    assert [model(paddle.to_tensor(n)).item() for n in (1, 3)] == [1, 0]
    with pytest.raises(RuntimeError, match="AssertionError"):
        model(paddle.to_tensor(-1))


class Found(NamedTuple):
    boxes: object
    x: object


@dataclasses.dataclass
class Losses:
    total: object
    parts: object


def test_outputs_take_the_names_of_keys_and_fields_only_if_asked(path):
    def detect(x):
        return x + 1, Found(x + 2, x + 3), {"skip": None, "loss": Losses(x + 4, [x + 5, x + 6])}

    dy2st.export_onnx(detect, path, [paddle.zeros([2])])
    assert [one.name for one in dy2st.load(path).outputs] == [f"output_{n}" for n in range(6)]
    axes = {"x": [0], "boxes": {0: "found"}}
    dy2st.export_onnx(detect, path, [paddle.zeros([2])], output_names="keys", dynamic_axes=axes)
    model = dy2st.load(path)
    names = ["output_0", "boxes", "x_1", "loss.total", "loss.parts.0", "loss.parts.1"]
    assert [one.name for one in model.outputs] == names and model.outputs[1].shape == ("found",)
    assert [y.item() for y in model(paddle.zeros([1]))] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_a_transformer_and_a_loop_are_written_in_the_opset_asked_for(path, opset):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu").eval()

    def refine(x):
        while x.abs().max() < 9:
            x = layer(x) * 2 + x
        return x

    dy2st.export_onnx(refine, path, [InputSpec([None, None, 8])], opset_version=opset)
    assert [one.version for one in onnx.load(path).opset_import] == [opset]
    x = paddle.randn([2, 5, 8])
    np.testing.assert_allclose(dy2st.load(path)(x).numpy(), refine(x).numpy(), atol=1e-4)


def test_a_result_whose_rank_depends_on_the_path_is_declared_without_one(path):
    dy2st.export_onnx(lambda x: x.sum() if x[0] > 0 else x[:1], path, [InputSpec([2])])
    model = dy2st.load(path)
    assert str(model.outputs[0]) == "output_0: float32[...]"
    assert [model(paddle.full([2], n)).shape for n in (1.0, -1.0)] == [[], [1]]


@pytest.mark.parametrize("write", [dy2st.export_onnx, dy2st.save])
def test_a_full_disk_is_an_oserror_that_leaves_the_older_files(path, write):
    resource, x = pytest.importorskip("resource"), paddle.ones([1, 600])
    write(nn.Linear(600, 1), path, [x])
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            write(nn.Linear(600, 600), path, [x])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
