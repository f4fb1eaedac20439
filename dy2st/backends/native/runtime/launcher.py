"""Write the Python function that calls a compiled program.

It is generated, since a loop over the tensors would cost more than a small program does:

    def launch(tensors):
        x0, = tensors
        if not x0.is_contiguous(): x0 = contiguous_copy(x0)
        new = cleared if CHECKS_NAN.value else empty
        results = [new([3], float32_, CPU)]
        run(fail, constants, x0.data_ptr() or 0, results[0].data_ptr())
        return results
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from paddle import Tensor

from ....bridge import buffers
from ....bridge.native_flags import CHECKS_NAN
from ....ir import TensorType
from ....ir.dtypes import itemsize
from ...frozen import once_for_weights
from ..interface import Binary, Interface
from ..sites import Failure
from ..target import Library, address_of, as_builtin, python_function
from .host import Service, service_for

Launcher: TypeAlias = Callable[[list[Tensor]], list[Tensor]]
_KEPT_BLOCK = 31 << 20  # bytes


def write_launcher(binary: Binary, numbers: Collection[int] = ()) -> Launcher:
    """The results in `numbers` come back as ints, which spares making a tensor for each."""
    imports = {name: python_function(name) for name in binary.imports}
    if binary.is_threaded:
        from .threads import start_pool  # It imports the emitter.

        imports |= start_pool()
    library, interface = Library(binary.code, binary.entry, imports), binary.interface
    services = [service_for(site) for site in binary.sites]
    results = [
        f"new({[*kind.shape]}, {kind.dtype}_, CPU)" if kind else "None"
        for kind in interface.results
    ]
    for position, receiver in interface.receivers.items():
        results[position] = f"x{receiver}"
    cells = [at for at in interface.allocated if at in numbers]
    for position in cells:
        results[position] = "c_int64()"
    words = ", ".join(_words(interface, cells))
    names = "".join(f"x{position}, " for position in range(len(interface.inputs)))
    host = f"partial(serve, [{names}{'None, ' * binary.held_count}], results)"
    only_fails = all(isinstance(site, Failure) for site in binary.sites)
    lines = [
        "def launch(tensors):",
        f"[{names}] = tensors",
        *_preparations(interface),
        "new = cleared if CHECKS_NAN.value else empty",
        f"results = [{', '.join(results)}]",
        f"run({'fail' if only_fails else host}, constants, {words})",
        *(f"results[{at}] = results[{at}].value" for at in cells),
        "return results",
    ]
    addresses = [array.ctypes.data for array in binary.constants]
    table = struct.pack(f"{len(addresses)}P", *addresses)
    kinds = [*interface.results, *(one.type for one in interface.inputs)]
    if sum((kind.size or 0) * itemsize(kind.dtype) for kind in kinds if kind) < 2 * _KEPT_BLOCK:
        _keep_freed_memory()
    buffers.warm_up()
    dtypes = {kind.dtype for kind in kinds if kind}
    scope = {
        **{f"{dtype}_": buffers.paddle_dtype(dtype) for dtype in dtypes},
        "CPU": buffers.CPU,
        "CHECKS_NAN": CHECKS_NAN,
        "addressof": ctypes.addressof,
        "c_int64": ctypes.c_int64,
        "cleared": buffers.cleared,
        "empty": buffers.empty,
        "contiguous_copy": buffers.contiguous_copy,
        "check": functools.partial(_check, interface),
        "partial": functools.partial,
        "serve": functools.partial(_serve, services),
        "fail": functools.partial(_serve, services, [], []),
        "constants": address_of(table),
        "run": as_builtin(library),
        "kept_alive": (table, binary.constants),
    }
    exec(compile("\n    ".join(lines), "<dy2st launcher>", "exec"), scope)
    launch: Launcher = scope.pop("launch")
    return launch


@functools.cache
def _keep_freed_memory() -> None:
    """Without this, each call of a model would fault its buffers in again.

    glibc returns free memory to the system once there is twice as much as the largest block that
    it has seen freed. It counts blocks of up to 32 MB. A program that handles more than twice
    that in each call would gain little, and its peak would rise.
    """
    np.empty(_KEPT_BLOCK, "uint8")


def with_frozen(
    prepare: Launcher, main: Launcher, positions: Sequence[int], count: int
) -> Launcher:
    """Prepare on the first call, and again when other tensors are given as the weights."""
    _keep_freed_memory()
    others = sorted(set(range(count)).difference(positions))
    prepared = once_for_weights(prepare, positions)
    return lambda tensors: main([*map(tensors.__getitem__, others), *prepared(tensors)])


def _preparations(interface: Interface) -> Iterator[str]:
    for position, one in enumerate(interface.inputs):
        if not one.is_opaque:
            if not one.is_guarded:
                x, dtype = f"x{position}", f"{one.type.dtype}_"
                differs = f"{_is_misshapen(x, one.type)} or {x}.dtype is not {dtype}"
                yield f"if {differs}: check({position}, {x})"
            yield f"if not x{position}.is_contiguous(): x{position} = contiguous_copy(x{position})"


def _is_misshapen(x: str, kind: TensorType) -> str:
    """
    >>> _is_misshapen("x", TensorType("float32", (None, 4)))
    'len(shape := x.shape) != 2 or shape[1] != 4'
    """
    if None not in kind.shape:
        return f"{x}.shape != {[*kind.shape]}"
    sizes = (f"shape[{axis}] != {n}" for axis, n in enumerate(kind.shape) if n is not None)
    return " or ".join([f"len(shape := {x}.shape) != {len(kind.shape)}", *sizes])


def _words(interface: Interface, cells: Collection[int]) -> Iterator[str]:
    """The expression for each of the program's `arguments` and `results`."""
    for position, one in enumerate(interface.inputs):
        yield "0" if one.is_opaque else f"x{position}.data_ptr() or 0"
    for position, one in enumerate(interface.inputs):
        for axis, size in enumerate(one.type.shape):
            if size is None:
                yield "0" if one.is_opaque else f"x{position}.shape[{axis}]"
    for at in interface.allocated:
        yield f"addressof(results[{at}])" if at in cells else f"results[{at}].data_ptr()"


def _check(interface: Interface, position: int, tensor: Tensor) -> None:
    """Compiled code would read past the end of a tensor that is not what it was made for."""
    one = interface.inputs[position]
    found = buffers.type_of(tensor)
    if not buffers.can_read_as(found, one.type):
        raise ValueError(f"`{one.name}` must be a {one.type}, and is a {found}")


def _serve(
    services: Sequence[Service], held: list[Tensor], results: list[Tensor], site: int, record: int
) -> None:
    services[site](held, results, record)
