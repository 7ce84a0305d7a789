"""Spectra of pairs at zero and at extreme sizes, gaps in istft, and the options of Chamfer."""

import pickle

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops.samples import reference

from ..helpers import Call, Gradients, assert_same, finish

RNG = np.random.default_rng(0)
SIGNAL, WINDOW = RNG.standard_normal(40), np.hanning(10)[1:-1]


@pytest.mark.parametrize(
    ("dtype", "amplitudes"),
    [(np.float32, [1e-35, 1e-21, 1e-19, 1e-15, 1e15, 1e20, 1e35]), (np.float64, [1e-300, 1e300])],
)
@pytest.mark.parametrize("power", [1, 0.5])
def test_a_spectrogram_scales_with_its_signal(dtype, amplitudes, power, backend):
    window = Tensor(WINDOW.astype(dtype))
    cell = ms_ops.Spectrogram(8, 4, window=window, power=power, backend=backend)
    value, slope = finish(ms.value_and_grad(cell)(Tensor(SIGNAL.astype(dtype))))
    assert_same(
        Tensor(value), reference.spectrogram(SIGNAL.astype(dtype), WINDOW, 8, 4, power=power), 1e-5
    )
    for amplitude in amplitudes:
        found = ms.value_and_grad(cell)(Tensor((SIGNAL * amplitude).astype(dtype)))
        wanted = (value * amplitude**power, slope * amplitude ** (power - 1))
        assert_same(found, [x.astype(dtype) for x in wanted], 1e-4)


def test_ordinary_magnitudes_are_the_plain_formula_bit_for_bit(backend, mode):
    z = RNG.standard_normal((500, 2)).astype(np.float32)
    plain = np.sqrt(z[:, 0] * z[:, 0] + z[:, 1] * z[:, 1])
    with ms_ops.use_backend(backend):
        assert_same(Call(ms_ops.complex_abs)(Tensor(z)), plain)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_derivatives_of_pairs_at_extreme_sizes(size, backend):
    z = Tensor([3 * size, 4 * size], ms.float32)

    def real_slope(z):
        return ms.grad(ms_ops.complex_abs)(z)[0]

    with ms_ops.use_backend(backend):
        assert_same(ms.grad(ms_ops.complex_angle)(z), np.float32([-0.16 / size, 0.12 / size]), 1e-5)
        assert_same(ms.grad(real_slope)(z), np.float32([0.128 / size, -0.096 / size]), 1e-5)


@pytest.mark.parametrize("function", [ms_ops.complex_abs, ms_ops.complex_angle])
def test_zero_gives_zero_at_each_order(function, backend, mode):
    z = Tensor([[0.0, 0.0], [-0.0, 0.0], [-0.0, -0.0]])

    def f(z):
        return function(z)

    def orders(z):
        return f(z), ms.grad(f)(z), ms.grad(ms.grad(f))(z)

    with ms_ops.use_backend(backend):
        assert not any(x.any() for x in finish(Call(orders)(z)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ms_ops.complex_abs(ops.ones(3)), r"'complex_abs', the 'z' must have.*\(3,\)"),
        (lambda: ms_ops.complex_angle(ops.ones(2, ms.complex64)), "without return_complex"),
        (lambda: ms_ops.complex_multiply(ops.ones((2, 2)), ops.ones((3, 2))), "'b' must broadcast"),
        (lambda: ms_ops.complex_polar(ops.ones(2), ops.ones(2).double()), "'angle' must.*float32"),
        (lambda: ms_ops.stft(ops.ones(9), 4, normalized="frame"), "bool or 'window'.*'frame'"),
        (lambda: ms_ops.ISTFT(4, uncovered="nan"), "'uncovered' must be 'raise' or 'zero'.*'nan'"),
        (lambda: ms_ops.ChamferDistance(one_way=1), "'one_way' must be a constant bool"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_the_error_for_a_gap_names_the_way_out(backend, mode):
    window = np.hanning(9)[:-1].astype(np.float32)
    options = {"window": Tensor(window), "center": False, "normalized": "window"}
    spectrum = ms_ops.STFT(8, 2, **options, backend=backend)(Tensor(SIGNAL, ms.float32))
    with pytest.raises(RuntimeError, match='uncovered="zero"'):
        finish(ms_ops.ISTFT(8, 2, **options, backend=backend)(spectrum))
    inverse = pickle.loads(
        pickle.dumps(ms_ops.ISTFT(8, 2, **options, uncovered="zero", backend=backend))
    )
    assert_same(inverse(spectrum), np.float32([0, *SIGNAL[1:]]), 1e-5)
    first_only = Tensor(np.eye(40, dtype=np.float32)[0])
    assert not finish(Gradients(inverse, sens=True)(spectrum, first_only))[0].any()
    with pytest.raises(ValueError, match=r"'hop_length'.*uncovered=\"zero\""):
        ms_ops.istft(spectrum, 8, 9)


def test_plain_chamfer_distances_have_no_gradient_where_points_coincide(backend, mode):
    a, b = Tensor([[[0.0, 0], [3, 4], [np.nan, 0]]]), Tensor([[[0.0, 0], [0, -2]]])
    cell, lengths = ms_ops.ChamferDistance(squared=False, backend=backend), Tensor([2])
    assert_same(cell(a, b, lengths), np.float32([3.5]))
    expected = np.float32([[[0, 0.5], [0.3, 0.4], [0, 0]]]), np.float32([[[-0.3, -0.4], [0, -0.5]]])
    assert_same(Gradients(cell)(a, b, lengths)[:2], expected, 1e-6)


@pytest.mark.parametrize("one_way", [False, True])
@pytest.mark.parametrize("name", ["a_lengths", "b_lengths"])
def test_a_bad_length_has_its_own_name(name, one_way, backend):
    cloud = ops.ones((1, 2, 3))
    with pytest.raises(RuntimeError, match=f"'{name}'.*but got 7"):
        options = {name: Tensor([7]), "one_way": one_way, "backend": backend}
        finish(ms_ops.chamfer_distance(cloud, cloud, **options))
