"""Turn Paddle dygraph code into one static program that does what the Python does."""

import warnings

with warnings.catch_warnings():
    # Paddle says this on import, of a compiler that only its C++ extensions use.
    warnings.filterwarnings("ignore", "No ccache found")
    from paddle.static import InputSpec

from . import testing
from .decorator import (
    enable_to_static,
    ignore_module,
    not_to_static,
    set_code_level,
    set_verbosity,
    to_static,
)
from .errors import ConversionError, LoadError, UndefinedVarError
from .export import export_onnx, formats, load, save
from .tools import explain
from .tracing.specs import Dim

__all__ = [
    "ConversionError",
    "Dim",
    "InputSpec",
    "LoadError",
    "UndefinedVarError",
    "enable_to_static",
    "explain",
    "export_onnx",
    "formats",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_code_level",
    "set_verbosity",
    "testing",
    "to_static",
]
