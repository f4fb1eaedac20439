"""Open ONNX models in ONNX Runtime, and report its failures at the user's lines."""

from __future__ import annotations

import importlib
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ...errors import Location
from ...ir import Graph

if TYPE_CHECKING:  # These packages are an extra.
    from onnx import ModelProto
    from onnxruntime import InferenceSession

# Protobuf cannot hold more than 2 GiB in one message. The rest is room for the nodes.
INLINE_BYTES = 2_000_000_000
# Shape inference reads small tensors, such as the target of a reshape, only if they are inline.
_SMALL_BYTES = 1024
# A runtime can map a tensor from the file, on any system, if it starts at a multiple of this.
_PAGE_BYTES = 1 << 16
_INDEXING_NODES = (
    *("Gather", "GatherElements", "GatherND"),
    *("ScatterElements", "ScatterND"),
)


def require(package: str, extra: str = "onnx") -> ModuleType:
    """Import a package of one of our extras."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(
            f"this needs the `{package}` package, which cannot be imported ({error}). "
            f"It is in the extra `dy2st[{extra}]`. Install that with "
            f'`pip install ".[{extra}]"` in a clone.',
            name=package,
        ) from error


def open_session(model: bytes | Path, *, arena: bool = True) -> InferenceSession:
    """A CPU session for a serialised model or a file."""
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Every failure is raised as well.
    options.enable_cpu_mem_arena = arena
    options.intra_op_num_threads = thread_count()
    # Idle threads would otherwise spin on, against whatever Paddle runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    source = model if isinstance(model, bytes) else source_of(model)
    return runtime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=0)


def source_of(path: Path) -> str | bytes:
    """A file's path or, since ONNX's libraries take only paths in UTF-8, its contents."""
    try:
        return str(path).encode().decode()
    except UnicodeEncodeError:
        return path.read_bytes()


def open_in_memory(model: ModelProto) -> InferenceSession:
    """A session for a `ModelProto` of any size. A large one loses its weights."""
    if not _is_large(model):
        # A loop makes many small tensors, which `malloc` serves quicker than the arena does.
        has_loop = any(node.op_type == "Loop" for node in model.graph.node)
        return open_session(model.SerializeToString(), arena=not has_loop)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write_model(model, Path(folder, "model.onnx"))
        return open_session(Path(folder, "model.onnx"))


def thread_count() -> int:
    """What `OMP_NUM_THREADS` asks for, or 0 to let the runtime choose."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0


def write_model(model: ModelProto, path: Path) -> None:
    """Write a `ModelProto`, moving the weights of a large one out to `<path>.data`."""
    if _is_large(model):
        with open(f"{path}.data", "wb") as file:
            for tensor in model.graph.initializer:
                if len(data := tensor.raw_data) > _SMALL_BYTES:
                    offset = file.seek(-file.tell() % _PAGE_BYTES, os.SEEK_CUR)
                    file.write(data)
                    where = {"location": f"{path.name}.data", "offset": offset, "length": len(data)}
                    for key, value in where.items():
                        tensor.external_data.add(key=key, value=str(value))
                    tensor.data_location = tensor.EXTERNAL
                    tensor.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())


def _is_large(model: ModelProto) -> bool:
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer) > INLINE_BYTES


def locations(graph: Graph) -> set[Location]:
    return {op.location for op in graph.body.walk() if op.location is not None}


def blame(error: Exception, candidates: Iterable[Location]) -> Location | None:
    """The line of the innermost node that an error quotes: a node's name holds its line."""
    text = str(error)
    quoted = {
        match.start(): location
        for location in candidates
        for match in re.finditer(rf"(?<![^\W_]){re.escape(str(location))}(?!\d)", text)
    }
    return quoted[max(quoted)] if quoted else None


def failed_check(error: Exception) -> tuple[str, str] | None:
    """The type and text of the exception that the failing node stands for, if it is a `raise`."""
    found = re.search(r"Name:'raise (\w+): (.*?)(?: \([^()]*:\d+\))? #\d+' ", str(error), re.DOTALL)
    return (found[1], found[2]) if found else None


def is_index_error(error: Exception) -> bool:
    """Whether a node that indexes rejected its operands. Only the text says which node failed."""
    nodes = re.findall(r"while running (\w+) node\. Name:", str(error))
    return bool(nodes) and nodes[-1] in _INDEXING_NODES


def reason(error: Exception) -> str:
    """An error of ONNX Runtime's, less the nodes around the failing one and its C++ source line."""
    if check := failed_check(error):
        return ": ".join(check)
    text = str(error).rpartition("Status Message: ")[2]
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    return " ".join(re.sub(r"\S+\.(?:cc|h):\d+ .* was false\. ", "", text).split())
