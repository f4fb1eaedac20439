"""Write a planned graph as the function that Python calls.

    run(host, constants, *arguments, *results)

It has the signature of a builtin of the `METH_FASTCALL` kind. All but `host` are ints: the address
of a table of the constants' addresses, an address or a size for each of the graph's arguments, and
the address of each result that the caller has allocated. It lets go of the GIL while it runs.

Whatever needs Python happens at a *site*: `host(site, record)` is called with the site's number and
the address of a few words, which pass addresses and sizes both ways. If it raises, the function
frees its buffers and passes the exception on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from llvmlite import ir

from ....graph.lower.decompose.folding import Array
from ....ir import Block, Op, Var, dtypes
from ....ir.sizes import Size, estimate, product, sizes_of
from ..array_ops import count_of, is_single, unknown_sizes
from ..kernels import Kernel, Product
from ..lowering import Lowered
from ..memory import Plan
from ..sites import Delivery, Destination, Failure, Invocation, Site, Source
from ..target import Target
from . import elements, python_api, sharing, sorting, vectors
from .code import ADDRESS, BIT, F64, I64, VOID, Code, Register, Variable
from .heap import GuardedHeap, Heap, ask_for_huge_pages
from .loops import LoopWriter
from .parts import Part, is_divisible
from .products import ProductWriter
from .slots import Slots
from .vectorization import INSTRUCTION

ENTRY = "run"
# Loops look for Ctrl-C whenever they have done this much work, which takes some tens of
# milliseconds. More often, and a busy Python thread would make them wait for the GIL.
_WORK_BETWEEN_POLLS = 1 << 30
_WORK_OF_AN_ITERATION = 4 * INSTRUCTION
_WORK_OF_SORTING_A_KEY = 64 * INSTRUCTION
_LEAST_SHARED_WORK = 1 << 19  # some microseconds, of which handing out the parts takes one
_MOST_BYTES = 2**60

# Encloses the writing of each op, and may add code before and after it.
Probe: TypeAlias = Callable[[Code, Op], AbstractContextManager[None]]


@dataclass
class Program:
    module: ir.Module
    sites: list[Site] = field(default_factory=list)
    constants: list[Array] = field(default_factory=list)
    held_count: int = 0  # the results of calls that Python may have to hold at once
    is_threaded: bool = False


def write_program(
    lowered: Lowered,
    plan: Plan,
    target: Target,
    *,
    guarded: bool = False,
    probe: Probe | None = None,
) -> Program:
    """With `guarded`, buffers come from a `GuardedHeap`."""
    return _Writer(lowered, plan, target, guarded, probe).write()


class _Compiled(NamedTuple):
    function: ir.Function  # `kernel(out, *operands, *symbols)`, and then a `Part` if `is_shared`
    work: Size  # in the kernel's own symbols
    is_shared: bool


class _Writer:
    def __init__(
        self, lowered: Lowered, plan: Plan, target: Target, guarded: bool, probe: Probe | None
    ) -> None:
        self._body, self._opaque, self._plan = lowered.graph.body, lowered.opaque, plan
        self._interface, self._target, self._probe = lowered.interface, target, probe
        self._program = Program(ir.Module(), held_count=len(set(plan.handles.values())))
        inputs = self._body.args[: len(self._interface.inputs)]
        self._held = {var: position for position, var in enumerate(inputs)}
        self._held |= {var: len(inputs) + handle for var, handle in plan.handles.items()}
        module = self._program.module
        self._kernels: dict[tuple[Kernel, tuple[ir.Type, ...]], _Compiled] = {}
        self._code = code = Code(module, ENTRY, ADDRESS, [ADDRESS, ADDRESS, I64])
        code.function.linkage = ""
        self._host = code.parameters[1].load(ADDRESS)
        count = 1 + len(self._body.args) + len(self._interface.allocated)
        given = (code.parameters[1].load(ADDRESS, 1 + n) for n in range(count))
        self._constants, *self._arguments = map(python_api.integer_of, given)
        self._values: dict[Var, Register] = {}  # of the variables that are in registers
        self._addresses: dict[Var, Register] = {}
        self._symbols: dict[str, Register] = {}
        self._work: Size | None = None  # of the current block so far, if it is in a loop

        self._slots = Slots(code, plan, (GuardedHeap if guarded else Heap)(module))
        self._record = code.stack(I64, _record_length(self._body))
        self._thread = code.stack(ADDRESS)  # what Python gave for the GIL
        self._fuel = Variable(code.integer(_WORK_BETWEEN_POLLS))
        self._failed_site = Variable(code.integer(0))
        self._failure, self._exit = ir.Block(code.function), ir.Block(code.function)
        self._call_host = python_api.write_host_call(module)
        self._poll = python_api.write_poll(module)

    def write(self) -> Program:
        code, body = self._code, self._body
        has_succeeded = Variable(code.typed(0, BIT))
        python_api.release_gil(self._thread)
        outputs = self._read_arguments()
        self._addresses.update({var: outputs[at] for var, at in self._plan.direct.items()})
        for position in self._interface.allocated:
            ask_for_huge_pages(outputs[position], self._bytes(body.results[position]))
        self._block(body)
        for position, var in enumerate(body.results):
            if position not in outputs:
                self._visit(Delivery(position, self._source(var)), [var])
        for position, var in enumerate(body.results):
            if position in outputs and self._plan.direct.get(var) != position:
                self._store(outputs[position], var)
        has_succeeded.set(1)

        code.continue_at(self._failure, self._exit)
        code.call(self._call_host, self._thread, self._host, self._failed_site.get(), self._record)
        code.continue_at(self._exit, self._exit)
        self._slots.release_all()
        python_api.acquire_gil(self._thread)
        with code.when(has_succeeded.get(), likely=True):
            code.finish(python_api.new_reference(self._host))  # Any object will do.
        code.finish(_as_address(code.integer(0)))
        return self._program

    def _read_arguments(self) -> dict[int, Register]:
        """Bind the graph's arguments, and return the addresses of the preallocated results."""
        body, words = self._body, self._arguments
        count = len(self._interface.inputs)
        self._addresses |= {var: _as_address(words[n]) for n, var in enumerate(body.args[:count])}
        self._values |= {var: words[n] for n, var in enumerate(body.args[count:], count)}
        sizes = (self._values[var] for var in body.args[count:])
        for var, one in zip(body.args, self._interface.inputs, strict=False):
            is_missing = self._addresses[var].is_null
            for _ in unknown_sizes(var):
                is_missing &= next(sizes) > 0
            if not one.is_opaque and 0 not in var.tensor.shape:
                message = f"`{one.name}` is sparse, or has no memory".replace("{", "{{").replace(
                    "}", "}}"
                )
                self._fail_if(is_missing, Failure(ValueError, message, 0, None), [])
        places = {at: n for n, at in enumerate(self._interface.allocated, len(body.args))}
        return {at: _as_address(words[n]) for at, n in (places | self._interface.receivers).items()}

    # Ops

    def _block(self, block: Block) -> None:
        outer, self._work = self._work, None if self._work is None else 0
        for op in block.ops:
            with self._probe(self._code, op) if self._probe else nullcontext():
                getattr(self, f"_{op.name.removeprefix('array.')}")(op)
        if self._work:
            self._fuel.set(self._fuel.get() - self._size(self._work))
        self._work = outer

    def _constant(self, op: Op) -> None:
        [result], array = op.results, op.attrs["value"]
        if is_single(result):
            self._values[result] = elements.constant(
                self._code, result.tensor.dtype, array.tobytes()
            )
        else:
            table = _as_address(self._constants)
            self._addresses[result] = table.load(ADDRESS, len(self._program.constants))
            self._program.constants.append(array.copy(order="C"))

    def _symbol(self, op: Op) -> None:
        self._symbols[op.attrs["name"]] = self._value(op.uses[0])

    def _empty(self, op: Op) -> None:
        self._reserve(op)

    def _copy(self, op: Op) -> None:
        self._store(self._reserve(op), op.uses[0])
        self._charge(count_of(op.uses[0]))

    def _resize(self, op: Op) -> None:
        [x], [result] = op.uses, op.results
        if count_of(x) == count_of(result):
            self._addresses[result] = self._addresses[x]
        else:
            self._reserve(op, kept=self._bytes(x))

    def _order(self, op: Op) -> None:
        (keys, scratch), [result] = op.uses, op.results
        *batch, length = sizes_of(keys)
        sizes = map(self._size, (product(batch), length, sizes_of(result)[-1]))
        buffers = self._reserve(op), self._address(keys), self._address(scratch)
        self._code.call(sorting.order(self._code.module), *buffers, *sizes)
        self._charge(count_of(keys) * _WORK_OF_SORTING_A_KEY)

    def _check(self, op: Op) -> None:
        test, *numbers = op.uses
        failure = Failure(op.attrs["error"], op.attrs["message"], len(numbers), op.location)
        self._fail_if(~self._value(test), failure, numbers)

    def _call(self, op: Op) -> None:
        count = len(op.attrs["call"].results)
        tensors, sizes = op.results[:count], op.results[count:]
        results = [Destination(var.tensor, self._held[var], var in self._opaque) for var in tensors]
        self._visit(Invocation(op.attrs["call"], [*map(self._source, op.uses)], results), op.uses)
        self._addresses.update(
            {var: self._record.load(ADDRESS, n) for n, var in enumerate(tensors)}
        )
        self._values.update({var: self._record.load(I64, n) for n, var in enumerate(sizes, count)})

    def _kernel(self, op: Op) -> None:
        code, kernel, [result] = self._code, op.attrs["kernel"], op.results
        target, operands = op.inputs[0], op.uses[op.inputs[0] is not None :]
        factors = 2 if isinstance(kernel.total, Product) else 0
        given = [*map(self._address, operands[:factors])]
        given += [self._value(v) if is_single(v) else self._address(v) for v in operands[factors:]]
        symbols = {
            f"{name[0]}{n}": self._symbols[name] for n, name in enumerate(op.attrs["symbols"])
        }
        is_register = result not in self._plan.slots and result not in self._plan.direct
        inline = None
        if not kernel.extents and not kernel.inner:
            inline = LoopWriter(code, kernel, self._target, given, symbols)
            self._charge(LoopWriter.work_of(kernel, self._target))
            if is_register and not kernel.total:
                self._values[result] = inline.element()
                return
        if isinstance(target, Var):
            out = self._addresses[result] = self._addresses[target]
        elif is_register:
            out = code.stack(elements.memory_type(result.tensor.dtype))
        else:
            out = self._reserve(op)
        if inline:
            inline.write(out)
        else:
            self._launch(self._compiled(kernel, given, list(symbols)), [out, *given], symbols)
        if is_register:
            self._values[result] = _load(out, result)

    def _launch(
        self, compiled: _Compiled, buffers: list[Register], symbols: dict[str, Register]
    ) -> None:
        code, arguments = self._code, [*buffers, *symbols.values()]
        if compiled.is_shared:
            self._program.is_threaded = True
            code.branch(
                vectors.evaluate(code, compiled.work, symbols) >= _LEAST_SHARED_WORK,
                lambda: sharing.call_in_parts(code, compiled.function, arguments),
                lambda: code.call(compiled.function, *arguments, 0, 1),
            )
        else:
            code.call(compiled.function, *arguments)
        if self._work is not None:
            self._fuel.set(self._fuel.get() - vectors.evaluate(code, compiled.work, symbols))

    def _compiled(
        self, kernel: Kernel, operands: Sequence[Register], symbols: list[str]
    ) -> _Compiled:
        kinds = (ADDRESS, *(one.type for one in operands), *(I64 for _ in symbols))
        if (kernel, kinds) not in self._kernels:
            kind = ProductWriter if isinstance(kernel.total, Product) else LoopWriter
            work, target = kind.work_of(kernel, self._target), self._target
            may_be_large = estimate(work, _LEAST_SHARED_WORK) >= _LEAST_SHARED_WORK
            is_shared = target.is_threaded and may_be_large and is_divisible(kernel)
            name = f"kernel{len(self._kernels)}"
            code = Code(self._code.module, name, VOID, [*kinds, *[I64, I64] * is_shared])
            code.function.attributes.add("noinline")
            for parameter in code.parameters:
                if parameter.type is ADDRESS:
                    parameter.value.add_attribute("noalias")
            out, *given = code.parameters[: 1 + len(operands)]
            values = dict(zip(symbols, code.parameters[1 + len(operands) :], strict=False))
            part = Part(*code.parameters[-2:]) if is_shared else None
            kind(code, kernel, target, given, values).write(out, part)
            self._kernels[kernel, kinds] = _Compiled(code.finish(), work, is_shared)
        return self._kernels[kernel, kinds]

    # Control flow

    def _if(self, op: Op) -> None:
        cells = self._cells(op.results)
        then, otherwise = op.blocks
        self._code.branch(
            self._value(op.uses[0]),
            lambda: self._run(then, cells),
            lambda: self._run(otherwise, cells),
        )
        self._receive(op.results, cells)

    def _while(self, op: Op) -> None:
        code, [body], outer = self._code, op.blocks, self._work
        cells = self._cells([op.uses[0], *op.results])
        self._send(op.uses, cells)
        test = cells[0]
        assert test is not None
        self._work = 0
        with code.repeat(test.get):
            self._fuel.set(fuel := self._fuel.get() - _WORK_OF_AN_ITERATION)
            with code.when(fuel < 0, likely=False):
                self._fuel.set(_WORK_BETWEEN_POLLS)
                self._leave_unless(code.call(self._poll, self._thread))
            self._receive(body.args, cells[1:])
            self._run(body, cells)
        self._work = outer
        self._receive(op.results, cells[1:])

    def _cells(self, variables: Sequence[Var]) -> list[Variable | None]:
        """Where control flow passes each value of one element. The others pass in their slots."""
        return [
            Variable(self._code.typed(0, elements.register_type(var.tensor.dtype)))
            if is_single(var)
            else None
            for var in variables
        ]

    def _run(self, block: Block, cells: Sequence[Variable | None]) -> None:
        self._block(block)
        self._send(block.results, cells)
        for first, second in self._plan.swaps[block]:
            self._slots.swap(first, second)

    def _send(self, variables: Sequence[Var], cells: Sequence[Variable | None]) -> None:
        for var, cell in zip(variables, cells, strict=True):
            if cell:
                cell.set(self._value(var))

    def _receive(self, variables: Sequence[Var], cells: Sequence[Variable | None]) -> None:
        for var, cell in zip(variables, cells, strict=True):
            if cell:
                self._values[var] = cell.get()
            else:
                self._addresses[var] = self._slots.address(self._plan.slots[var])

    def _charge(self, work: Size) -> None:
        if self._work is not None:
            self._work += work

    # Values and memory

    def _value(self, var: Var) -> Register:
        return self._values[var] if var in self._values else _load(self._addresses[var], var)

    def _address(self, var: Var) -> Register:
        if var not in self._values:
            return self._addresses[var]
        cell = self._code.stack(elements.memory_type(var.tensor.dtype))
        self._store(cell, var)
        return cell

    def _store(self, destination: Register, var: Var) -> None:
        if var in self._values:
            destination.store(elements.to_memory(self._values[var]))
        else:
            destination.copy_from(self._addresses[var], self._bytes(var))

    def _size(self, size: Size) -> Register:
        return vectors.evaluate(self._code, size, self._symbols)

    def _bytes(self, var: Var) -> Register:
        return self._size(count_of(var) * dtypes.itemsize(var.tensor.dtype))

    def _reserve(self, op: Op, kept: Register | int = 0) -> Register:
        """Make room for the result of an op in its slot, and return the address."""
        code, [result] = self._code, op.results
        if result in self._plan.direct:
            return self._addresses[result]
        slot = self._plan.slots[result]
        if slot in self._plan.frame:
            address = self._addresses[result] = self._slots.address(slot)
            return address
        fixed = product(n for n in sizes_of(result) if isinstance(n, int))
        assert isinstance(fixed, int)
        fixed *= dtypes.itemsize(result.tensor.dtype)
        size = code.integer(min(fixed, _MOST_BYTES))
        if unknown := unknown_sizes(result):  # The product may not fit in 64 bits.
            rough = code.typed(fixed, F64)
            for factor in unknown:
                rough *= self._size(factor).convert("sitofp", F64)
            size = code.select(rough < _MOST_BYTES, self._bytes(result), _MOST_BYTES)
        address = self._slots.reserve(slot, size, kept)
        failure = Failure(MemoryError, "there is not enough memory for this result", 0, op.location)
        self._fail_if(address.is_null, failure, [])
        self._addresses[result] = address
        return address

    # Python

    def _number(self, site: Site) -> int:
        self._program.sites.append(site)
        return len(self._program.sites) - 1

    def _fail_if(self, test: Register, failure: Failure, numbers: Sequence[Var]) -> None:
        with self._code.when(test, likely=False):
            for position, var in enumerate(numbers):
                self._record.store(self._value(var), position)
            self._failed_site.set(self._number(failure))
            self._code.builder.branch(self._failure)

    def _leave_unless(self, succeeded: Register) -> None:
        with self._code.when(succeeded.equals(0), likely=False):
            self._code.builder.branch(self._exit)

    def _source(self, var: Var) -> Source:
        return Source(var.tensor, self._held.get(var))

    def _visit(self, site: Site, operands: Sequence[Var]) -> None:
        """Hand Python the address and the unknown sizes of each operand that it does not hold."""
        words = []
        for var in operands:
            if var not in self._held:
                words += [self._address(var), *map(self._size, unknown_sizes(var))]
        for position, word in enumerate(words):
            self._record.store(word, position)
        arguments = self._thread, self._host, self._number(site), self._record
        self._leave_unless(self._code.call(self._call_host, *arguments))


def _as_address(word: Register) -> Register:
    return word.convert("inttoptr", ADDRESS)


def _load(address: Register, var: Var) -> Register:
    dtype = var.tensor.dtype
    return elements.from_memory(address.load(elements.memory_type(dtype)), dtype)


def _record_length(body: Block) -> int:
    sites = [op for op in body.walk() if op.name in ("array.call", "array.check")]
    groups = [body.results, *(op.uses for op in sites), *(op.results for op in sites)]
    return max(sum(1 + len(unknown_sizes(var)) for var in group) for group in groups) + 1
