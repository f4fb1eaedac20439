import paddle

import dy2st
from dy2st.ir.passes import observing, print_graph


def test_every_stage_of_a_graph_can_be_printed(capsys):
    def bump(x):
        y = x.sin()
        y[0] = 1.0
        return y.detach() * y

    with observing(print_graph):
        dy2st.to_static(bump, backend="paddle")(paddle.ones([2]).requires_grad_(True))
    stages = dict(stage.split(":\n", 1) for stage in capsys.readouterr().out.split("after ")[1:])
    assert "write(" in stages["record"] and "write(" not in stages["functionalize"]
    assert "detach(" in stages["functionalize"] and "detach(" not in stages["hoist_loop_invariants"]
    assert "sin_grad(" in stages["split_gradients (backward)"]
    assert "pd_op.full" not in stages["ready_constants"]
