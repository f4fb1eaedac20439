"""Write the tables of docs/onnx-ops.md: `python -m tests.onnx.op_table`."""

import textwrap
from collections import defaultdict
from pathlib import Path

from dy2st.onnx.registry import COMPLEX_RULES, RULES
from tests.rows import ROWS

PAGE = Path(__file__).parents[2] / "docs" / "onnx-ops.md"
MARK = "<!-- `python -m tests.onnx.op_table` writes the rest of this page. -->"


def paddle_ops(rules):
    return {name.removeprefix("pd_op.") for name in rules if name.startswith("pd_op.")}


def page():
    families = defaultdict(list)
    for name in sorted(paddle_ops(RULES)):
        families[RULES[f"pd_op.{name}"].family.replace("_", " ")].append(f"`{name}`")
    families["complex"] = [f"`{name}`" for name in sorted(paddle_ops(COMPLEX_RULES))]
    known = sorted({(row.op, reason) for row in ROWS for reason in row.fails.values()})
    lines = [
        PAGE.read_text().partition(MARK)[0] + MARK,
        "\n## Known differences\n\n| Op | Difference |\n| --- | --- |",
        *(f"| `{op}` | {reason} |" for op, reason in known),
        f"\n## The {len(paddle_ops(RULES | COMPLEX_RULES))} ops that have a lowering",
        *(
            f"\n### {family.capitalize()}\n\n{textwrap.fill(', '.join(names), 100)}"
            for family, names in sorted(families.items())
        ),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
