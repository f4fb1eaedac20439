"""The machine code of the thread pool: how a kernel's parts are handed out and waited for.

The thread that has a kernel to share claims the pool, and issues one *ticket* for each part. It and
the workers take tickets until none is left. So it never waits for a worker to wake, and if the pool
is claimed already, it runs the whole kernel alone.

The pool is an array of words, of which `Word` names the first few. Then each worker has two:
whether it is asleep, and the lock on which it sleeps.
"""

from __future__ import annotations

import enum

from llvmlite import ir

from .code import ADDRESS, I32, I64, VOID, Code, Register, Variable
from .parts import Part

POOL, WORKER = "dy2st.pool", "dy2st.worker"
FUNCTIONS = ("PyThread_acquire_lock", "PyThread_release_lock")
_TASK = ir.FunctionType(VOID, [ADDRESS, I64, I64])  # (arguments, part, parts)
_YIELDS_BEFORE_SLEEP = 2000  # about a millisecond, which bridges the small kernels of a program


class Word(enum.IntEnum):
    THREADS, CLAIMED, TASK, ARGUMENTS, TICKETS, UNFINISHED, FIRST_WORKER = range(7)


def call_in_parts(code: Code, kernel: ir.Function, arguments: list[Register]) -> None:
    """Call `kernel(*arguments, part, parts)` for every part, on as many threads as are free."""
    record = code.stack(I64, len(arguments))
    for position, argument in enumerate(arguments):
        record.at(I64, position).store(argument)
    code.call(_share(code.module), code.address_of(_task(kernel)), record)


def _task(kernel: ir.Function) -> ir.Function:
    module, name = kernel.module, f"{kernel.name}.task"
    if name not in module.globals:
        code = Code(module, name, VOID, _TASK.args)
        record, *part = code.parameters
        kinds = kernel.ftype.args[: -len(Part._fields)]
        code.call(kernel, *(record.at(I64, n).load(kind) for n, kind in enumerate(kinds)), *part)
        code.finish()
    return module.globals[name]


def _share(module: ir.Module) -> ir.Function:
    if "dy2st.share" not in module.globals:
        code = Code(module, "dy2st.share", VOID, [ADDRESS, ADDRESS])
        code.function.attributes.add("noinline")
        pool, (task, arguments) = _Pool(code), code.parameters
        with code.when(pool.change("xchg", Word.CLAIMED, 1).differs(0)):
            code.call_address(task, _TASK, arguments, 0, 1)
            code.finish()
        threads = pool.read(Word.THREADS)
        pool.word(Word.TASK).store(task)
        pool.word(Word.ARGUMENTS).store(arguments)
        pool.change("xchg", Word.UNFINISHED, threads)
        pool.change("xchg", Word.TICKETS, threads)
        with code.range(Word.FIRST_WORKER, Word.FIRST_WORKER + 2 * (threads - 1), 2) as worker:
            with code.when(pool.change("xchg", worker, 0).differs(0)):
                code.call_external(
                    "PyThread_release_lock", VOID, pool.word(worker + 1).load(ADDRESS)
                )
        pool.run_parts()
        with code.repeat(lambda: pool.read(Word.UNFINISHED) > 0):
            code.call_external("sched_yield", I32)
        pool.change("xchg", Word.CLAIMED, 0)
        code.finish()
    return module.globals["dy2st.share"]


def write_worker() -> ir.Module:
    """`worker(words)` never returns. `words` is the address of its own two."""
    code = Code(ir.Module(), WORKER, VOID, [ADDRESS])
    code.function.linkage = ""
    pool, [own], patience = _Pool(code), code.parameters, Variable(code.integer(0))
    with code.repeat(lambda: code.integer(0).equals(0)):
        with code.when(patience.get().equals(0)):
            code.builder.atomic_rmw("xchg", own.value, I64(1), "seq_cst")
            code.call_external(
                "PyThread_acquire_lock", I32, own.load(ADDRESS, 1), code.typed(1, I32)
            )
            patience.set(_YIELDS_BEFORE_SLEEP)
        with code.when(pool.read(Word.TICKETS) > 0):
            pool.run_parts()
            patience.set(_YIELDS_BEFORE_SLEEP)
        code.call_external("sched_yield", I32)
        patience.set(patience.get() - 1)
    code.finish()
    return code.module


class _Pool:
    """The pool's words, inside one function."""

    def __init__(self, code: Code) -> None:
        self._code = code
        if POOL not in code.module.globals:
            ir.GlobalVariable(code.module, I64, POOL).type = ADDRESS
        self._start = Register(code, code.module.globals[POOL])

    def word(self, number: int | Register) -> Register:
        return self._start.at(I64, number if isinstance(number, Register) else int(number))

    def read(self, number: int) -> Register:
        value = self._code.builder.load_atomic(self.word(number).value, "acquire", 8, typ=I64)
        return Register(self._code, value)

    def change(self, how: str, number: int | Register, operand: int | Register) -> Register:
        """Apply one of LLVM's atomic updates, and return what the word was before."""
        code, address = self._code, self.word(number).value
        return Register(
            code, code.builder.atomic_rmw(how, address, code.integer(operand).value, "seq_cst")
        )

    def run_parts(self) -> None:
        """A ticket keeps the kernel unfinished, so its task and arguments stay as they are."""
        code, ticket = self._code, Variable(self._code.integer(0))

        def take() -> Register:
            ticket.set(self.change("sub", Word.TICKETS, 1))
            return ticket.get() > 0

        with code.repeat(take):
            task, arguments = (self.word(at).load(ADDRESS) for at in (Word.TASK, Word.ARGUMENTS))
            threads = self.read(Word.THREADS)
            code.call_address(task, _TASK, arguments, threads - ticket.get(), threads)
            self.change("sub", Word.UNFINISHED, 1)
