"""Files: writing a converted function for deployment, and opening one again."""

from .loading import formats, load
from .onnx_format import export_onnx
from .paddle.saving import save
from .translated import TranslatedLayer

__all__ = ["TranslatedLayer", "export_onnx", "formats", "load", "save"]
