"""The processor that code is generated for, and the way from an LLVM module to running code."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import struct
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import llvmlite.binding as llvm
from llvmlite import ir

from ...concurrency import forks

_METH_FASTCALL = 0x80
_MOST_THREADS = 256
_library_numbers = itertools.count()
_LOCK = forks.guarded(threading.Lock())  # llvmlite's modules share one LLVM context.
# llvmlite holds this in each call of LLVM, and so wherever one of its objects is collected.
forks.guarded(llvm.ffi.lib._lock._lock, is_innermost=True)


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # as LLVM lists them: "+avx2,-avx512f"
    is_threaded: bool = False  # whether large kernels are shared with the thread pool

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @functools.cached_property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86") and not self.has("avx512f") else 32

    @functools.cached_property
    def _machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, reloc="pic", codemodel="small"
        )

    def compile(self, module: ir.Module) -> bytes:
        """Optimise a module, and return its object code.

        Its loops are vectorised already, so LLVM's slowest passes are not needed.
        """
        text = str(module)
        with _LOCK:
            machine, parsed = self._machine, llvm.parse_assembly(text)
            parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
            parsed.verify()
            options = llvm.create_pipeline_tuning_options(speed_level=1)
            options.loop_vectorization = options.slp_vectorization = False
            options.loop_unrolling, options.loop_interleaving = True, False
            with llvm.create_pass_builder(machine, options) as passes:
                passes.getModulePassManager().run(parsed, passes)
            return bytes(machine.emit_object(parsed))


@functools.cache
def this_processor() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, thread_count() > 1)


@functools.cache
def thread_count() -> int:
    """`OMP_NUM_THREADS` may list a count for each level of nesting. The first is ours."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(max(int(first), 1), _MOST_THREADS) if first.isdecimal() else 1


class Library:
    """Object code that is loaded into this process, for as long as this object lives."""

    def __init__(self, code: bytes, entry: str, imports: Mapping[str, int] = {}) -> None:
        """The C library is at hand. `imports` gives the addresses of any other functions."""
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        with _LOCK:
            name = f"dy2st{next(_library_numbers)}"
            self._tracker = builder.export_symbol(entry).link(_linker(), name)
        self.address: int = self._tracker[entry]


def as_builtin(library: Library) -> Callable[..., object]:
    """The entry of a library as a builtin function, which is several times cheaper than ctypes'."""
    name = b"run"
    definition = struct.pack("PPiP", address_of(name), library.address, _METH_FASTCALL, 0)
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p)
    # A builtin keeps its `self` alive, and nothing else.
    builtin: Callable[..., object] = kind(python_function("PyCFunction_NewEx"))(
        definition, (definition, name, library), None
    )
    return builtin


def address_of(data: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def python_function(name: str) -> int:
    """The address of a function of Python's C API."""
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    assert address is not None
    return address


@functools.cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()
