import contextlib
import random

import pytest

from .harness import convert_and_bind, define, outcome
from .plain_operators import Merging, Unreachable
from .random_programs import program


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_programs_do_the_same_with_dead_names_poisoned(first):
    for seed in range(first, first + 50):
        function = define(program(seed))
        log = function.__globals__["log"]
        for n in range(8):
            runs = []
            for version in (function, convert_and_bind(function)):
                log.clear()
                runs.append((outcome(version, n), repr(log)))
            assert runs[0] == runs[1], f"seed {seed}, n = {n}"


def test_no_sentinel_reaches_a_read_when_both_sides_of_tests_are_merged():
    finished = 0
    for seed in range(1000, 1100):
        function = define(program(seed))
        for n in range(8):
            function.__globals__["log"].clear()
            with contextlib.suppress(Unreachable):  # Using a sentinel raises SystemExit.
                finished += isinstance(
                    outcome(convert_and_bind(function, Merging(random.Random(n))), n), str
                )
    assert finished > 200
