"""From `FILE.py:NAME`, `module:NAME` or a saved model to the object that it names."""

from __future__ import annotations

import ast
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import paddle

from ..export.loading import identify, load
from ..export.sniffing import SUFFIXES

# A path may hold colons and parentheses, and so may the arguments of a call.
_IN_FILE = re.compile(r"(.+?\.py):([\w.]+)(\(.*\))?", re.DOTALL)
_IN_MODULE = re.compile(r"([^(]+):([^:(]+)(\(.*)?", re.DOTALL)


class UsageError(Exception):
    """The command line asks for what cannot be had."""


def saved_model(target: str, format: str | None = None) -> tuple[Path, str] | None:
    """The file and the format of a target that is a saved model, and not Python."""
    is_saved = os.path.exists(target) or os.path.isfile(f"{target}.json")
    if target.endswith(".py") or not (is_saved or format or Path(target).suffix in SUFFIXES):
        return None
    return None if ":" in target and not is_saved else identify(Path(target), format)


def find(target: str, *, build: bool = True, format: str | None = None) -> Callable[..., object]:
    """Import the subject that a target names.

    NAME may be dotted, and may end in a call with literal arguments, such as `Net(8)`. A class
    stands for an object made without arguments or, without `build`, for its method.
    """
    if build and (saved := saved_model(target, format)):
        if saved[1] != "paddle":
            raise UsageError(f"{target} is no Paddle model, so it cannot be read into a graph")
        return load(saved[0], format="paddle")
    if not (match := _IN_FILE.fullmatch(target) or _IN_MODULE.fullmatch(target)):
        raise UsageError(f"{target!r} is neither FILE.py:NAME nor module:NAME")
    where, name, call = match.groups()
    args, kwargs = _literal_arguments(name + call) if call else ([], {})
    found: Any = _run_file(Path(where)) if where.endswith(".py") else _import(where)
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{where} has no `{name}`")
        found = getattr(found, part)
    if isinstance(found, type) and not build:
        found = getattr(found, "forward" if issubclass(found, paddle.nn.Layer) else "__call__")
    elif callable(found) and (call or isinstance(found, type)):
        found = _made(found, name, args, kwargs)
    if not callable(found):
        raise UsageError(f"`{name}` must be a function or a Layer, not {type(found).__name__}")
    subject: Callable[..., object] = found
    return subject


def load_weights(subject: object, path: str) -> None:
    if not isinstance(subject, paddle.nn.Layer):
        raise UsageError("--weights needs a Layer")
    if not os.path.isfile(path):
        raise UsageError(f"there is no file {path}")
    try:
        weights = dict(paddle.load(path))
    except Exception as error:
        raise UsageError(f"{path} holds no state dict from `paddle.save`") from error
    # Paddle only warns of these, and the model would go on with random weights.
    for name, tensor in subject.state_dict().items():
        if list(getattr(weights.get(name), "shape", [None])) != list(tensor.shape):
            raise UsageError(f"{path} has no `{name}` of shape {list(tensor.shape)}")
    subject.set_state_dict(weights)


def _literal_arguments(text: str) -> tuple[list[object], dict[str, object]]:
    try:
        call: Any = ast.parse(text, mode="eval").body
        keywords = {one.arg: ast.literal_eval(one.value) for one in call.keywords}
        return list(map(ast.literal_eval, call.args)), keywords
    except (SyntaxError, ValueError, AttributeError):
        raise UsageError(f"{text!r} is not a call with literal arguments") from None


def _made(
    maker: Callable[..., object], name: str, args: list[object], kwargs: dict[str, object]
) -> object:
    try:
        return maker(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # The call got through, so its arguments are not at fault.
        raise UsageError(f"{error}. Give them as in '{name}(8, bias=False)'") from error


def _import(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name} is neither a .py file nor the name of a module")
    _search(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {name}") from error
        raise


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    _search(str(path.absolute().parent))
    name = path.stem.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path.absolute()))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _search(folder: str) -> None:
    """Find the user's other modules, as `python` itself would."""
    if folder not in sys.path:
        sys.path.insert(0, folder)
