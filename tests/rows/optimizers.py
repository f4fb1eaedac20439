"""Optimizers' updates, which overwrite a weight and its accumulators."""

from paddle import _C_ops

from .cases import row

WEIGHT, RATE, POWER = (2, 3), [0.1], [0.7]


def updating(update):
    """`update` runs on copies, with its squares made positive. All of them are the results."""

    def run(rate, power, weight, grad, mean, square):
        weight, mean, power1, power2 = weight.clone(), mean.clone(), power.clone(), power * 0.5
        square, peak = square.abs() + mean * mean + 0.1, square.abs() * 3
        update(weight, grad, rate, mean, square, peak, power1, power2)
        return weight, mean, square, peak, power1, power2

    return run


def adam(weight, grad, rate, mean, square, peak, *powers):
    numbers = 0.8, 0.6, 1e-3, False, 1000, False, False, True
    _C_ops.adam_(weight, grad, rate, mean, square, peak, *powers, None, None, *numbers)


def adamw(weight, grad, rate, mean, square, peak, *powers):
    numbers = 0.8, 0.6, 1e-3, 1.0, 0.3, True, False, 1000, False, False, False
    _C_ops.adamw_(weight, grad, rate, mean, square, None, *powers, None, None, *numbers)


def momentum(weight, grad, rate, mean, *rest):
    _C_ops.momentum_(weight, grad, mean, rate, None, 0.8, True, "l2_decay", 0.3, False, 0.5)


def rmsprop(weight, grad, rate, mean, square, peak, *powers):
    _C_ops.rmsprop_(weight, square, grad, peak, rate, mean, None, 1e-3, 0.8, 0.5, True, False)


def adagrad(weight, grad, rate, mean, square, *rest):
    _C_ops.adagrad_(weight, grad, square, rate, None, 1e-3, False)


def sgd(weight, grad, rate, *rest):
    _C_ops.sgd_(weight, rate, grad, None, False)


SAMPLE = [RATE, POWER, *[WEIGHT] * 4]
ROWS = [
    row(update.__name__, updating(update), SAMPLE, dtypes=("float32",), any_size=False)
    for update in (sgd, momentum, adam, adamw, rmsprop, adagrad)
]
