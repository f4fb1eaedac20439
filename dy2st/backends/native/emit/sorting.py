"""The routine behind `array.order`: where the smallest keys of a row are, in stable order."""

from __future__ import annotations

from llvmlite import ir

from .code import ADDRESS, I64, VOID, Code, Register, Variable

_MOST_INSERTED = 32  # For longer results, merging is quicker.


def order(module: ir.Module) -> ir.Function:
    """`order(out, keys, scratch, rows, length, wanted)`, with four words of scratch a key."""
    if "dy2st.order" in module.globals:
        return module.globals["dy2st.order"]
    code = Code(module, "dy2st.order", VOID, [ADDRESS] * 3 + [I64] * 3)
    code.function.attributes.add("noinline")
    out, keys, scratch, rows, length, wanted = code.parameters
    with code.when(wanted > 0), code.range(0, rows) as row:
        own = out.at(I64, row * wanted), keys.at(I64, row * length), scratch, length, wanted
        code.branch(wanted <= _MOST_INSERTED, lambda: _insert(*own), lambda: _merge(*own))
    return code.finish()


def _insert(
    out: Register, keys: Register, best: Register, length: Register, wanted: Register
) -> None:
    """Keep the best so far in order. Most keys are dismissed by one comparison with the last."""
    code = out.code
    with code.range(0, length) as position:
        key = keys.load(I64, position)
        is_kept = Variable(position < wanted)
        with code.when(position >= wanted):
            is_kept.set(key < best.load(I64, wanted - 1))
        with code.when(is_kept.get()):
            hole = Variable(code.intrinsic("smin", position, wanted - 1))

            def is_too_far() -> Register:
                before = code.intrinsic("smax", hole.get() - 1, 0)
                return (hole.get() > 0) & (key < best.load(I64, before))

            best.store(key, hole.get())  # so that the test reads nothing undefined
            with code.repeat(is_too_far):
                for array in (best, out):
                    array.store(array.load(I64, hole.get() - 1), hole.get())
                hole.set(hole.get() - 1)
            best.store(key, hole.get())
            out.store(position, hole.get())


def _merge(
    out: Register, keys: Register, scratch: Register, length: Register, wanted: Register
) -> None:
    """Merge ever longer runs of (key, position) pairs, to and fro between two halves of scratch."""
    code = out.code
    with code.range(0, length) as position:
        scratch.store(keys.load(I64, position), 2 * position)
        scratch.store(position, 2 * position + 1)
    source, destination = Variable(scratch), Variable(scratch.at(I64, 2 * length))
    width = Variable(code.integer(1))
    with code.repeat(lambda: width.get() < length):
        pairs, merged, run = source.get(), destination.get(), width.get()
        with code.range(0, length, 2 * run) as start:
            middle, end = (code.intrinsic("smin", start + n * run, length) for n in (1, 2))
            left, right = Variable(start), Variable(middle)
            with code.range(start, end) as place:
                i, j = left.get(), right.get()
                a, b = (pairs.load(I64, 2 * code.intrinsic("smin", n, end - 1)) for n in (i, j))
                takes_right = (i >= middle) | ((j < end) & (b < a))
                chosen = code.select(takes_right, j, i)
                for field in range(2):
                    merged.store(pairs.load(I64, 2 * chosen + field), 2 * place + field)
                step = takes_right.convert("zext", I64)
                left.set(i + 1 - step)
                right.set(j + step)
        source.set(merged)
        destination.set(pairs)
        width.set(2 * run)
    with code.range(0, wanted) as place:
        out.store(source.get().load(I64, 2 * place + 1), place)
