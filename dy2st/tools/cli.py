"""The `dy2st` command: its options, and how its failures are told."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ..backends.base import NAMES as BACKEND_NAMES
from ..errors import ConversionError, LoadError, Location, is_users, parts_of
from ..export import formats
from ..testing.sameness import VacuousCheckWarning
from . import commands, script
from .commands import Exit
from .targets import UsageError
from .terminal import Style

_TARGET = (
    "a saved model, FILE.py:NAME or module:NAME. "
    "NAME is a function or a Layer, or makes one: 'Net(8)'"
)
_BACKEND = "the default is the subject's own, then $DY2ST_BACKEND, then paddle"
_INPUTS = """\
inputs:
  x:float32[batch,3,224,224]   random numbers; a named dimension may have any size
  ids:int64[1,?]=0..999        random numbers in a range, or =5 for one value
  x:data.npy                   an array
  x:float32[batch,3]=data.npy  an array with a named dimension
  data.image:float32[1,3]      an item of a dict; past[0]:float32[1,3] is one of a list
  steps=3                      a Python literal
Without a name, an input goes by position. Without inputs, the subject's input_spec is used."""
_EXIT_CODES = """\
exit codes:
  0 done    1 the check failed    2 bad option or file
  3 conversion was refused        4 another error, such as one in your code"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    try:
        options = _parser().parse_args(argv)
    except UsageError as error:
        return _fail(error, Style.of(sys.stderr))
    except SystemExit:  # after --help
        return Exit.OK
    if "script" in options:
        return script.run(options.script, options.backend)
    style = Style.of(sys.stderr, options.color)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(style, "warning", str(message))
            # Two failures alike are a match, but here they mean that the inputs do not fit.
            warnings.simplefilter("error", VacuousCheckWarning)
            code: Exit = options.run(options, Style.of(sys.stdout, options.color))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:  # The reader has had enough, and Python must not flush to it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.PIPE_CLOSED
    except (Exception, SystemExit) as error:
        if options.traceback:
            traceback.print_exc()
        return _fail(error, style)
    return code


def _fail(error: BaseException, style: Style) -> Exit:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [
        Location(frame.f_code.co_filename, line)
        for frame, line in frames
        if is_users(frame) and not frame.f_code.co_filename.startswith("<frozen")
    ]
    if isinstance(error, ConversionError):
        code, message = Exit.REFUSED, _refusal(error)
    elif isinstance(error, UsageError | LoadError):
        code, message = Exit.USAGE, str(error)
    elif isinstance(error, OSError) and error.filename and not lines:
        code, message = Exit.USAGE, f"{error.filename}: {error.strerror}"
    else:
        where = f"{lines[-1]}: " if lines else ""
        kind = "" if isinstance(error, Warning) else f"{type(error).__name__}: "
        code, message = Exit.FAILED, f"{where}{kind}{error}"
    _say(style, "error", message)
    return code


def _refusal(error: ConversionError) -> str:
    rule, remedy, sites, _ = parts_of(error)
    where = f"{sites[0].location}: " if sites else ""
    found = "; ".join(f"{at}: {note}" for at, note in sites if note)
    return f"{where}{rule}{f' ({found})' if found else ''}. {remedy}"


def _say(style: Style, level: str, message: str) -> None:
    label = style("refused" if level == "error" else "python", level)
    print(f"dy2st: {label}: {style('', ' '.join(message.split()))}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **keywords)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`")


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return parse


def _parser() -> _Parser:
    about = "Turn Paddle dygraph code into one static program."
    parser = _Parser(prog="dy2st", description=about, epilog=_EXIT_CODES)
    group = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(
        run: Callable[[argparse.Namespace, Style], Exit],
        summary: str,
        *,
        takes_inputs: bool = False,
    ) -> Callable[..., object]:
        epilog = f"{_INPUTS}\n\n{_EXIT_CODES}" if takes_inputs else _EXIT_CODES
        sub = group.add_parser(run.__name__, help=summary, description=summary, epilog=epilog)
        sub.set_defaults(run=run)
        general = sub.add_argument_group("output").add_argument
        general("--color", choices=("auto", "always", "never"), default="auto")
        general("--traceback", action="store_true", help="show an error's whole traceback")
        if takes_inputs:
            _add_subject(sub.add_argument)
        return sub.add_argument

    add = command(commands.code, "print the transformed code")
    add("target", help=_TARGET)
    add("--after", type=int, metavar="N", help="the code after pass number N")

    add = command(commands.explain, "show what became of each `if` and loop", takes_inputs=True)
    add("--html", metavar="FILE", help="also write the report as a page")
    add("--full", action="store_true", help="list every guard, and every kernel with its loops")
    add("--llvm", metavar="FILE", help="also write the native backend's LLVM IR")
    add("--backend", choices=BACKEND_NAMES, help=_BACKEND)

    add = command(commands.profile, "time each line and kernel of native code", takes_inputs=True)
    add("--html", metavar="FILE", help="also write the report as a page")
    add("--full", action="store_true", help="list every kernel, with its loops")
    add("--grad", action="store_true", help="enable gradients, those of the inputs too")

    add = command(commands.check, "compare the converted code with eager", takes_inputs=True)
    add("--trials", type=_at_least(1), default=3, metavar="N", help="calls to make (default 3)")
    add("--grad", action="store_true", help="compare gradients too")
    add("--backend", choices=BACKEND_NAMES, help=_BACKEND)
    add("--rtol", type=float, help="relative tolerance (default by dtype)")
    add("--atol", type=float, help="absolute tolerance (default by dtype)")
    add("--all-branches", action="store_true", help="fail if a staged branch is never taken")
    add("--isolate", action="store_true", help="run in a child process, to survive a crash")
    add("--report", metavar="FILE", help="write Markdown that reproduces a mismatch")

    add = command(commands.export, "write an ONNX or Paddle model", takes_inputs=True)
    add("-o", "--output", required=True, metavar="FILE", help="NAME.onnx, or NAME.json for Paddle")
    add("--format", choices=formats(), help="of a saved model, if its suffix does not tell")
    add("--input-name", action="append", metavar="NAME", help="name the next ONNX input")
    add("--output-name", action="append", metavar="NAME", help="name the next ONNX output")
    add("--output-keys", action="store_true", help="name ONNX outputs by the result's keys")
    add("--opset", type=int, metavar="N", help="the ONNX opset, from 11 to 21 (default 20)")
    add("--layout", choices=("NCHW", "NHWC"), help="how the ONNX file takes images")
    add("--no-verify", dest="verify", action="store_false", help="skip the ONNX file's test run")

    add = command(commands.inspect, "list the inputs, outputs and weights of a saved model")
    add("path", help="a saved model")
    add("--format", choices=formats(), help="if the suffix does not tell")
    add("--full", action="store_true", help="list every weight")

    summary = "run a script with dy2st in the place of paddle.jit"
    add = group.add_parser("run", help=summary, description=summary).add_argument
    add("--backend", choices=BACKEND_NAMES, help="for the functions that name none")
    add("script", nargs=argparse.PARSER, action=script.Command, help="a file, and its arguments")
    return parser


def _add_subject(add: Callable[..., object]) -> None:
    add("target", help=_TARGET)
    add("-i", "--input", action="append", default=[], help="one argument; see below")
    add("--dim", action="append", default=[], metavar="NAME=SIZE", help="a dimension's test size")
    add("--weights", metavar="FILE", help="a Layer's state dict, from paddle.save")
    add("--train", action="store_true", help="put a Layer in train mode, not eval")
    add("--seed", type=_at_least(0), default=0, help="for random inputs and weights (default 0)")
