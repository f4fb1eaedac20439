"""A Markdown report from which someone else can reproduce a mismatch."""

from __future__ import annotations

import inspect
import os
import platform
import re
import textwrap
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ..decorator import to_static
from ..errors import ConversionError
from ..export.files import replacing
from ..static_function import source_function

_PACKAGES = ("dy2st", "llvmlite", "numpy", "onnx", "onnxruntime")
_LARGEST_LITERAL = 256


def write_report(
    path: Path,
    problem: str,
    subject: object,
    inputs: Sequence[tuple[object, ...]],
    options: Mapping[str, object],
) -> None:
    """Write the report to `path`, and large inputs and a Layer's weights beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sections = {
        "Difference": _fenced(problem, "text"),
        "Versions": _fenced(_versions(), "text"),
        "Source": _fenced(_source(subject), "python"),
        "Transformed code": _fenced(_transformed(subject), "python"),
        "To reproduce": _fenced(_script(path, subject, inputs, options), "python"),
    }
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())
    with replacing(path) as draft:
        draft.write_text(f"# Converted code differs from eager\n{body}", encoding="utf-8")


def _fenced(text: str, language: str) -> str:
    """A code block that no backticks in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _versions() -> str:
    lines = [f"Python {platform.python_version()} on {platform.platform()}"]
    lines.append(f"paddle {paddle.__version__} on {paddle.get_device()}")
    lines += [f"{p} {found.version}" for p in _PACKAGES for found in metadata.distributions(name=p)]
    if backend := os.environ.get("DY2ST_BACKEND"):
        lines.append(f"DY2ST_BACKEND={backend}")
    return "\n".join(dict.fromkeys(lines))


def _source(subject: object) -> str:
    try:
        return textwrap.dedent(inspect.getsource(source_function(subject)))
    except (OSError, ConversionError):
        return "# The source is not available."


def _transformed(subject: object) -> str:
    try:
        return str(to_static(source_function(subject)).code)
    except ConversionError as error:
        return textwrap.indent(str(error), "# ")


def _script(
    path: Path, subject: object, inputs: Sequence[tuple[object, ...]], options: Mapping[str, object]
) -> str:
    arrays: dict[str, Any] = {}
    calls = [f"    {_literal(args, arrays)}," for args in inputs]
    lines = ["from math import inf, nan", "", "import dy2st", "import numpy as np", "import paddle"]
    lines += ["", "# `subject` is the function or Layer above."]
    if isinstance(subject, paddle.nn.Layer):
        weights = path.with_suffix(".pdparams")
        paddle.save(subject.state_dict(), str(weights))
        lines.append(f"subject.set_state_dict(paddle.load({weights.name!r}))")
        lines.append("subject.train()" if subject.training else "subject.eval()")
    if arrays:
        np.savez(path.with_suffix(".npz"), **arrays)
        lines.append(f"arrays = np.load({path.with_suffix('.npz').name!r})")
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    lines += ["inputs = [", *calls, "]", f"dy2st.testing.assert_same(subject, inputs{keywords})"]
    return "\n".join(lines)


def _literal(value: object, arrays: dict[str, Any]) -> str:
    """Python that rebuilds `value`. Arrays too large to read are added to `arrays`."""
    if isinstance(value, paddle.Tensor):
        return f"paddle.to_tensor({_literal(value.numpy(), arrays)})"
    if isinstance(value, np.ndarray):
        if 0 < value.size <= _LARGEST_LITERAL:
            return f"np.array({value.tolist()!r}, {value.dtype.name!r})"
        arrays[name := f"input_{len(arrays)}"] = value
        return f"arrays[{name!r}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{k!r}: {_literal(v, arrays)}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        items = ", ".join(_literal(item, arrays) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)
