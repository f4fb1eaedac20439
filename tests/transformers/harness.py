"""Running a function and its conversion side by side."""

import inspect
import itertools
import linecache
import textwrap

from dy2st.transformers import convert

from .plain_operators import Poisoning

_numbers = itertools.count()


def define(source, name="f"):
    """The function `name` of a module with this source, held in `linecache` as a notebook's is."""
    source, filename = textwrap.dedent(source).lstrip("\n"), f"<cell {next(_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": "cell"}
    exec(compile(source, filename, "exec"), namespace)
    return namespace[name]


def convert_and_bind(function, operators=None):
    return convert(function).bind(function, operators or Poisoning())


def outcome(function, *arguments):
    try:
        result = function(*arguments)
        return repr(list(result) if inspect.isgenerator(result) else result)
    except NameError:
        return NameError
    except Exception as error:
        return type(error), error.args
