"""Turn Paddle dygraph code into one static program that does what the Python does."""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

with warnings.catch_warnings():
    # Paddle says this on import, of a compiler that only its C++ extensions use.
    warnings.filterwarnings("ignore", "No ccache found")
    from paddle.jit import marker
    from paddle.static import InputSpec

from .decorator import (
    enable_to_static,
    ignore_module,
    not_to_static,
    set_code_level,
    set_verbosity,
    to_static,
)
from .errors import ConversionError, LoadError, UndefinedVarError
from .operators.in_python import in_python
from .patching import patch_paddle
from .tracing.specs import Dim

if TYPE_CHECKING:
    from . import testing
    from .export import TranslatedLayer, export_onnx, formats, load, save
    from .tools import explain, profile

__all__ = [
    "ConversionError",
    "Dim",
    "InputSpec",
    "LoadError",
    "TranslatedLayer",
    "UndefinedVarError",
    "enable_to_static",
    "explain",
    "export_onnx",
    "formats",
    "ignore_module",
    "in_python",
    "load",
    "marker",
    "not_to_static",
    "patch_paddle",
    "profile",
    "save",
    "set_code_level",
    "set_verbosity",
    "testing",
    "to_static",
]

# Imported on first use, so that a program that only converts does not wait for them.
_HOMES = {
    **dict.fromkeys(["explain", "profile"], ".tools"),
    **dict.fromkeys(["TranslatedLayer", "export_onnx", "formats", "load", "save"], ".export"),
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module(".testing", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
