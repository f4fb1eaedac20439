"""Random ops, as functions of many rows of chances. Only their distributions can be compared."""

import paddle
import paddle.nn.functional as F
from paddle import _C_ops

DRAWS = {
    "uniform": lambda p: paddle.uniform(p.shape, "float64", 2, 5),
    "uniform_inplace": lambda p: _C_ops.uniform_inplace(p, 2, 5, 0, 0, 0, 1),
    "gaussian": lambda p: paddle.normal(1, 3, p.shape),
    "gaussian_inplace": lambda p: _C_ops.gaussian_inplace(p, 1, 3, 0),
    "exponential": lambda p: _C_ops.exponential_(p.clone(), 2),
    "randint": lambda p: paddle.randint(-2, 2, p.shape),
    "randperm": lambda p: paddle.randperm(50),
    "bernoulli": paddle.bernoulli,
    "multinomial": lambda p: (paddle.multinomial(p, 2), paddle.multinomial(p, 5, True)),
    "gumbel_softmax": lambda p: (F.gumbel_softmax(p, 0.5), F.gumbel_softmax(p, hard=True)),
    "dropout": lambda p: (F.dropout(p, 0.25), F.dropout(p, 0.25, mode="downscale_in_infer")),
}
