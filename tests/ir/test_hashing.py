import os
import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

from dy2st.ir.hashing import fingerprint
from dy2st.ir.text import parse
from dy2st.tracing.snapshot import snapshot

TEXT = """
(%x: float32[2], %y: float32[2]) {
  %c: float32[] = constant(value=0.0)
  %z: float32[2] = pd_op.subtract(%x, %y)
  %s: float32[2] = pd_op.scale(%z, %c, bias=0.0, bias_after_scale=True)
} -> %s"""


def countdown(x, n):
    while n > 0:
        x, n = paddle.nn.functional.softmax(x.astype("float64")).astype("float32"), n - 1
        if x.sum() > 9:
            raise ValueError("too large")
    print(x)
    return x + paddle.ones([3]) * paddle.to_tensor(np.arange(3, dtype="float32"))


def traced():
    return snapshot(countdown, [InputSpec([None, 3]), InputSpec([], "int64")]).graph


def test_another_process_finds_the_same_hash():
    program = "from tests.ir.test_hashing import *; print(fingerprint(traced()))"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split()[-1] == fingerprint(traced()) == fingerprint(traced().copy())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("value=0.0", "value=-0.0"),
        ("bias=0.0", "bias=-0.0"),
        ("subtract(%x, %y)", "subtract(%y, %x)"),
        ("subtract", "add"),
        ("[2]", "[?]"),
        ("-> %s", "-> %z"),
    ],
)
def test_any_change_of_meaning_changes_the_hash(old, new):
    assert fingerprint(parse(TEXT.replace(old, new))) != fingerprint(parse(TEXT))


def test_names_do_not_change_the_hash():
    assert fingerprint(parse(TEXT.replace("%x", "%w"))) == fingerprint(parse(TEXT))
