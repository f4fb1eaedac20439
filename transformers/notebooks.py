"""The text of cells that IPython runs under a magic such as `%%time`.

The magic compiles the cell itself, under one name for all cells, and gives `linecache` nothing.
The text survives in the session's history, as an argument of the call that stands for the magic.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from types import FunctionType

_CALLS = ("run_cell_magic", "run_line_magic")


def magic_cells(function: FunctionType) -> Iterator[tuple[str, str]]:
    """A file name and the text of each cell that may have defined a function, the newest first."""
    shell = function.__globals__.get("get_ipython")
    name = function.__code__.co_filename
    if not callable(shell) or not name.startswith("<"):
        return
    history = shell().history_manager.input_hist_parsed
    for number in reversed(range(len(history))):
        for position, text in enumerate(_bodies(history[number], shell().transform_cell)):
            yield f"{name[:-1]} of In[{number}]{'+' * position}>", text


def _bodies(cell: str, transform: Callable[[str], str]) -> Iterator[str]:
    try:
        tree = ast.parse(cell)
    except SyntaxError:
        return
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr=name), [*_, ast.Constant(str(body))]) if (
                name in _CALLS
            ):
                yield (text := transform(body))
                yield from _bodies(text, transform)  # Magics can be stacked.
