import paddle
import pytest
from paddle import fft

import dy2st
from dy2st.testing import assert_same

ANY = [dy2st.InputSpec([None, None, None])]


def signals():
    return [(paddle.randn(shape),) for shape in ([2, 4, 6], [1, 3, 7], [1, 8, 2])]


def there_and_back(x):
    spectrum = fft.rfft2(x, norm="ortho")
    return fft.irfft2(spectrum * spectrum, s=x.shape[1:]), fft.irfft(spectrum, n=x.shape[2])


def long_convolution(x):
    size = 2 * x.shape[1] - 1
    spectrum = fft.rfft(x, size, dim=1)
    return fft.irfft(spectrum * spectrum, size, 1)


def to_fixed_lengths(x):
    spectrum = fft.fft(x, 5)
    return spectrum.imag(), fft.irfftn(fft.ifftn(x, [3, 4], [2, 0]), [4, 5]), fft.irfft(x, 6)


def hermitian(x):
    half = fft.ihfft(x, x.shape[2] + 1, norm="forward")
    return fft.hfft(half, x.shape[1], norm="ortho"), fft.hfft2(half, [3, x.shape[2]])


@pytest.mark.parametrize("backend", ["paddle", "native", "onnxruntime"])
@pytest.mark.parametrize(
    "function", [there_and_back, long_convolution, to_fixed_lengths, hermitian]
)
def test_lengths_may_be_known_only_at_run_time(function, backend):
    static = dy2st.to_static(function, ANY, backend=backend)
    assert_same(static, signals(), grad=backend == "paddle", rtol=1e-4, atol=1e-4)
    assert static.get_traced_count() <= 1


def test_a_length_that_is_not_positive_raises_as_in_eager():
    static = dy2st.to_static(lambda x: fft.rfft(x, x.shape[0] - 1).real(), ANY)
    with pytest.raises(ValueError, match="must be positive"):
        static(paddle.ones([1, 2, 3]))
