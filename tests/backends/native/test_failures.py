"""What would corrupt memory raises instead, with the user's line, and leaks nothing."""

import ctypes
import inspect
import signal
import subprocess
import sys

import paddle
import pytest
from llvmlite import ir
from paddle.static import InputSpec

import dy2st
from dy2st.backends.native.emit.code import ADDRESS, I64, VOID, Code
from dy2st.backends.native.runtime import launcher
from dy2st.backends.native.target import Library, this_processor
from dy2st.testing import assert_same

tensor = paddle.to_tensor
SPEC = [InputSpec([None]), InputSpec([], "int64")]


class Ledger:
    """Counts calls of `malloc` and `free`, in machine code: Python may not run at every call."""

    def __init__(self):
        self._counts = (ctypes.c_int64 * 2)()
        self.libraries = {
            "malloc": self._counting("malloc", ADDRESS, I64, 0),
            "free": self._counting("free", VOID, ADDRESS, 1),
        }

    def _counting(self, name, result, parameter, position):
        code = Code(ir.Module(), "counted", result, [parameter])
        code.function.linkage = ""
        made = code.call_external(name, result, *code.parameters)
        counts = code.integer(ctypes.addressof(self._counts)).convert("inttoptr", ADDRESS)
        block = made if result is ADDRESS else code.parameters[0]
        counts.store(counts.load(I64, position) + (~block.is_null).convert("zext", I64), position)
        code.finish(made if result is ADDRESS else None)
        return Library(this_processor().compile(code.module), "counted")

    @property
    def calls(self):
        return self._counts[0]

    @property
    def live(self):
        return self._counts[0] - self._counts[1]


@pytest.fixture
def heap(monkeypatch):
    ledger = Ledger()
    own = {name: library.address for name, library in ledger.libraries.items()}
    monkeypatch.setattr(
        launcher, "Library", lambda code, entry, imports: Library(code, entry, imports | own)
    )
    return ledger


def read_past_the_end(x, n):
    for i in range(n):
        x = x.cumsum(0) + x[i]  # fails
    return x


def write_past_the_end(x, n):
    x = x + 1
    for i in range(n):
        x[2 * i] = 0.0  # fails
    return x


def gather_past_the_end(x, n):
    return paddle.gather(x.cumsum(0), paddle.arange(n))  # fails


def divide_by_zero(x, n):
    for i in range(n):
        x = x.cumsum(0) + (n // (3 - paddle.to_tensor(i))).astype("float32")  # fails
    return x


def add_unequal_sizes(x, n):
    y = x.cumsum(0)
    for _ in range(n - 2):
        y = paddle.concat([y, y])
    return x + y  # fails


def read_past_a_list(x, n):
    items = [x.cumsum(0)]
    for _ in range(n):
        items.append(x)
    return items[2 * n - 3]  # fails


def fail_an_assertion(x, n):
    for i in range(n):
        x = x.cumsum(0)
        assert i < 3, "too far"  # fails
    return x


def invert_a_singular_matrix(x, n):
    scale = (n < 4).astype("float32")
    return paddle.linalg.inv(paddle.diag(x.cumsum(0) * scale))  # fails


FAILING = [
    *(read_past_the_end, write_past_the_end, gather_past_the_end, divide_by_zero),
    *(add_unequal_sizes, read_past_a_list, fail_an_assertion, invert_a_singular_matrix),
]


@pytest.mark.parametrize("program", FAILING)
def test_a_failure_is_the_default_backends_with_the_line(heap, program):
    x, lines = paddle.ones([3]), inspect.getsourcelines(program)
    line = next(n for n, text in enumerate(*lines) if text.endswith("# fails\n"))
    with pytest.raises(Exception) as expected:
        dy2st.to_static(program, SPEC)(x, tensor(5))
    static = dy2st.to_static(program, SPEC, backend="native")
    with pytest.raises(expected.type) as found:
        static(x, tensor(5))

    frames = [entry.lineno + 1 for entry in found.traceback if str(entry.path) == __file__]
    assert f"test_failures.py:{line}" in str(found.value) or line in frames
    assert heap.calls
    assert not heap.live
    assert static(x, tensor(2)).tolist() == program(x, tensor(2)).tolist()


@pytest.mark.parametrize("size", [2**25, 2**32, 2**62])
def test_a_result_too_large_for_memory_raises(heap, size):
    static = dy2st.to_static(lambda n: paddle.ones([n, n, 1024]).cumsum(0), backend="native")
    with pytest.raises(MemoryError, match=r"test_failures\.py"):
        static(tensor(size))
    assert not heap.live


def test_a_tensor_that_has_lost_its_memory_is_refused():
    static, x = dy2st.to_static(lambda x: x + 1, backend="native"), paddle.ones([3])
    static(x)
    x._clear_data()
    with pytest.raises(ValueError, match="`x` is sparse, or has no memory"):
        static(x)


def allocations(heap, program, n):
    static, before = dy2st.to_static(program, SPEC, backend="native"), heap.calls
    static(paddle.ones([100]), tensor(n))
    assert not heap.live
    return heap.calls - before


def test_an_iteration_allocates_nothing(heap):
    def smooth(x, n):
        for i in range(n):
            x = paddle.nn.functional.softmax(x.cumsum(0)) if i % 3 else x.flip(0) + x.mean()
            x[i % 100] = 1.0
        return x

    assert 0 < allocations(heap, smooth, 10) == allocations(heap, smooth, 1000)


def test_a_tensor_or_a_list_that_grows_doubles_its_capacity(heap):
    def extend(x, n):
        cache, items = x.reshape([2, 1, -1]), []
        for _ in range(n):
            cache = paddle.concat([cache, cache[:, -1:] + 1], 1)
            items.append(cache[0, -1])
        return cache, paddle.stack(items)

    buffers, doublings = 3, 6
    assert allocations(heap, extend, 64 * 64) - allocations(heap, extend, 64) <= buffers * doublings


STRAY_READ = """
import paddle, dy2st
from dy2st.backends import native
from dy2st.backends.native.lowering.builder import ArrayBuilder
native.BACKEND = native.backend_for(guarded=True)
ArrayBuilder.check = lambda *_: None
def pick(x, i):
    return x[i]
static = dy2st.to_static(pick, backend="native")
for i in (4, 5):
    print(static(paddle.ones([5]), paddle.to_tensor(i)).item(), flush=True)
"""


def test_guard_pages_catch_what_a_missing_check_lets_through(tmp_path):
    (script := tmp_path / "stray.py").write_text(STRAY_READ)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.stdout.startswith("1.0\n")
    assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_dividing_no_elements_by_zero_is_no_failure():
    def divide(n):
        return paddle.full([n], 7, "int64") // paddle.full([n], n, "int64")

    assert_same(divide, [(tensor(0),), (tensor(2),)], backend="native")


def test_a_result_that_a_kernel_leaves_out_is_not_taken_for_zeros():
    def new_scale(x, scale):
        options = None, None, 0.9, 8, True, 1
        return paddle._C_ops.fake_quantize_moving_average_abs_max(x, scale, *options)[1] + 1

    with pytest.raises(RuntimeError, match=r"left out a float32(.|\n)*return paddle"):
        dy2st.to_static(new_scale, backend="native")(paddle.ones([3]), paddle.ones([1]))
