"""The dtypes that ONNX Runtime's CPU provider computes each operator in."""

from __future__ import annotations

from ..ir import dtypes

# The runtime itself casts float16 for every operator that has a float32 kernel.
_SINGLE = ("float16", "float32")
_FLOATS = (*_SINGLE, "float64")
_NUMBERS = (*_FLOATS, "int32", "int64")

_KERNELS = {
    _SINGLE: """Acos Acosh Asin Asinh Atan Atanh AveragePool Col2Im Conv ConvTranspose Cosh Det Elu
        Erf Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization
        LeakyRelu LpPool PRelu Resize Selu Sinh Softplus Softsign Tan""",
    _FLOATS: """BatchNormalization Ceil Cos DFT DeformConv DepthToSpace Exp Floor GridSample
        LayerNormalization Log LogSoftmax MaxPool Reciprocal RoiAlign Round Sigmoid Sin Softmax
        Sqrt Sum Tanh""",
    ("float32",): "Celu GRU LSTM RNN",
    ("float32", "float64", "int64"): "Unique",
    ("float32", "float64", "int32", "int64"): "Range",
    ("bool", "float32", "int32", "int64"): "NonZero",
    _NUMBERS: """ArgMax ArgMin Clip CumSum Einsum MatMul Max Min Neg Pow ReduceL1 ReduceL2
        ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare TopK""",
    (
        *_NUMBERS,
        "uint8",
    ): "Abs Add Div Greater GreaterOrEqual Less LessOrEqual Mod Mul Sign Sub Where",
    (*_NUMBERS, "bool"): "Equal Pad",
    (*_FLOATS, "int64", "bool"): "Trilu",
    (*_NUMBERS, "bool", "int8", "int16", "uint8"): "Expand Tile",
}
_DTYPES = {op: known for known, ops in _KERNELS.items() for op in ops.split()}


def kernel_dtype(op: str, dtype: str) -> str:
    """`dtype` if `op` has a kernel for it, else the nearest one that has."""
    available = _DTYPES.get(op)
    if available is None or dtype in available:
        return dtype
    wider = ("float32",) if dtypes.is_float(dtype) else ("int32", "int64", "float64", "float32")
    return next(one for one in wider[dtype == "int64" :] if one in available)
