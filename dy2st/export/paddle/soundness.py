"""Check in a program's JSON what Paddle's reader takes on trust, and would end the process over."""

from __future__ import annotations

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]


def check_program(program: Json) -> None:
    """Raise an exception unless a program's structure is sound."""
    _check_references(program, set())


def _check_references(owner: Json, outer: set[int]) -> None:
    """Paddle's reader follows the number of a value without checking that there is one."""
    for block in (block for region in owner.get("regions", ()) for block in region["blocks"]):
        defined = {0, *outer, *(arg["#"] for arg in block["args"])}  # 0 is an absent operand.
        for op in block["ops"]:
            if not defined.issuperset(operand["%"] for operand in op.get("I", ())):
                raise ValueError(f"op {op['#']} reads a value that does not exist")
            _check_references(op, defined)
            results = op["O"] if isinstance(op["O"], list) else [op["O"]]
            defined.update(result["%"] for result in results)
