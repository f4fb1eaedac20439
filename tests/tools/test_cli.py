"""The command line, mostly in this process, since importing Paddle is slow."""

import io
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import paddle
import pytest

import dy2st
from dy2st.tools import terminal, timing
from dy2st.tools.cli import main

MODEL = """\
import paddle
import dy2st


def settle(x, limit=1.0, floor=0):
    while x.max() > limit:
        x = x / 2
    if x.min() > 100:
        x = x + floor
    return x


class Net(paddle.nn.Layer):
    def __init__(self, width=3):
        super().__init__()
        self.linear = paddle.nn.Linear(width, 2)

    def forward(self, x):
        return settle(self.linear(x))


def refused(x):
    if x.min() > 0:
        y = x.astype("int64")
    else:
        y = x * 0.5
    return y


def two_faced(x):
    return x if paddle.in_dynamic_mode() else x + 1


@dy2st.to_static(input_spec=[dy2st.InputSpec([None, 3])])
def described(x):
    return x * 2


def shown(x, *, note=None):
    print(x.tolist(), repr(note))
    return x


def broken(x):
    raise RuntimeError("first\\nsecond")


def interrupted():
    raise KeyboardInterrupt


def detect(data, past=()):
    boxes = data["image"].mean([2, 3]) * data["scale"] + sum(past) * data.get("gain", 1)
    return {"boxes": boxes, "count": (boxes > 0).sum()}


lenient = dy2st.to_static(refused, full_graph=False)
SIZE = 3
"""


class Terminal(io.StringIO):
    def __init__(self, is_terminal=True):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.written.set()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(terminal, "PATIENCE", 1e6)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    yield lambda line: (main(shlex.split(line)), *capsys.readouterr())
    for name in [name for name in sys.modules if name.rstrip("_") == "model"]:
        del sys.modules[name]


def test_code_prints_what_the_code_attribute_holds(run):
    code, out, err = run("code model:settle")
    assert (code, out, err) == (0, dy2st.to_static(sys.modules["model"].settle).code, "")
    assert run("code model.py:settle")[1] == out
    assert run("code model.py:Net")[1].startswith("def forward(self, x):")
    assert "while x.max()" in run("code model.py:settle --after 1")[1]


def test_explain_prints_the_report_and_writes_the_page(run):
    code, out, _ = run("explain 'model.py:Net(5)' --input x:float32[batch,5] --html out/net.html")
    assert code == 0 and out.startswith("Net(x: float32[?, 5])\nConverted: 2 staged")
    assert "while_loop" in Path("out/net.html").read_text("utf-8")
    code, out, _ = run("explain model.py:refused -i float32[3]")
    assert code == 3 and "`y` has different dtypes" in out


def test_explain_writes_the_llvm_ir_of_the_native_backend(run):
    line = "explain model.py:settle -i float32[3] --llvm out/settle.ll"
    code, _, err = run(line)
    assert code == 2 and "--llvm needs --backend native" in err
    code, out, err = run(f"{line} --backend native")
    assert (code, err) == (0, "Wrote out/settle.ll\n") and "\nKernels\n" in out
    assert "\ndefine " in Path("out/settle.ll").read_text()


def test_profile_prints_the_times_and_writes_the_page(run, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 2)
    code, out, err = run("profile model.py:Net -i x:float32[batch,3] --html net.html --full")
    assert (code, err) == (0, "Wrote net.html\n") and out.startswith("Net(x: float32[?, 3])\n")
    assert "matmul, add" in out and "for (i0 < n0" in out and "backward" not in out
    assert 'class="heat"' in Path("net.html").read_text("utf-8")
    assert "<- backward" in run("profile model.py:described --grad")[1]
    assert "<- backward" in run("profile 'paddle.nn:Linear(3, 2)' -i float32[1,3] --train")[1]


def test_profile_keeps_the_weights_frozen(run, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 2)
    with Path("model.py").open("a") as file:
        file.write("frozen = dy2st.to_static(paddle.nn.Linear(8, 8), freeze_params=True)\n")
    assert "in panels of" in run("profile model.py:frozen -i float32[4,8] --full")[1]


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [("lenient", 3, "`y` has different dtypes"), ("broken", 4, "RuntimeError: first second")],
)
def test_profile_tells_a_failure_in_one_line(run, name, code, message):
    found, out, err = run(f"profile model.py:{name} -i float32[3]")
    assert (found, out, err.count("\n")) == (code, "", 1) and message in err


@pytest.mark.parametrize(
    "arguments",
    [
        "model.py:Net -i x:float32[batch,3] --grad",
        "model.py:Net -i x:float32[?,3] --backend onnxruntime",
        "model.py:Net -i x:float32[?,3] --backend native --grad",
        "model.py:settle -i x:float64[2] -i floor=1",
        "model.py:described",
    ],
)
def test_check_passes_what_matches(run, arguments):
    code, out, err = run(f"check {arguments}")
    assert (code, err) == (0, "") and out.startswith("Same as eager")


def test_explain_takes_a_backend(run):
    Path("inverse.py").write_text("def f(x):\n    return x.inverse()\n")
    assert "Left to Paddle" not in run("explain inverse.py:f -i float32[2,2]")[1]
    code, out, _ = run("explain inverse.py:f -i float32[2,2] --backend native")
    assert code == 0 and "inverse.py:2  return x.inverse()  <- 1 inverse" in out


@pytest.mark.parametrize("command", ["explain", "check"])
def test_an_unknown_backend_in_the_environment_is_a_usage_error(run, command, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "llvm")
    code, _, err = run(f"{command} model.py:settle -i float32[2]")
    assert code == 2 and "DY2ST_BACKEND names the unknown backend 'llvm'" in err
    assert run(f"{command} model.py:settle -i float32[2] --backend paddle")[0] == 0


def test_check_names_what_differs(run):
    code, out, _ = run("check model.py:two_faced -i float32[2] --report why.md")
    assert code == 1 and "`result`" in out and Path("why.md").exists()
    assert run("check model.py:two_faced -i float32[2] --atol 2")[0] == 0
    code, out, _ = run("check model.py:settle -i float32[4] --all-branches")
    assert code == 1 and "if x.min() > 100" in out


@pytest.mark.parametrize(
    ("inputs", "printed"),
    [
        ("-i x:int64[n]=7 --dim n=3 -i note=(1,None)", "[7, 7, 7] (1, None)"),
        ("-i note=fast -i x:float32[]=0.5..0.5", "0.5 'fast'"),
        ("-i data.npy", "[1, 2] None"),
        (
            "-i int64[1]=4 -i note.a[1]=2 -i note.a.0=no -i \"note['b.c']=3\"",
            "[4] {'a': ['no', 2], 'b.c': 3}",
        ),
        ("-i x:float32[2]=data.npy", "[1.0, 2.0] None"),
    ],
)
def test_inputs_arrive_as_described(run, inputs, printed):
    np.save("data.npy", np.array([1, 2]))
    code, out, _ = run(f"check model.py:shown --trials 1 {inputs}")
    assert (code, out.splitlines()[0]) == (0, printed)


@pytest.mark.parametrize("file", ["net.onnx", "net.json"])
def test_an_exported_model_has_its_weights_and_can_be_inspected(run, file):
    weights = {"linear.weight": paddle.full([3, 2], 0.25), "linear.bias": paddle.zeros([2])}
    paddle.save(weights, "net.pdparams")
    code, out, _ = run(
        f"export model.py:Net -i x:float32[batch,3] --weights net.pdparams -o {file}"
    )
    assert code == 0 and out.startswith(f"Wrote {file} (")
    assert dy2st.load(file)(paddle.full([5, 3], 4.0)).tolist() == [[0.75, 0.75]] * 5
    code, out, _ = run(f"inspect {file} --full")
    assert code == 0 and "Inputs\n  x: float32[batch, 3]\nOutputs\n" in out
    assert "linear.weight: float32[3, 2]" in out and "2 tensors, 8 numbers, 32 bytes" in out
    assert run("check 'model.py:Net(4)' -i float32[1,4] --weights net.pdparams")[0] == 2


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("", 2, "COMMAND"),
        ("code model.py", 2, "neither FILE.py:NAME nor module:NAME"),
        ("code absent.py:f", 2, "there is no file absent.py"),
        ("code absent.inner:f", 2, "there is no module absent.inner"),
        ("code model.py:absent", 2, "model.py has no `absent`"),
        ("code model.py:SIZE", 2, "must be a function or a Layer, not int"),
        ("code model.py:settle --after 99", 2, "a pass from 1 to"),
        ("check 'model.py:Net(x)'", 2, "literal arguments"),
        ("check 'model.py:Net(depth=1)'", 2, "depth"),
        ("check model.py:settle", 2, "`x` needs a value"),
        ("check model.py:settle -i y:float32[1]", 2, "no parameter"),
        ("check model.py:settle -i float32[1] -i x=1", 2, "`x` is given twice"),
        ("check model.py:settle -i x.a=1 -i x[a]=2", 2, "`x['a']` is given twice"),
        ("check model.py:settle -i x.a=1 -i x=2", 2, "`x` is given twice"),
        ("check model.py:settle -i x[1]=1", 2, "`x[0]` needs a value"),
        ("export model.py:described -o m.onnx --opset 7", 2, "from 11 to 21"),
        ("export model.py:described -o m.json --opset 13", 2, "for .onnx files"),
        ("export model.py:described -o m.onnx --output-keys --output-name y", 2, "not both"),
        ("check model.py:settle -i x:float[1]", 2, "the dtype is none of"),
        ("check model.py:settle -i x:float32[1.5]", 2, "a dimension is"),
        ("check model.py:settle -i x:float32[1]=2..1", 2, "low end first"),
        ("check model.py:settle -i x:uint8[1]=0..300", 2, "uint8"),
        ("check model.py:settle -i x:absent.npy", 2, "No such file"),
        ("check model.py:settle -i x:float32[1] --dim n=1", 2, "called 'n'"),
        ("check model.py:settle -i x:float32[1] --trials 0", 2, "from 1 up"),
        ("check model.py:Net -i x:float32[1,3] --weights model.py", 2, "no state dict"),
        ("explain model.py:settle -i x:float32[1] --backend llvm", 2, "'native'"),
        ("export model.py:settle -i x:float32[1] -o net.pt", 2, "must end in .onnx"),
        ("inspect absent.onnx", 2, "absent.onnx: No such file"),
        ("inspect model.py", 2, "cannot load model.py"),
        ("check model.py:refused -i float32[2]", 3, "model.py:23: `y` has different dtypes"),
        ("check model.py:lenient -i float32[2]", 3, "(model.py:24: int64[2]; model.py:26: float32"),
        ("explain model.py:broken -i float32[2]", 4, "model.py:45: RuntimeError: first second"),
        ("check model.py:Net -i float32[1,7]", 4, "Every eager call failed"),
    ],
)
def test_an_error_is_one_line_with_its_exit_code(run, line, code, message):
    found, out, err = run(line)
    assert (found, out) == (code, "")
    assert err.startswith("dy2st: error: ") and message in err and err.count("\n") == 1


def test_inputs_may_be_items_of_dicts_and_lists(run):
    inputs = "-i data.image:float32[n,3,?,8] -i data[scale]:float32[n,1] -i data.gain=2"
    inputs += " -i past[0]:float32[3]"
    assert run(f"check model.py:detect {inputs}")[::2] == (0, "")
    names = "--input-name image --input-name scale --output-keys --opset 13"
    assert run(f"export model.py:detect {inputs} {names} -o m.onnx")[::2] == (0, "")
    model = dy2st.load("m.onnx")
    assert list(map(str, [*model.inputs, *model.outputs])) == [
        "image: float32[n, 3, data_image_2, 8]",
        "scale: float32[n, 1]",
        "past[0]: float32[3]",
        "boxes: float32[n, 3]",
        "count: int64[]",
    ]
    assert run(f"export model.py:detect {inputs} -o m")[::2] == (0, "")
    assert dy2st.load("m").inputs[1] == ("data['scale']", "float32", ("n", 1))


@pytest.mark.parametrize(
    "folder", ["files (copy 2)", "lr=0.1", "a:b(c)", "[v1] \u6a21\u578b.py", "caf\udce9"]
)
def test_any_path_will_do(run, folder):
    Path(folder).mkdir()
    Path("model.py").rename(f"{folder}/model.py")
    np.save(f"{folder}/x.npy", np.ones([1, 4], "float32"))
    for file in ("m.onnx", "m.json"):
        code, _, err = run(
            f"export '{folder}/model.py:Net(4)' -i '{folder}/x.npy' -o '{folder}/{file}'"
        )
        assert (code, err) == (0, "")
        assert run(f"inspect '{folder}/{file}'")[::2] == (0, "")


def test_a_traceback_is_there_on_request_and_an_interrupt_is_quiet(run):
    assert "in broken" in run("explain model.py:broken -i float32[2] --traceback")[2]
    assert run("explain 'model.py:interrupted()'") == (130, "", "")


def test_only_a_terminal_gets_colour(run, monkeypatch):
    def is_coloured(stream, options=""):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            run(f"code model.py:settle {options}")
        return "\x1b[" in stream.getvalue()

    assert is_coloured(Terminal()) and not is_coloured(Terminal(), "--color never")
    assert not is_coloured(Terminal(False)) and is_coloured(Terminal(False), "--color always")
    monkeypatch.setenv("NO_COLOR", "1")
    assert not is_coloured(Terminal())


def test_control_characters_in_the_users_text_are_spelt_out():
    assert terminal.Style(False)("title", "a\x1b[2J\u00e9") == "a\\x1b[2J\u00e9"


@pytest.mark.parametrize(("is_terminal", "end"), [(True, " s\r\x1b[K"), (False, "Tracing...\n")])
def test_long_work_shows_progress(run, monkeypatch, is_terminal, end):
    monkeypatch.setattr(terminal, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", stream := Terminal(is_terminal))
    with terminal.progress("Tracing"):
        assert stream.written.wait(60)
    assert "Tracing..." in stream.getvalue() and stream.getvalue().endswith(end)


def test_python_dash_m_gives_the_exit_code_and_reads_the_environment(run):
    settings = {"TRANSLATOR_CODE_LEVEL": "100", "TRANSLATOR_VERBOSITY": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "dy2st", "check", "model.py:two_faced", "-i", "float32[2]"],
        env=os.environ | settings | {"PYTHONPATH": str(Path(dy2st.__file__).parent.parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stdout.startswith("Failed: ")
    assert "converted two_faced" in done.stderr and "d2s.if_exp(" in done.stderr
