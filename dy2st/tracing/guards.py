"""A guard: the generated function that checks a trace's assumptions and fetches its inputs."""

from __future__ import annotations

import collections
import keyword
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle

from ..bridge.leaves import are_related
from ..bridge.modes import SHORTCUTS
from ..bridge.patches import unpatched
from ..bridge.recorder import type_of
from ..operators.capture.environment import Environment
from ..operators.state.access_paths import AccessPath, Assumption, GraphInput, Step, Test
from ..operators.state.places import Attribute, Cell
from ..operators.state.pytree import is_immutable, same
from ..operators.state.sentinels import MISSING
from ..operators.tensors.modes import MODES

# On a hit, the graph's inputs and the objects that builders need. On a miss, a list of the number
# of the failed line and the value found: a plain list, since a call may miss many programs.
Check = Callable[[tuple[object, ...], dict[str, object]], Any]

_SHORT = 4
# What following an access path raises once a part of it is gone. An empty cell raises ValueError.
_GONE = (AttributeError, LookupError, ReferenceError, ValueError)
_ON_VALUES = (Test.IS, Test.EQUAL, Test.LENGTH, Test.KEYS, Test.SMALL, Test.ALIAS)


class Condition(NamedTuple):
    """One check of a guard, in the user's words."""

    subject: str
    expected: str
    path: AccessPath | None = None  # None for a mode, or for the shape of the call
    is_structural: bool = False  # it is about a type, an identity or a private field, not a value

    def __str__(self) -> str:
        return f"{self.subject} is {self.expected}"


class Guard:
    """The guard of one program. `check(args, kwargs)` is the function, and `source` its text."""

    def __init__(
        self,
        environment: Environment,
        count: int,
        keywords: list[str],
        *,
        with_gradients: bool = False,
        overwritten: Sequence[GraphInput] = (),
    ) -> None:
        self._lines: list[str] = []
        self._conditions: dict[int, Condition] = {}
        self._names: dict[AccessPath, str] = {}
        self._known: dict[str, str] = {}
        self._checked: set[str] = set()
        self._scope: dict[str, Any] = {
            "Attribute": Attribute,
            "Cell": Cell,
            "GONE": _GONE,
            "are_related": are_related,
            "call_again": _call_again,
            "MISSING": MISSING,
            "dict_get": dict.get,
            "same": same,
            "unpatched": unpatched,
            "to_tensor": paddle.to_tensor,
        }
        self._with_gradients = with_gradients
        arity = Condition("the number of arguments", str(count), is_structural=True)
        self._require(f"len(args) != {count}", "len(args)", arity)
        listed = f"list(kwargs) != {self._constant(keywords)}" if keywords else "kwargs"
        self._require(
            listed, "list(kwargs)", Condition("the keywords", str(keywords), is_structural=True)
        )
        for subject, query in MODES.items():
            call, mode = f"{self._constant(query)}()", query()
            differs = "is not" if mode is None or type(mode) is bool else "!="
            failure = f"{call} {differs} {self._constant(mode)}"
            if (shortcut := SHORTCUTS.get(query)) and shortcut.is_default():
                holder, name, default = shortcut
                failure = f"{self._constant(holder)}.{name} != {default!r} and {failure}"
            self._require(failure, call, Condition(subject, repr(mode)))
        inputs = {graph_input.path: graph_input for graph_input in environment.inputs.values()}
        for assumption in environment.assumptions:
            self._assume(assumption)
            if assumption.test is Test.TYPE and assumption.path in inputs:
                self._check_input(inputs.pop(assumption.path))
        self._keep_apart(environment)
        for namespace, name in environment.library_names:
            self._unpatched(namespace, name)
        for sources, targets in environment.unrelated:
            self._unrelated(sources, targets)
        if overwritten:
            # A tensor that is only read may be passed twice, and counts once.
            given = environment.inputs.values()
            paths = {id(one.example): one.path for one in given if one.is_tensor}
            self._distinct(list(paths.values()), overwritten[0].path)
        tensors = ", ".join(map(self._input, environment.inputs.values()))
        objects = "".join(f"{self._name(path)}, " for path in environment.fetched)
        self._lines.append(f"return [{tensors}], ({objects})")
        self.source = "\n".join(
            [
                "def check(args, kwargs):",
                "  try:",
                *(f"    {line}" for line in self._lines),
                "  except GONE as error:",
                "    return [error.__traceback__.tb_lineno - 3, MISSING]",
            ]
        )
        exec(compile(self.source, "<dy2st guard>", "exec"), self._scope)
        self.check: Check = self._scope.pop("check")
        del self._names, self._known, self._checked, self._lines

    @property
    def conditions(self) -> list[Condition]:
        return [condition for condition in self._conditions.values() if condition.expected]

    def explain(self, miss: list[Any]) -> tuple[str, str]:
        """Describe a miss: the thing that changed, and a sentence on how."""
        line, found = miss
        subject, expected, *_ = self._conditions.get(line) or Condition("a value", "")
        now = "is gone" if found is MISSING else f"is now {describe(found)}"
        return subject, f"{subject} was {expected}, and {now}" if expected else f"{subject} {now}"

    def _constant(self, value: object) -> str:
        if value is None or type(value) in (bool, str) or (type(value) is int and abs(value) < 6):
            return repr(value)
        self._scope[name := f"c{len(self._scope)}"] = value
        return name

    def _name(self, path: AccessPath) -> str:
        """The variable that holds the end of a path, fetched here if it has not been."""
        if path not in self._names:
            if path.step is Step.OBJECT:
                self._scope[name := f"c{len(self._scope)}"] = path.key
                return self._names.setdefault(path, name)
            parent = self._name(path.parent) if path.parent else ""
            step = path.step
            if step is Step.ATTRIBUTE and (keyword.iskeyword(path.key) or not path.key.isascii()):
                step = Step.ANY_ATTRIBUTE
            key = "" if step is Step.ATTRIBUTE else self._constant(path.key)
            expression = step.value.format(parent=parent, key=key, name=path.key)
            if expression not in self._known:
                self._known[expression] = f"v{len(self._lines)}"
                self._conditions[len(self._lines)] = Condition(f"`{path.label}`", "")
                self._lines.append(f"{self._known[expression]} = {expression}")
            self._names[path] = self._known[expression]
        return self._names[path]

    def _require(self, failure: str, found: str, condition: Condition) -> None:
        if failure not in self._checked:
            self._checked.add(failure)
            self._conditions[len(self._lines)] = condition
            self._lines.append(f"if {failure}: return [{len(self._lines)}, {found}]")

    def _assume(self, assumption: Assumption) -> None:
        path, test, expected = assumption
        if test is Test.IS and path.step is Step.OBJECT:
            return
        value = self._name(path)
        if test in (Test.ALIAS, Test.DISTINCT):
            failure = test.value.format(value=value, other=self._name(expected))
            words = f"{'the same as' if test is Test.ALIAS else 'other than'} `{expected.label}`"
        else:
            if test is Test.EQUAL and (expected is None or type(expected) is bool):
                test = Test.IS
            if test is Test.LACKS:
                constant = repr(expected)
            else:
                self._scope[constant := f"k{id(expected)}"] = expected
            failure = test.value.format(value=value, expected=constant)
            if test is Test.KEYS and all(type(key) is str for key in expected):
                failure = f"[*{value}] != {constant}"
            if test is Test.EQUAL and type(expected) is list and len(expected) <= _SHORT:
                # A short list of the very same items is the common case, and needs no call.
                items = [f"{value}[{n}] is {constant}[{n}]" for n in range(len(expected))]
                unchanged = " and ".join([f"len({value}) == {len(expected)}", *items])
                failure = f"not ({unchanged}) and {failure}"
            words = _WORDS.get(test, describe)(expected)
        self._require(
            failure, value, Condition(f"`{path.label}`", words, path, _is_structural(assumption))
        )

    def _check_input(self, graph_input: GraphInput) -> None:
        value, kind, subject = (
            self._name(graph_input.path),
            graph_input.type,
            f"`{graph_input.path.label}`",
        )
        if isinstance(graph_input.example, (int, float, np.floating)):
            return
        is_array = isinstance(graph_input.example, np.ndarray)
        dtype = self._constant(graph_input.example.dtype)
        if None in kind.shape:
            sizes = [f" or s[{axis}] != {n}" for axis, n in enumerate(kind.shape) if n is not None]
            shape = f"len(s := {value}.shape) != {len(kind.shape)}{''.join(sizes)}"
        else:
            shape = f"{value}.shape != {self._constant(kind.shape if is_array else [*kind.shape])}"
        # Paddle's dtypes are slow to compare, and nearly always the same objects.
        differs = f"{value}.dtype is not {dtype} and {value}.dtype != {dtype}"
        self._require(
            f"{shape} or {differs}", value, Condition(subject, str(kind), graph_input.path)
        )
        if self._with_gradients and not is_array and graph_input.stop_gradient is not False:
            stops = graph_input.example.stop_gradient
            flag = f"{value}.stop_gradient"
            subject = f"`{graph_input.path.label}.stop_gradient`"
            self._require(
                f"not {flag}" if stops else flag,
                flag,
                Condition(subject, str(stops), graph_input.path, is_structural=True),
            )

    def _keep_apart(self, environment: Environment) -> None:
        """Require that an object which is written to is none of the others that were read."""
        kinds = collections.defaultdict(list)
        for value, path in environment.objects():
            if path.step is not Step.OBJECT:
                kinds[type(value)].append(path)
        for kind, paths in kinds.items():
            fetched = [path for path in paths if path in environment.fetched]
            if fetched and len(paths) > 1 and not issubclass(kind, (paddle.Tensor, tuple)):
                self._distinct(paths, fetched[0])

    def _unpatched(self, namespace: Any, name: str) -> None:
        """Require that nobody but a trace has replaced a library's function or constant."""
        found = unpatched(vars(namespace).get(name))
        if name[0] != "_" and (callable(found) or type(found) is float):
            value = f"{self._constant(vars(namespace))}[{name!r}]"
            expected, subject = self._constant(found), f"`{namespace.__name__}.{name}`"
            failure = f"{value} is not {expected} and unpatched({value}) is not {expected}"
            self._require(failure, value, Condition(subject, describe(found), is_structural=True))

    def _unrelated(self, sources: list[AccessPath], targets: list[AccessPath]) -> None:
        lists = (f"[{', '.join(map(self._name, paths))}]" for paths in (sources, targets))
        subject, expected = "an input of `paddle.grad`", "unrelated to the other tensors"
        self._require(
            f"are_related({', '.join(lists)})",
            "'related'",
            Condition(subject, expected, targets[0], is_structural=True),
        )

    def _distinct(self, paths: list[AccessPath], written: AccessPath) -> None:
        names = dict.fromkeys(self._name(path) for path in paths)
        ids = ", ".join(f"id({name})" for name in names)
        failure = f"len({{{ids}}}) != {len(names)}"
        self._require(
            failure,
            "'shared'",
            Condition(f"`{written.label}`", "its own object", written, is_structural=True),
        )

    def _input(self, graph_input: GraphInput) -> str:
        value = self._name(graph_input.path)
        if graph_input.is_tensor:
            return value
        return f"to_tensor({value}, {graph_input.type.dtype!r})"


_WORDS: dict[Test, Callable[[Any], str]] = {
    Test.TYPE: lambda kind: f"of type {kind.__name__}",
    Test.LENGTH: lambda count: f"of length {count}",
    Test.KEYS: lambda keys: f"keyed by {keys!r:.60}",
    Test.SMALL: lambda limit: f"below {limit}",
    Test.EMPTY: lambda _: "empty",
    Test.LACKS: lambda name: f"without {name!r}",
}


def _call_again(function: Callable[..., object], args: tuple[object, ...]) -> object:
    """Repeat a lookup. If the user's code now raises, miss, so that a new trace meets the error."""
    try:
        return function(*args)
    except Exception:
        return MISSING


def _is_structural(assumption: Assumption) -> bool:
    path, test, expected = assumption
    is_member = path.step is Step.ATTRIBUTE or path.step is Step.ANY_ATTRIBUTE
    if is_member and (path.key.startswith("_") or path.key in ("name", "stop_gradient")):
        return True
    if test in (Test.IS, Test.EQUAL):
        return not (_is_literal(expected) or isinstance(expected, np.ndarray))
    return test not in _ON_VALUES


def _is_literal(value: object) -> bool:
    return is_immutable(value) or (type(value) is list and is_immutable(tuple(value)))


def describe(value: object) -> str:
    """Describe a value in a few words, for a report."""
    if value is MISSING:
        return "not set"
    if isinstance(value, paddle.Tensor):
        return str(type_of(value))
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}{list(value.shape)}"
    if _is_literal(value):
        return f"{value!r:.60}"
    if isinstance(value, (list, tuple, dict, set)):
        return f"a {type(value).__name__} of {len(value)}"
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    return f"`{name}`" if isinstance(name, str) else f"a {type(value).__name__}"
