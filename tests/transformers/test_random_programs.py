import pytest

from .harness import define, outcome, twin
from .random_programs import program


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_programs_do_the_same_with_dead_names_poisoned(first):
    for seed in range(first, first + 50):
        function = define(program(seed))
        log = function.__globals__["log"]
        for n in range(8):
            runs = []
            for version in (function, twin(function)):
                log.clear()
                runs.append((outcome(version, n), repr(log)))
            assert runs[0] == runs[1], f"seed {seed}, n = {n}"
