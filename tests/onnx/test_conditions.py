import numpy as np
import onnx
import onnxruntime
import pytest

from dy2st.ir import Block, Graph, Input, Op, TensorType, Var
from dy2st.onnx import lower

from .consistency import session
from .test_lowering import FLAG, NUMBER, nest


def test_an_axis_stays_known_across_a_flattened_nest():
    graph = nest(12)
    x, axis, y = Var(TensorType("int64", (2, 3))), Var(NUMBER), Var(TensorType("int64", (2,)))
    outermost = graph.body.ops[-1].blocks[1]
    outermost.ops.insert(0, Op("constant", [], [axis], {"value": np.array(1)}))
    outermost.ops.append(Op("pd_op.gather", [x, outermost.results[0], axis], [y]))
    outermost.results = [y]
    zeros = Op("constant", [], [Var(y.type)], {"value": np.zeros(2, "int64")})
    graph.body.ops[-1].blocks[0] = Block([], [zeros], zeros.results)
    graph.body.ops[-1].outputs = [Var(y.type)]
    graph.body.results = graph.body.ops[-1].results
    graph.body.args.append(x)
    graph.inputs.append(Input("x"))
    run = session(graph)
    for n, column in [(0, [0, 0]), (1, [1, 4]), (99, [2, 5])]:
        assert run(np.array(n), np.arange(6).reshape(2, 3))[0].tolist() == column


@pytest.mark.parametrize("source", ["constant", "weight"])
def test_the_runtime_is_left_no_branch_to_inline(source, tmp_path):
    """It can crash when it inlines one, so every `If` that is written must outlive loading."""
    c, mean, n = Var(TensorType("float32", (3,))), Var(TensorType("float32", ())), Var(NUMBER)
    axes, known, fed = Var(TensorType("int64", (1,))), Var(FLAG), Var(FLAG)
    ops = [
        Op("constant", [], [axes], {"value": np.array([0])}),
        Op("pd_op.mean", [c, axes], [mean], {"keepdim": False}),
        Op("pd_op.cast", [mean], [known]),
        Op("pd_op.cast", [n], [fed]),
    ]
    block = Block([], [Op("pd_op.add", [n, n], [doubled := Var(NUMBER)])], [doubled])
    for test in (fed, known, known):
        op = Op("if", [test], [Var(NUMBER)], blocks=[block, Block([], [], [n])])
        block = Block([], [op], op.results)
    ones = np.ones(3, "float32")
    if source == "constant":
        ops.insert(0, Op("constant", [], [c], {"value": ones}))
    weights = {1: ones} if source == "weight" else {}
    args, names = [n, c][: 1 + len(weights)], ["n", "c"][: 1 + len(weights)]
    graph = Graph(Block(args, ops + block.ops, block.results), [*map(Input, names)])
    model = lower(graph, input_names=names, output_names=["y"], weights=weights)

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "loaded.onnx"), 4
    loaded = onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert loaded.run(None, {"n": np.array(4)}) == [8]
    assert str(onnx.load(options.optimized_model_filepath)).count('op_type: "If"') == 3
