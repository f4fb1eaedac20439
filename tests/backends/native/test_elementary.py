"""The elementary functions, against the C library's in a wider format."""

import ctypes
import ctypes.util
import functools
import platform

import numpy as np
import pytest
from llvmlite import binding, ir

from dy2st.backends.native.emit.code import ADDRESS, F32, F64, I64, VOID, Code, vector_of
from dy2st.backends.native.emit.elementary import FUNCTIONS

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

ELEMENTS = {np.float32: F32, np.float64: F64}
WIDER = {np.float32: np.float64, np.float64: np.longdouble}
BINARY = ("atan2", "pow", "fmod")
HOST = binding.get_host_cpu_features()
IS_X86 = platform.machine() in ("x86_64", "AMD64")
# A processor, and the bytes in a vector, where 0 asks for scalars.
TARGETS = [("host", 0), ("host", 64)]
TARGETS += [("x86-64", 0), ("x86-64", 16)] if IS_X86 else []
TARGETS += [("haswell", 32)] if HOST.get("avx2") and HOST.get("fma") else []

every_function = pytest.mark.parametrize("name", FUNCTIONS)
every_dtype = pytest.mark.parametrize("dtype", ELEMENTS)


def write_loops(dtype, vector_bytes):
    """A module with a function `map_<name>(count, out, *operands)` for each function."""
    module, element = ir.Module(), ELEMENTS[dtype]
    lanes = vector_bytes // np.dtype(dtype).itemsize or 1
    for name, function in FUNCTIONS.items():
        code = Code(module, f"map_{name}", VOID, [I64] + [ADDRESS] * (2 + (name in BINARY)))
        count, out, *operands = code.parameters
        with code.range(0, count, lanes) as i:
            values = [one.at(element, i).load(vector_of(element, lanes)) for one in operands]
            out.at(element, i).store(function(*values))
        code.finish().linkage = ""
    return module


@functools.cache
def compiled(dtype, processor, vector_bytes):
    host = {"cpu": binding.get_host_cpu_name(), "features": HOST.flatten()}
    machine = binding.Target.from_default_triple().create_target_machine(
        **(host if processor == "host" else {"cpu": processor})
    )
    module = binding.parse_assembly(str(write_loops(dtype, vector_bytes)))
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1))
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def run(name, target, *operands):
    count, dtype = len(operands[0]), operands[0].dtype.type
    arrays = [np.pad(one, (0, -count % 16)) for one in (operands[0], *operands)]
    address = compiled(dtype, *target).get_function_address(f"map_{name}")
    function = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))(address)
    function(count, *(one.ctypes.data for one in arrays))
    return arrays[0][:count]


class LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result to a Python float, unless its type is a subclass."""


def from_libm(name):
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), f"{name}l")
    function.argtypes, function.restype = [ctypes.c_longdouble], LongDouble
    return lambda x: np.frombuffer(b"".join(map(function, x.astype(float).tolist())), np.longdouble)


def true_value(name, *operands):
    reference = {
        "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
        "erf": from_libm("erf"),
        "erfc": from_libm("erfc"),
        "pow": np.float_power,
    }.get(name) or getattr(np, f"arc{name[1:]}" if name.startswith("a") else name)
    return reference(*(one.astype(WIDER[one.dtype.type]) for one in operands))


def errors_in_ulp(got, true):
    """Infinite wherever a NaN, an infinity or a sign is wrong."""
    info, rounded = np.finfo(got.dtype), true.astype(got.dtype)
    exponent = np.frexp(np.maximum(abs(true), info.tiny))[1]
    errors = abs(got - true) / np.ldexp(np.ones_like(true), exponent - 1 - info.nmant)
    errors = np.where(np.isfinite(rounded) & np.isfinite(got) & (true != 0), errors, np.inf)
    errors = np.where(np.isinf(errors) & (got == rounded), 0, errors)
    errors = np.where(np.signbit(got) == np.signbit(true), errors, np.inf)
    return np.where(np.isnan(got) & np.isnan(true), 0, errors)


def special_values(dtype):
    info = np.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 3, 1 / info.eps + 1]
    values += [2 / info.eps - 1, 2 / info.eps, 2**31, 2**32 + 1, info.max, np.inf, np.nan]
    return np.array(values + [-np.float64(one) for one in values], dtype)


def around(centres, dtype, steps):
    """The floats that are at most `steps` away from a centre or its negative."""
    bits = np.asarray(centres, dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = (bits[:, None] + np.arange(-steps, steps + 1, dtype=bits.dtype)).view(dtype).ravel()
    return np.concatenate([near, -near])


def samples(name, dtype, count=10_000):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    overflow, underflow = np.log(float(info.max)), -np.log(float(info.smallest_subnormal))

    def anything():
        return np.frombuffer(random.bytes(count * info.bits // 8), dtype)

    def within(*limits):
        return np.concatenate([random.uniform(-one, one, count) for one in limits]).astype(dtype)

    def scaled(low, high):
        return within(1) * np.exp2(random.uniform(low, high, count)).astype(dtype)

    if name in BINARY:
        base = np.concatenate([abs(anything()), abs(within(2)), 1 + scaled(-info.nmant, 0)])
        pairs = [
            [one.ravel() for one in np.meshgrid(special_values(dtype), special_values(dtype))],
            (anything(), anything()),
            (within(1, 10), within(1, 10)),
            (within(4), within(40).round()),
            (base, within(*[underflow + 2] * 3) / np.log(base)),
        ]
        return [np.concatenate(side) for side in zip(*pairs, strict=True)]
    edges = [1, 0.5**0.5, 2**0.5, 2**20, info.tiny, overflow, overflow + np.log(2), underflow]
    quadrants = np.concatenate([np.arange(1, 500), random.integers(2**20, size=count // 20)])
    parts = [special_values(dtype), anything(), within(1, 4, 30, underflow + 2), scaled(-60, 24)]
    parts += [around(edges, dtype, 100), around(quadrants * (np.pi / 2), dtype, 1)]
    return [np.concatenate([*parts, scaled(-info.nmant, 0) * info.tiny])]


@every_dtype
@every_function
def test_is_within_four_ulp_and_has_the_special_values_of_c(name, dtype):
    if np.finfo(WIDER[dtype]).nmant <= np.finfo(dtype).nmant:
        pytest.skip("this platform has no wider format")
    with np.errstate(all="ignore"):
        operands = samples(name, dtype)
        true = true_value(name, *operands)
        for target in TARGETS:
            errors = errors_in_ulp(run(name, target, *operands), true)
            worst = errors.argmax()
            assert errors[worst] <= (0 if name == "fmod" else 4), (
                target,
                [one[worst] for one in operands],
            )


@every_dtype
@every_function
def test_a_lane_has_the_same_bits_as_a_scalar(name, dtype):
    with np.errstate(all="ignore"):
        operands = samples(name, dtype, count=1000)
    np.testing.assert_array_equal(
        run(name, ("host", 64), *operands), run(name, ("host", 0), *operands)
    )


@every_dtype
@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_results_that_programs_round_down_or_compare_are_exact(target, dtype):
    def call(name, *operands):
        return run(name, target, *(np.array(one, dtype) for one in operands)).tolist()

    assert call("log2", np.exp2(np.arange(-149, 128))) == list(range(-149, 128))
    assert call("log10", 10.0 ** np.arange(11)) == list(range(11))
    powers = [(x, y) for x in range(-300, 300) for y in range(25) if abs(x**y) <= 2**24]
    assert call("pow", *zip(*powers, strict=True)) == [x**y for x, y in powers]
    assert call("pow", np.arange(4096) ** 2, [0.5] * 4096) == list(range(4096))
    for name, at_zero in {"exp": 1, "cos": 1, "cosh": 1, "erfc": 1, "sigmoid": 0.5}.items():
        assert call(name, [0]) == [at_zero]
    for name in ("tanh", "erf", "sigmoid"):
        assert call(name, [50, np.inf]) == [1, 1]


@every_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf", "sigmoid"])
def test_a_bounded_function_never_passes_one(name, dtype):
    x = np.linspace(-50, 50, 200_001, dtype=dtype)
    assert all(abs(run(name, target, x)).max() <= 1 for target in TARGETS)


@every_dtype
def test_compiles_for_aarch64(dtype):
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine()
    assembly = machine.emit_assembly(binding.parse_assembly(str(write_loops(dtype, 16))))
    assert "fmla" in assembly
