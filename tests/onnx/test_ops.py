import pytest

from .consistency import differences
from .rows import ROWS


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.op)
def test_op_gives_what_eager_gives(row):
    errors, lowered = differences(row)
    assert row.op in {name.removeprefix("pd_op.") for name in lowered}
    for known, reason in row.fails.items():
        assert any(known in label for label in errors), f"{known} passes now: {reason}"
    unexpected = [label for label in errors if not any(known in label for known in row.fails)]
    assert not unexpected, "\n".join(f"{label}: {errors[label]}" for label in unexpected)
