"""Keep compiled programs on disk, so that a later process need not compile them.

An entry is a digest, and then the pickle that it is the digest of. A pickle names the ops,
variables and locations of its graph by their positions. So whoever loads it gets its own, with its
own lines and the actions of its own `print`s.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import platformdirs

from ...ir import Graph
from ...ir.hashing import fingerprint
from .interface import Binaries

MOST_BYTES = 1 << 30
_SUFFIX, _DIGEST_SIZE = ".dy2st", hashlib.sha256().digest_size


def cached(graph: Graph, options: object, translate: Callable[[], Binaries]) -> Binaries:
    """What `translate` makes of the graph. `options` is all else that it depends on."""
    folder = Path(os.environ.get("DY2ST_CACHE_DIR") or platformdirs.user_cache_dir("dy2st"))
    if not _is_usable(folder):
        return translate()
    inputs = [(one.name, one.is_guarded, one.receives) for one in graph.inputs]
    key = repr((_compiler(), fingerprint(graph), inputs, options)).encode()
    path, parts = folder / f"{hashlib.sha256(key).hexdigest()}{_SUFFIX}", _parts_of(graph)
    if (data := _read(path)) is not None:
        return _loads(data, parts)
    binaries = translate()
    with contextlib.suppress(OSError):
        _write(path, _dumps(binaries, parts))
        _prune(folder)
    return binaries


@functools.cache
def _compiler() -> object:
    """What tells this compiler from any other. A checkout changes while its version stays."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest(), llvm.llvm_version_info, np.__version__


# Files


def _is_usable(folder: Path) -> bool:
    """Whoever can write an entry can run code in this process, so nobody else may."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return False
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _sealed(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest() + data


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return entry[_DIGEST_SIZE:] if entry == _sealed(path, entry[_DIGEST_SIZE:]) else None


def _write(path: Path, data: bytes) -> None:
    """Another process finds the whole entry or none. `_prune` deletes what a failure leaves."""
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as file:
        file.write(_sealed(path, data))
    os.replace(file.name, path)


def _prune(folder: Path) -> None:
    """Keep the entries that were used last."""
    entries, room = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}, MOST_BYTES
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        room -= entries[path].st_size
        if room < 0:
            path.unlink(missing_ok=True)


# Pickles


def _parts_of(graph: Graph) -> list[object]:
    parts: list[object] = [var for block in graph.body.all_blocks() for var in block.args]
    for op in graph.body.walk():
        parts += [op, op.location, *op.results]
    return parts


def _dumps(binaries: Binaries, parts: list[object]) -> bytes:
    positions = {id(part): at for at, part in enumerate(parts) if part is not None}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return positions.get(id(value))

    Pickler(file := io.BytesIO()).dump(binaries)
    return file.getvalue()


def _loads(data: bytes, parts: list[object]) -> Binaries:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> object:
            return parts[position]

    binaries: Binaries = Unpickler(io.BytesIO(data)).load()
    return binaries
