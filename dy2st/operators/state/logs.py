"""The two logs that users turn on: what is being converted, and the code that it becomes."""

from __future__ import annotations

import logging
import os
import sys

from ...transformers import Converted


class Log(logging.Handler):
    """A logger whose level is numbered as Paddle's is, and set by a call or by a variable."""

    def __init__(self, name: str, variable: str) -> None:
        super().__init__()
        self.logger, self._variable = logging.getLogger(name), variable
        self.logger.setLevel(logging.INFO)
        self.logger.addHandler(self)
        self._chosen: int | None = None
        self._to_stdout = False

    def set(self, level: int | None, to_stdout: bool) -> None:
        if level is not None and type(level) is not int:
            raise TypeError(f"a level is a whole number, not {level!r}")
        self._chosen, self._to_stdout = level, to_stdout

    @property
    def setting(self) -> int:
        """The level, which is negative when nothing has been asked for."""
        if self._chosen is not None:
            return self._chosen
        given = os.environ.get(self._variable, "").strip() or "-1"
        if not given.removeprefix("-").isdecimal():
            raise ValueError(f"{self._variable} must be a whole number, not {given!r}")
        return int(given)

    def emit(self, record: logging.LogRecord) -> None:
        """Print a message if stdout was asked for, or if the program has not set up logging."""
        if record.name == self.logger.name:
            if self._to_stdout or not logging.getLogger().hasHandlers():
                print(self.format(record), file=sys.stdout if self._to_stdout else sys.stderr)


VERBOSITY = Log("dy2st", "TRANSLATOR_VERBOSITY")
CODE = Log("dy2st.code", "TRANSLATOR_CODE_LEVEL")


def note(message: str, *args: object) -> None:
    if VERBOSITY.setting >= 1:
        VERBOSITY.logger.info(message, *args)


def show_code(name: str, converted: Converted) -> None:
    if (level := CODE.setting) < 0:
        return
    if level >= 100:
        title, text = "as converted", converted.text
    elif level == 0:
        title, text = "as written", converted.source
    else:
        number = min(level, len(converted.stages))
        stage, text = converted.stages[number - 1]
        title = f"after pass {number} ({stage})"
    CODE.logger.info("%s, %s:\n%s", name, title, text)
