"""Finding a function's source, in the forms that people keep it."""

import ast
import doctest
import functools
import gc
import linecache
import runpy
import types
import weakref

import pytest

from dy2st.transformers import SourceUnavailable, convert

from .harness import convert_and_bind, define

SAMPLE = '''\
import math
class Model:
    def 缩放(self, 值):
        text = """一
二"""
        if 值 > 0:  # 注释
            return text, math.floor(值)
f = Model.缩放
'''


def load(path, data):
    path.write_bytes(data)
    return runpy.run_path(str(path))["f"]


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("    ", "\t").encode(),
        SAMPLE.encode("utf-8-sig"),
        f"# coding: gbk\n{SAMPLE}".encode("gbk"),
        f"\f\n{SAMPLE}".rstrip().encode(),
    ],
    ids=["plain", "crlf", "tabs", "bom", "gbk", "form feed"],
)
def test_file_forms(tmp_path, data):
    function = load(tmp_path / "model.py", data)
    assert convert_and_bind(function)(None, 1.5) == ("一\n二", 1)
    assert convert(function).source.lstrip().startswith("def 缩放")


def test_lambdas_on_one_line_are_told_apart():
    functions = define("f = [lambda x: x + 1, lambda x: x + 1.0, lambda x: lambda: x - 1]")
    assert [repr(convert_and_bind(function)(1)) for function in functions[:2]] == ["2", "2.0"]
    assert convert_and_bind(functions[2](1))() == 0


def test_decorators_and_defaults_do_not_run_again():
    log = []

    def decorate(function):
        log.append("decorated")

        @functools.wraps(function)
        def wrapper():
            return function() + 1

        return wrapper

    @decorate
    def inner(x=log.append("default") or 1):  # noqa: B008
        return x

    assert (convert_and_bind(inner)(), convert_and_bind(inner.__wrapped__)()) == (2, 1)
    assert log == ["default", "decorated"]
    assert convert(inner.__wrapped__).source.lstrip().startswith("@decorate")


def test_a_notebook_cell_is_compiled_a_statement_at_a_time():
    cell = "import math\ndef f(x):\n    return math.floor(x)\n"
    linecache.cache["<notebook>"] = (len(cell), None, cell.splitlines(True), "<notebook>")
    namespace = {}
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<notebook>", "exec"), namespace)
    assert convert_and_bind(namespace["f"])(1.5) == 1


def test_a_function_in_a_doctest():
    text = ">>> def f(x): return x or 2\n>>> convert_and_bind(f)(0)\n2"
    test = doctest.DocTestParser().get_doctest(
        text, {"convert_and_bind": convert_and_bind}, "example", None, 0
    )
    assert doctest.DocTestRunner(verbose=False).run(test) == (0, 2)


def test_asserts_that_pytest_has_rewritten():
    def check(x):
        assert abs(x) > 1, "small"

    with pytest.raises(AssertionError, match=r"^small$"):
        convert_and_bind(check)(0)


@pytest.mark.parametrize("edited", ["x - 1", "x + 2", "x + 1.0", "x + ("])
def test_an_edited_file_is_never_run(tmp_path, edited):
    function = load(tmp_path / "model.py", b"def f(x): return x + 1")
    (tmp_path / "model.py").write_text(f"def f(x): return {edited}")
    with pytest.raises(SourceUnavailable, match="edited"):
        convert(function)


def test_a_reloaded_file_is_read_again(tmp_path):
    assert convert_and_bind(load(tmp_path / "model.py", b"def f(): return 1"))() == 1
    assert convert_and_bind(load(tmp_path / "model.py", b"def f(): return 22"))() == 22


def test_functions_without_source():
    with pytest.raises(SourceUnavailable, match="no source"):
        convert(eval("lambda: 1"))
    with pytest.raises(SourceUnavailable, match="coroutine"):
        convert(define("async def f(): pass"))


def test_equal_code_objects_keep_their_own_files():
    first, second = define("def f(): pass"), define("def f(): pass")
    assert first.__code__ == second.__code__
    assert convert(first) is convert(first)
    assert convert(first).code.co_filename != convert(second).code.co_filename


def test_a_conversion_dies_with_its_code():
    converted = weakref.ref(convert(define("def f(): pass")))
    gc.collect()
    assert converted() is None


def test_a_cell_under_a_magic_is_found_in_the_history():
    cells = ["def f(x):\n    return x or 1\n", "y = 0\ndef f(x):\n    return x or 2\n"]
    history = ["", *(f"get_ipython().run_cell_magic('time', '', {cell!r})\n" for cell in cells)]
    manager = types.SimpleNamespace(input_hist_parsed=[*history, "not Python"])
    shell = types.SimpleNamespace(history_manager=manager, transform_cell=str)
    namespace, functions = {"get_ipython": lambda: shell}, []
    for cell in cells:
        exec(compile(cell, "<timed exec>", "exec"), namespace)
        functions.append(namespace["f"])
    assert [convert_and_bind(function)(0) for function in functions] == [1, 2]
    assert [linecache.getlines(convert(one).code.co_filename) for one in functions] == [
        cell.splitlines(keepends=True) for cell in cells
    ]
