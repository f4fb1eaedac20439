"""The routines that give slots their buffers from the heap.

Such a slot is two words: the address of its buffer, or null, and its capacity.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable

from llvmlite import ir

from .code import ADDRESS, I8, I32, I64, VOID, Code, Register

SLOT = ir.ArrayType(I64, 2)
ALIGNMENT = 64
_FEWEST_IN_HUGE_PAGES = 4 << 20  # bytes
_MOST_GROWN_FAST = 1 << 20  # bytes
_CANARY = 0xFF  # As a float it is a NaN, so reading it shows too.


class Heap:
    """Buffers from `malloc`, with the address that it gave in the word before each."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module

    @property
    def reserve(self) -> ir.Function:
        """`reserve(slot, bytes, kept)`: a buffer that starts with `kept` bytes of the old one.

        It is null if there is no memory, and the slot then stays as it was.
        """
        return self._routine("reserve", self._write_reserve, ADDRESS, [ADDRESS, I64, I64])

    @property
    def release_all(self) -> ir.Function:
        """`release_all(slots, count)`"""
        return self._routine("release_all", self._write_release_all, VOID, [ADDRESS, I64])

    def _routine(
        self, name: str, write: Callable[[Code], None], result: ir.Type, parameters: list[ir.Type]
    ) -> ir.Function:
        if f"dy2st.{name}" not in self._module.globals:
            code = Code(self._module, f"dy2st.{name}", result, parameters)
            code.function.attributes.add("noinline")
            write(code)
        return self._module.globals[f"dy2st.{name}"]

    def _write_reserve(self, code: Code) -> None:
        slot, size, kept = code.parameters
        old, capacity = slot.load(ADDRESS), slot.load(I64, 1)
        with code.when(self._suits(capacity, size) & ~old.is_null, likely=True):
            code.finish(old)
        grown = self._capacity(capacity, size)
        new = self._allocate(grown)
        with code.when(~new.is_null):
            with code.when(~old.is_null):
                new.copy_from(old, code.intrinsic("smin", kept, size))
                self._release(old, capacity)
            slot.store(new)
            slot.store(grown, 1)
        code.finish(new)

    def _write_release_all(self, code: Code) -> None:
        slots, count = code.parameters
        with code.range(0, count) as number:
            slot = slots.at(SLOT, number)
            with code.when(~(buffer := slot.load(ADDRESS)).is_null):
                self._release(buffer, slot.load(I64, 1))
        code.finish()

    def _suits(self, capacity: Register, size: Register) -> Register:
        return size <= capacity

    def _capacity(self, old: Register, size: Register) -> Register:
        """Doubling keeps the cost of a tensor that grows linear in its size.

        A small buffer grows faster, since each copy of it pushes a loop's data out of the cache.
        """
        code = size.code
        ample = code.intrinsic("smin", 8 * old, _MOST_GROWN_FAST)
        return code.intrinsic("smax", size, code.intrinsic("smax", 2 * old, ample))

    def _allocate(self, size: Register) -> Register:
        code = size.code
        block = code.call_external("malloc", ADDRESS, size + ALIGNMENT)
        with code.when(block.is_null, likely=False):
            code.finish(block)
        buffer = block.at(I8, ALIGNMENT - (block.convert("ptrtoint", I64) & (ALIGNMENT - 1)))
        buffer.store(block, -1)
        ask_for_huge_pages(buffer, size)
        return buffer

    def _release(self, buffer: Register, size: Register) -> None:
        buffer.code.call_external("free", VOID, buffer.load(ADDRESS, -1))


class GuardedHeap(Heap):
    """For tests: an access outside a buffer ends the process.

    Each buffer has exactly the size asked for, and ends where an unreadable page starts. Before it
    lie canaries, which are checked on release, and another such page.
    """

    def _suits(self, capacity: Register, size: Register) -> Register:
        return size.equals(capacity)

    def _capacity(self, old: Register, size: Register) -> Register:
        return size

    def _allocate(self, size: Register) -> Register:
        code, usable = size.code, _usable(size)
        nothing, flags = code.typed(0, I32), code.typed(mmap.MAP_PRIVATE | mmap.MAP_ANON, I32)
        null, no_file = code.integer(0).convert("inttoptr", ADDRESS), code.typed(-1, I32)
        length = usable + 2 * mmap.PAGESIZE
        block = code.call_external("mmap", ADDRESS, null, length, nothing, flags, no_file, 0)
        start, access = block.at(I8, mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE
        opened = code.call_external("mprotect", I32, start, usable, code.typed(access, I32))
        with code.when(opened.differs(0)):
            code.finish(null)
        start.fill(_CANARY, usable)
        return start.at(I8, usable - size)

    def _release(self, buffer: Register, size: Register) -> None:
        code, usable = size.code, _usable(size)
        start = buffer.at(I8, size - usable)
        with code.range(0, ALIGNMENT) as back:
            with code.when(buffer.load(I8, -1 - back).differs(_CANARY)):
                code.call_external("llvm.trap", VOID)
        code.call_external("munmap", I32, start.at(I8, -mmap.PAGESIZE), usable + 2 * mmap.PAGESIZE)


def ask_for_huge_pages(buffer: Register, size: Register) -> None:
    """Faulting a new buffer in by small pages takes longer than most kernels do to fill it."""
    if sys.platform == "linux":
        code = size.code
        with code.when(size >= _FEWEST_IN_HUGE_PAGES, likely=False):
            start = buffer.at(
                I8, mmap.PAGESIZE - (buffer.convert("ptrtoint", I64) & (mmap.PAGESIZE - 1))
            )
            advice = code.typed(mmap.MADV_HUGEPAGE, I32)
            code.call_external("madvise", I32, start, size - 2 * mmap.PAGESIZE, advice)


def _usable(size: Register) -> Register:
    return (size + ALIGNMENT + mmap.PAGESIZE - 1) & -mmap.PAGESIZE
