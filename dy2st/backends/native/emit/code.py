"""Write LLVM functions with Python's operators and `with` blocks.

A `Register` is one SSA value: a number, a vector of numbers, or an address. Its operators emit
instructions, and mean what they mean in C: `//` and `%` truncate, and integers are signed and
wrap. A Python number takes the type of the register beside it, and a scalar beside a vector is
repeated in every lane.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from llvmlite import ir

BIT, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
ADDRESS, VOID = ir.PointerType(), ir.VoidType()

Operand: TypeAlias = "Register | float"


def vector_of(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _arithmetic(
    of_integers: str, of_floats: str = "", *, reflected: bool = False
) -> Callable[[Register, Operand], Register]:
    def operator(self: Register, other: Operand) -> Register:
        code = self.code
        a, b = code.unify(other, self) if reflected else code.unify(self, other)
        emit = getattr(code.builder, of_floats if a.is_float else of_integers)
        return Register(code, emit(a.value, b.value))

    return operator


def _comparison(symbol: str) -> Callable[[Register, Operand], Register]:
    def operator(self: Register, other: Operand) -> Register:
        builder, (a, b) = self.code.builder, self.code.unify(self, other)
        of_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        emit = of_floats if a.is_float else builder.icmp_signed
        return Register(self.code, emit(symbol, a.value, b.value))

    return operator


class Register:
    __slots__ = ("code", "value")

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    __add__, __radd__ = _arithmetic("add", "fadd"), _arithmetic("add", "fadd", reflected=True)
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __mul__, __rmul__ = _arithmetic("mul", "fmul"), _arithmetic("mul", "fmul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _arithmetic("sdiv"), _arithmetic("srem", "frem")
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Register:
        return (
            Register(self.code, self.code.builder.fneg(self.value)) if self.is_float else 0 - self
        )

    def __invert__(self) -> Register:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a register has no value until the program runs")

    @property
    def type(self) -> ir.Type:
        return self.value.type

    @property
    def lanes(self) -> int:
        return self.type.count if isinstance(self.type, ir.VectorType) else 1

    @property
    def element(self) -> ir.Type:
        return self.type.element if isinstance(self.type, ir.VectorType) else self.type

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType | ir.DoubleType)

    @property
    def is_null(self) -> Register:
        return self.convert("ptrtoint", I64).equals(0)

    def convert(self, instruction: str, element: ir.Type) -> Register:
        """Apply one of LLVM's casts, such as `sext`, `fptrunc` or `bitcast`, to each lane."""
        emit = getattr(self.code.builder, instruction)
        return Register(self.code, emit(self.value, vector_of(element, self.lanes)))

    def spread(self, lanes: int) -> Register:
        """This value with that many lanes. It has that many already, or is a scalar."""
        if self.lanes == lanes:
            return self
        builder, single = self.code.builder, ir.Constant(ir.VectorType(self.type, 1), ir.Undefined)
        return Register(self.code, builder.insert_element(single, self.value, I32(0))).pick(
            [0] * lanes
        )

    def pick(self, lanes: Sequence[int], more: Register | None = None) -> Register:
        """The given lanes of this vector, in that order. Those of `more` count on from its own."""
        builder = self.code.builder
        if len(lanes) == 1:
            return Register(self.code, builder.extract_element(self.value, I32(lanes[0])))
        order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        second = self if more is None else more
        return Register(self.code, builder.shuffle_vector(self.value, second.value, order))

    def any(self) -> Register:
        """Whether this test holds in some lane."""
        packed = self.code.builder.bitcast(self.value, ir.IntType(self.lanes))
        return Register(self.code, packed).differs(0)

    def at(self, element: ir.Type, offset: Operand) -> Register:
        """The address that lies `offset` elements after this one."""
        index = offset.value if isinstance(offset, Register) else I64(offset)
        address = self.code.builder.gep(self.value, [index], source_etype=element)
        if isinstance(index.type, ir.VectorType):  # llvmlite does not infer that.
            address.type = ir.VectorType(ADDRESS, index.type.count)
        return Register(self.code, address)

    def load(self, kind: ir.Type, offset: Operand | None = None) -> Register:
        address = self if offset is None else self.at(kind, offset)
        return Register(self.code, self.code.builder.load(address.value, typ=kind, align=1))

    def store(self, value: Register, offset: Operand | None = None) -> None:
        address = self if offset is None else self.at(value.type, offset)
        self.code.builder.store(value.value, address.value, align=1)

    def copy_from(self, source: Register, size: Operand) -> None:
        """Copy `size` bytes to this address."""
        is_volatile = self.code.typed(0, BIT)
        self.code.call_external("llvm.memcpy.p0.p0.i64", VOID, self, source, size, is_volatile)

    def fill(self, byte: int, size: Operand) -> None:
        value, is_volatile = self.code.typed(byte, I8), self.code.typed(0, BIT)
        self.code.call_external("llvm.memset.p0.i64", VOID, self, value, size, is_volatile)


class Variable:
    """A value that can be assigned to. LLVM keeps it in a register."""

    def __init__(self, initial: Register) -> None:
        self._type, self._cell = initial.type, initial.code.stack(initial.type)
        self.set(initial)

    def get(self) -> Register:
        return self._cell.load(self._type)

    def set(self, value: Operand) -> None:
        self._cell.store(self._cell.code.typed(value, self._type))


class Code:
    """The body of one function, while it is being written."""

    def __init__(
        self, module: ir.Module, name: str, result: ir.Type, parameters: Sequence[ir.Type]
    ) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result, parameters), name)
        self.function.linkage = "internal"
        self.function.attributes.add("nounwind")
        self.parameters = [Register(self, arg) for arg in self.function.args]
        self._prologue = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._prologue.position_before(self._prologue.branch(self.builder.block))

    def finish(self, result: Register | None = None) -> ir.Function:
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(result.value)
        return self.function

    # Values

    def typed(self, value: Operand, kind: ir.Type) -> Register:
        """A number or a register as a value of type `kind`, which may have more lanes."""
        is_vector = isinstance(kind, ir.VectorType)
        if isinstance(value, Register):
            return value.spread(kind.count) if is_vector else value
        if not is_vector:
            return Register(self, _literal(kind, _spell(kind, value)))
        text = f"splat ({kind.element} {_spell(kind.element, value)})"
        return Register(self, _literal(kind, text))

    def constants(self, element: ir.Type, numbers: Sequence[float]) -> Register:
        """A vector with one of `numbers` in each lane."""
        text = ", ".join(f"{element} {_spell(element, number)}" for number in numbers)
        kind = ir.VectorType(element, len(numbers))
        return Register(self, _literal(kind, f"<{text}>"))

    def integer(self, value: Operand) -> Register:
        return self.typed(value, I64)

    def unify(self, *values: Operand) -> list[Register]:
        """The values in one type: that of the register with the most lanes."""
        registers = [value for value in values if isinstance(value, Register)]
        kind = max(registers, key=lambda one: one.lanes).type if registers else I64
        return [self.typed(value, kind) for value in values]

    def select(self, test: Register, then: Operand, otherwise: Operand) -> Register:
        a, b = self.unify(then, otherwise)
        lanes = max(test.lanes, a.lanes)
        chosen = self.builder.select(test.value, a.spread(lanes).value, b.spread(lanes).value)
        return Register(self, chosen)

    def intrinsic(self, name: str, *operands: Operand) -> Register:
        """Call `llvm.<name>`, whose operands and result all have one type."""
        values = self.unify(*operands)
        kind = values[0].type
        return self.call_external(f"llvm.{name}.{mangled(kind)}", kind, *values)

    def stack(self, kind: ir.Type, count: int = 1, alignment: int | None = None) -> Register:
        """The address of `count` values in this function's frame."""
        cell = self._prologue.alloca(kind, None if count == 1 else count)
        cell.type, cell.align = ADDRESS, alignment
        return Register(self, cell)

    # Calls

    def call(self, function: ir.Function, *arguments: Operand) -> Register:
        pairs = zip(arguments, function.ftype.args, strict=True)
        values = [self.typed(argument, kind).value for argument, kind in pairs]
        return Register(self, self.builder.call(function, values))

    def address_of(self, function: ir.Function) -> Register:
        return Register(self, _literal(ADDRESS, function.get_reference()))

    def call_address(self, address: Register, kind: ir.FunctionType, *arguments: Operand) -> None:
        """Call the function of that type at an address."""
        callee = _literal(ADDRESS, address.value.get_reference())
        callee.function_type = kind
        values = [self.typed(*pair).value for pair in zip(arguments, kind.args, strict=True)]
        self.builder.call(callee, values)

    def call_external(self, name: str, result: ir.Type, *arguments: Operand) -> Register:
        """Call a function of LLVM, the C library or Python. A Python number is passed as an i64."""
        if name not in self.module.globals:
            kinds = [one.type if isinstance(one, Register) else I64 for one in arguments]
            ir.Function(self.module, ir.FunctionType(result, kinds), name)
        return self.call(self.module.globals[name], *arguments)

    # Control flow

    @contextlib.contextmanager
    def when(self, test: Register, *, likely: bool | None = None) -> Iterator[None]:
        """Run the block only if `test` holds."""
        then, after = self.function.append_basic_block(), ir.Block(self.function)
        branch = self.builder.cbranch(test.value, then, after)
        if likely is not None:
            branch.set_weights([2000, 1] if likely else [1, 2000])
        self.builder.position_at_end(then)
        yield
        self.continue_at(after, after)

    def branch(
        self, test: Register, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> None:
        first, second, after = (ir.Block(self.function) for _ in range(3))
        self.builder.cbranch(test.value, first, second)
        self.continue_at(first, after)
        then()
        self.continue_at(second, after)
        otherwise()
        self.continue_at(after, after)

    @contextlib.contextmanager
    def repeat(self, test: Callable[[], Register]) -> Iterator[None]:
        """Run the block while `test()` holds."""
        head, body, after = (ir.Block(self.function) for _ in range(3))
        self.continue_at(head, head)
        self.builder.cbranch(test().value, body, after)
        self.continue_at(body, head)
        yield
        self.continue_at(after, head)

    @contextlib.contextmanager
    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Register]:
        """Run the block for each index, as Python's `range` counts them upwards."""
        first, before = self.integer(start), self.builder.block
        body, after = ir.Block(self.function), ir.Block(self.function)
        self.builder.cbranch((first < stop).value, body, after)
        self.continue_at(body, after)
        index = self.builder.phi(I64)
        index.add_incoming(first.value, before)
        yield Register(self, index)
        following = Register(self, self.builder.add(index, self.integer(step).value, flags=["nsw"]))
        index.add_incoming(following.value, self.builder.block)
        self.builder.cbranch((following < stop).value, body, after)
        self.continue_at(after, after)

    def continue_at(self, block: ir.Block, successor: ir.Block) -> None:
        """End the current block with a jump to `successor`, unless it has ended. Open `block`."""
        if not self.builder.block.is_terminated:
            self.builder.branch(successor)
        self.function.blocks.append(block)
        self.builder.position_at_end(block)


def mangled(kind: ir.Type) -> str:
    """A type as the name of an intrinsic spells it."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{mangled(kind.element)}"
    return str(kind.intrinsic_name)


def _literal(kind: ir.Type, text: str) -> ir.Value:
    """A constant as LLVM spells it. llvmlite would make an object of each lane."""
    constant = ir.FormattedConstant(ADDRESS, text)
    constant.type = kind
    return constant


def _spell(element: ir.Type, number: float) -> str:
    if isinstance(element, ir.IntType):
        half = 1 << (element.width - 1)
        return str((int(number) + half) % (2 * half) - half)
    return str(element.format_constant(float(number)))
