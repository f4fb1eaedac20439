"""What compiled code asks of the Python interpreter, through the stable part of its C API."""

from __future__ import annotations

from llvmlite import ir

from .code import ADDRESS, I8, I32, I64, VOID, Code, Register

FUNCTIONS = (
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals"),
    *("PyLong_AsLongLong", "PyObject_CallFunction", "Py_IncRef", "Py_DecRef"),
)


def integer_of(item: Register) -> Register:
    return item.code.call_external("PyLong_AsLongLong", I64, item)


def new_reference(item: Register) -> Register:
    item.code.call_external("Py_IncRef", VOID, item)
    return item


def release_gil(thread: Register) -> None:
    """`thread` is the address of a word, which keeps what `acquire_gil` needs."""
    thread.store(thread.code.call_external("PyEval_SaveThread", ADDRESS))


def acquire_gil(thread: Register) -> None:
    thread.code.call_external("PyEval_RestoreThread", VOID, thread.load(ADDRESS))


def write_host_call(module: ir.Module) -> ir.Function:
    """`call_host(thread, host, site, record)` calls `host(site, record)`. 0 means that raised."""
    code = _holding_the_gil(module, "dy2st.call_host", [ADDRESS, I64, ADDRESS])
    _, host, site, record = code.parameters
    signature = code.stack(I8, 3)
    for position, byte in enumerate(b"LL\0"):
        signature.store(code.typed(byte, I8), position)
    kind = ir.FunctionType(ADDRESS, [ADDRESS, ADDRESS], var_arg=True)
    function = ir.Function(module, kind, "PyObject_CallFunction")
    arguments = [host, signature, site, record.convert("ptrtoint", I64)]
    result = Register(code, code.builder.call(function, [one.value for one in arguments]))
    code.call_external("Py_DecRef", VOID, result)
    return _finish(code, ~result.is_null)


def write_poll(module: ir.Module) -> ir.Function:
    """`poll(thread)` runs the handlers of pending signals. It is 0 if one raises."""
    code = _holding_the_gil(module, "dy2st.poll", [])
    return _finish(code, code.call_external("PyErr_CheckSignals", I32).equals(0))


def _holding_the_gil(module: ir.Module, name: str, parameters: list[ir.Type]) -> Code:
    code = Code(module, name, I32, [ADDRESS, *parameters])
    code.function.attributes.add("noinline")
    acquire_gil(code.parameters[0])
    return code


def _finish(code: Code, succeeded: Register) -> ir.Function:
    release_gil(code.parameters[0])
    return code.finish(succeeded.convert("zext", I32))
