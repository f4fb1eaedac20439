import itertools
import linecache
import math
import warnings

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import dy2st
from dy2st.testing import assert_same

_numbers = itertools.count()


@pytest.fixture
def define(tmp_path):
    """Make a function, with a source file, from its parameters and the statements of its body."""

    def define(parameters, body, **names):
        *statements, result = body.split("; ")
        lines = [f"def subject({parameters}):", *statements, f"return {result}"]
        path = tmp_path / f"subject_{next(_numbers)}.py"
        path.write_text("\n    ".join(lines) + "\n")
        linecache.checkcache(str(path))
        scope = {"__name__": path.stem, "paddle": paddle, "np": np, "math": math, **names}
        scope["F"] = paddle.nn.functional
        exec(compile(path.read_text(), path, "exec"), scope)
        return scope["subject"]

    return define


@pytest.fixture
def same(define):
    """Compare a snippet with eager mode. A tuple gives several values for an argument.

    `; ` separates the snippet's statements, and the last is the expression that is compared.
    """

    def same(body, *, dynamic=False, grad=False, captured=None, **arguments):
        columns = [data if isinstance(data, tuple) else (data,) for data in arguments.values()]
        rows = [tuple(map(paddle.to_tensor, row)) for row in itertools.product(*columns)]
        subject = define(", ".join(arguments), body, **captured or {})
        if dynamic:
            specs = [InputSpec([None] * tensor.ndim, tensor.dtype) for tensor in rows[0]]
            subject = dy2st.to_static(subject, input_spec=specs)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Every eager call failed")
            assert_same(subject, rows, grad=grad)

    return same
