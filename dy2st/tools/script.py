"""`dy2st run`: run a script as Python would, with dy2st in the place of `paddle.jit`."""

from __future__ import annotations

import argparse
import contextlib
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from types import TracebackType

from ..backends.base import VARIABLE
from ..bridge.patches import Patch, patched
from ..patching import patch_paddle


class Command(argparse.Action):
    """Takes the script, which must exist, and all that follows it."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[str] | None,
        option_string: str | None = None,
    ) -> None:
        argv = list(values or ())
        del argv[: argv[0] == "--"]
        if not os.path.isfile(argv[0]):
            parser.error(f"there is no script {argv[0]}")
        setattr(namespace, self.dest, argv)


def run(argv: list[str], backend: str | None) -> int:
    """Run a script with its arguments. Its output, errors and exit code are its own."""
    script = os.path.abspath(argv[0])
    search_path = [os.path.dirname(os.path.realpath(script)), *sys.path]
    as_python = [Patch(sys, "argv", argv), Patch(sys, "path", search_path)]
    with patch_paddle(), patched(as_python), _default_backend(backend):
        try:
            runpy.run_path(script, run_name="__main__")
        except Exception as error:
            error.__traceback__ = _from_script(error.__traceback__, script)
            sys.excepthook(type(error), error, error.__traceback__)
            return 1
    return 0


@contextlib.contextmanager
def _default_backend(backend: str | None) -> Iterator[None]:
    before = os.environ.get(VARIABLE)
    os.environ.update({VARIABLE: backend} if backend else {})
    try:
        yield
    finally:
        os.environ.pop(VARIABLE, None)
        os.environ.update({} if before is None else {VARIABLE: before})


def _from_script(entry: TracebackType | None, script: str) -> TracebackType | None:
    """A traceback without the frames that started the script."""
    while entry is not None and entry.tb_frame.f_code.co_filename != script:
        entry = entry.tb_next
    return entry
