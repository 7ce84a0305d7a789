"""Tensors of more than 2**31 elements. They need 16 GB, so pytest takes this file only by name."""

import mindspore as ms
import numpy as np

import ms_ops

COUNT = 2**31 + 1001


def test_uint8_relu(mode):
    x = np.resize(np.arange(251, dtype=np.uint8), COUNT)
    result = ms_ops.ReluGradV3(backend="native")(ms.Tensor(x), ms.Tensor([7], ms.uint8)).asnumpy()
    for part in np.s_[:5000], np.s_[2**31 - 5000 :]:
        np.testing.assert_array_equal(result[part], 7 * (x[part] > 0))
    assert np.count_nonzero(result) == np.count_nonzero(x)


def test_float16_windows(mode):
    x = np.resize(np.arange(251, dtype=np.float16), COUNT)
    windows = ms_ops.Unfold(0, 1000, 999, backend="native")(ms.Tensor(x))
    count = windows.shape[0]
    assert windows.size > 2**31
    for number in (0, count // 2, count - 1):
        np.testing.assert_array_equal(windows.asnumpy()[number], x[number * 999 :][:1000])
    summed = ms_ops.UnfoldGrad([COUNT], 0, 1000, 999, backend="native")(windows).asnumpy()
    last = (count - 1) * 999
    np.testing.assert_array_equal(summed[last:][:1000], x[last:][:1000] * ([2] + [1] * 999))
    assert not summed[last + 1000 :].any()
