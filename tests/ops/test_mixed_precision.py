"""Under mixed precision, a result that is too large for float16 stays in float32."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops

TONE = Tensor((0.9 * np.sin(0.3 * np.arange(4000))).astype(np.float32))
FAR = Tensor(np.arange(8, dtype=np.float32).reshape(1, 4, 2) * 256)


class Logarithm(nn.Cell):
    """Its own arithmetic is what amp would do in float16."""

    def __init__(self, part):
        super().__init__()
        self.part = part

    def construct(self, x):
        return ops.log(ops.abs(self.part(x)) + 1.0)


def by_function(x):
    return ms_ops.spectrogram(x, 2048, 512)


def loud_magnitudes(x):
    return ms_ops.complex_abs(ms_ops.stft(x * 32768, 512))


def chamfer(x):
    return ms_ops.chamfer_distance(x, -x)


def nearest(x):
    return ms_ops.knn_point(2, x, -x)[0]


def summed_loss(x):
    return ms_ops.token_nll(x * 32, ops.zeros((1, 4), ms.int32))[0] * 4


LARGE = {
    "Spectrogram": (lambda: ms_ops.Spectrogram(2048, 512), TONE),
    "in a sequence": (lambda: nn.SequentialCell(ms_ops.Spectrogram(2048, 512)), TONE),
    "spectrogram": (lambda: by_function, TONE),
    "stft": (lambda: loud_magnitudes, TONE),
    "chamfer_distance": (lambda: chamfer, FAR),
    "knn_point": (lambda: nearest, FAR),
    "token_nll": (lambda: summed_loss, FAR),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_result_stays_finite(name, mode):
    part, x = LARGE[name]
    exact = Logarithm(part())(x).asnumpy()
    assert exact.max() > np.log(65504)
    found = ms.amp.auto_mixed_precision(Logarithm(part()), "O2")(x).asnumpy()
    assert np.isfinite(found).all()
    assert found.max() == pytest.approx(exact.max(), 1e-3)


def test_other_cells_and_later_calls_keep_float16(mode):
    class Model(nn.Cell):
        def __init__(self):
            super().__init__()
            self.front, self.dense = Logarithm(by_function), nn.Dense(8, 2)

        def construct(self, x):
            return self.dense(self.front(x))

    model = Model().to_float(ms.float16)
    assert model(TONE).dtype == model.dense(ops.ones((1, 8))).dtype == ms.float16
    assert (TONE + 1.0).dtype == ms.float32
    assert Logarithm(by_function)(TONE.half() / 64).dtype == ms.float16


@pytest.mark.parametrize(("scale", "dtype"), [(2.0**-12, ms.float16), (1.0, ms.float32)])
def test_the_inf_of_a_spare_neighbour_is_not_a_large_result(scale, dtype):
    model = Logarithm(lambda x: ms_ops.knn_point(5, x, -x)[0]).to_float(ms.float16)
    found = model(FAR * scale)
    assert np.isinf(found.asnumpy()).sum() == 4
    assert found.dtype == dtype


@pytest.mark.parametrize("row", [0, 1])
def test_a_nan_does_not_hide_a_large_result(row):
    z = np.full((2, 2), 1e5, np.float32)
    z[row] = np.nan
    found = Logarithm(ms_ops.complex_abs).to_float(ms.float16)(Tensor(z)).asnumpy()
    assert found[1 - row] == pytest.approx(np.log(2**0.5 * 1e5 + 1), 1e-3)
