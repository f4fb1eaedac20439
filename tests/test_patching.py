"""Code that says `paddle.jit`, run unedited: under `patch_paddle`, and by `dy2st run`."""

import gc
import os
import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.tools.cli import main


def names():
    return {name: getattr(paddle.jit, name) for name in paddle.jit.__all__}


def test_every_public_name_is_patched_until_the_outermost_block_ends():
    before, ours = names(), {name: getattr(dy2st, name) for name in paddle.jit.__all__}
    with pytest.raises(KeyError), dy2st.patch_paddle():
        with dy2st.patch_paddle():
            assert names() == ours
        assert names() == ours
        raise KeyError
    assert names() == before


def test_a_bare_call_lasts(monkeypatch):
    for name, original in names().items():
        monkeypatch.setattr(paddle.jit, name, original)
    dy2st.patch_paddle()
    gc.collect()
    assert paddle.jit.to_static is dy2st.to_static


class Detector(nn.Linear):
    def forward(self, batch):
        scores = super().forward(batch["image"])
        return {"best": scores.max(1) * batch["scale"], "count": (scores > 0).sum()}


@pytest.mark.parametrize("backend", ["paddle", "native"])
def test_a_script_may_prune_the_program_to_find_its_inputs(tmp_path, backend):
    """PaddleDetection does. Under PIR it finds none, and `save` then keeps those that are read."""
    shapes = {"image": [None, 3], "unread": [None, 2], "scale": [None]}
    spec = [{name: dy2st.InputSpec(shape, name=name) for name, shape in shapes.items()}]
    net, stem = Detector(3, 2), str(tmp_path / "model")
    batch = {"image": paddle.rand([4, 3]), "scale": paddle.rand([4])}
    expected = net(batch)
    with dy2st.patch_paddle():
        static = paddle.jit.to_static(net, input_spec=spec, backend=backend)
        static.forward.main_program.clone()._prune(targets=static.forward.outputs)
        paddle.jit.save(static, stem, input_spec=[{}])
    for got, want in zip(paddle.jit.load(stem)(*batch.values()), expected.values(), strict=True):
        np.testing.assert_allclose(got, want, 1e-6)


def test_paddles_high_level_model_exports_and_the_file_fine_tunes(tmp_path):
    net, x = nn.Sequential(nn.Linear(3, 2), nn.Dropout()), paddle.rand([4, 3])
    with dy2st.patch_paddle():
        paddle.Model(net, [dy2st.InputSpec([None, 3], name="x")]).save(
            str(tmp_path / "m"), training=False
        )
        loaded = paddle.jit.load(str(tmp_path / "m"))
        assert isinstance(loaded, paddle.jit.TranslatedLayer) and "0.bias" in loaded.params
    loaded.train()
    for model in (loaded, net.eval()):
        model(x).square().sum().backward()
        paddle.optimizer.SGD(0.1, parameters=model.parameters()).step()
    np.testing.assert_allclose(loaded(x), net(x), 1e-5)


SCRIPT = """\
import sys
import paddle
from paddle.jit import to_static
from beside_the_script import LIMIT


@to_static
def settle(x):
    while x.max() > LIMIT:
        x = x / 2
    return x


if __name__ == "__main__":
    print(sys.argv[1:], settle(paddle.to_tensor([12.0])).item(), settle.main_program is None)
    if "fail" in sys.argv:
        raise KeyError("mine")
    if "exit" in sys.argv:
        sys.exit(7)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.delenv("DY2ST_BACKEND", raising=False)
    (tmp_path / "beside_the_script.py").write_text("LIMIT = 2")
    (tmp_path / "train.py").write_text(SCRIPT)
    return str(tmp_path / "train.py")


@pytest.mark.parametrize("args", [[], ["--backend", "x", "-h"], ["--", "--b=1", "a b"]])
def test_run_gives_the_script_its_arguments_and_a_backend(script, args, capsys):
    before = names(), list(sys.argv), list(sys.path)
    assert main(["run", script, *args]) == main(["run", "--backend", "native", script, *args]) == 0
    assert capsys.readouterr().out == f"{args} 1.5 False\n{args} 1.5 True\n"
    assert (names(), sys.argv, sys.path) == before and "DY2ST_BACKEND" not in os.environ


def test_run_shows_the_scripts_own_traceback(script, capsys):
    assert main(["run", script, "fail"]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert lines[1].startswith(f'  File "{script}"') and lines[-1] == "KeyError: 'mine'"


def test_run_exits_as_the_script_does(script):
    command = [sys.executable, "-m", "dy2st", "run", script, "exit"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (7, "['exit'] 1.5 False\n")


@pytest.mark.parametrize(
    ("args", "text"), [(["absent.py"], "no script absent.py"), ([], "script"), (["--"], "script")]
)
def test_run_needs_a_script(args, text, capsys):
    assert main(["run", *args]) == 2
    assert text in capsys.readouterr().err
