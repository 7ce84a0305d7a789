"""The STFT, its inverse and the spectrogram against NumPy's FFT, beyond the table's cases."""

import copy
import pickle

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops.backends.library import library
from ms_ops.compat.eager import recording_restored
from ms_ops.dispatch import planning
from ms_ops.lowering import dft, prims
from ms_ops.samples import reference

from ..helpers import Call, Gradients, assert_same, finish, launches, tensors

RNG = np.random.default_rng(0)
PAD_MODES = ("reflect", "constant", "replicate", "circular")


@pytest.fixture(autouse=True)
def same_noise_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def noise(*shape, dtype=np.float64):
    return RNG.standard_normal(shape).astype(dtype)


def assert_transform(x, window, n_fft, hop, backend, **options):
    """The values, and the adjoint identity in the signal and in the window."""

    def transform(x, window):
        return ms_ops.stft(x, n_fft, hop, len(window), window, **options, backend=backend)

    expected, rtol = reference.stft(x, window, n_fft, hop, **options), np.finfo(x.dtype).eps * 8
    assert_same(transform(*tensors([x, window])), expected, rtol)
    sens = noise(*expected.shape, dtype=x.dtype)
    for_x, for_window = finish(Gradients(transform, sens=True)(*tensors([x, window, sens])))
    other_x, other_window = noise(*x.shape), noise(*window.shape)
    for gradient, direction, pushed in (
        (for_x, other_x, reference.stft(other_x, window, n_fft, hop, **options)),
        (
            for_window,
            other_window,
            reference.stft(np.float64(x), other_window, n_fft, hop, **options),
        ),
    ):
        assert (
            abs((gradient * direction).sum() - (pushed * sens).sum())
            <= rtol * np.abs(pushed * sens).sum()
        )


# Each radix, a large prime factor, and Bluestein's algorithm on odd and even sizes.
@pytest.mark.parametrize("n_fft", [2, 3, 4, 7, 22, 30, 61, 67, 134, 400, 441, 1009, 2048])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sizes_and_round_trip(n_fft, dtype, backend):
    hop, x = n_fft // 3 + 1, noise(2, 11 * n_fft + 1, dtype=dtype)
    window = RNG.uniform(0.5, 1, n_fft).astype(dtype)
    assert_transform(x, window, n_fft, hop, backend)
    spectrum = ms_ops.stft(Tensor(x), n_fft, hop, None, Tensor(window), backend=backend)
    restored = ms_ops.istft(
        spectrum, n_fft, hop, None, Tensor(window), length=x.shape[1], backend=backend
    )
    assert_same(restored, x, np.finfo(dtype).eps * 16)


@pytest.mark.parametrize("seed", range(24))
def test_random_arguments(seed, backend):
    """Among them are a short window, a hop past the frame, one frame and the shortest signal."""
    rng = np.random.default_rng(seed)
    n_fft, center, normalized = int(rng.integers(2, 40)), seed % 6 != 5, bool(rng.integers(2))
    hop, width = (int(rng.integers(1, most + 1)) for most in (n_fft * 2, n_fft))
    length = (n_fft // 2 + 1 if center else n_fft) + int(rng.choice([0, 1, 300]))
    x, window = noise(*rng.integers(1, 4, rng.integers(3)), length), noise(width)
    assert_transform(
        x,
        window,
        n_fft,
        hop,
        backend,
        center=center,
        pad_mode=PAD_MODES[seed % 4],
        normalized=normalized,
    )

    hop, frames = min(hop, max(1, width // 2)), int(rng.integers(2, 30))
    spectrum, window = noise(2, n_fft // 2 + 1, frames, 2), rng.uniform(0.5, 1, n_fft)
    options = {"center": center, "normalized": normalized, "length": (None, 3, 900)[seed % 3]}
    restored = ms_ops.istft(
        Tensor(spectrum), n_fft, hop, window=Tensor(window), **options, backend=backend
    )
    assert_same(restored, reference.istft(spectrum, window, n_fft, hop, **options), 1e-14)


@pytest.mark.parametrize("pad_mode", PAD_MODES)
def test_each_padding_in_a_cell(pad_mode, backend, mode):
    x, cell = noise(3, 2, 21), ms_ops.STFT(16, pad_mode=pad_mode, backend=backend)
    expected = reference.stft(x, np.ones(16), 16, 4, pad_mode=pad_mode)
    assert_same(cell(Tensor(x)), expected, 1e-14)
    (gradient,) = finish(Gradients(cell, sens=True)(Tensor(x), Tensor(expected)))
    assert (gradient * x).sum() == pytest.approx((expected**2).sum(), 1e-12)


@pytest.mark.parametrize("second", [None, 2, 5])
def test_the_matrix_forms_of_the_devices(monkeypatch, second):
    def by_matrices(size, *others):
        if second and size % second == 0:
            return dft.by_two_matrices(size, *others, second, prims.cutter(2, 1))
        return dft.by_matrix(size, *others)

    monkeypatch.setattr(dft, "by_fft", by_matrices)
    planning._forget_plans()
    assert_transform(noise(2, 53), noise(9), 10, 3, "primitives", normalized=True)
    spectrum, window = noise(2, 6, 7, 2), RNG.uniform(0.5, 1, 11)
    restored = ms_ops.istft(Tensor(spectrum), 11, 3, window=Tensor(window), backend="primitives")
    assert_same(restored, reference.istft(spectrum, window, 11, 3), 1e-14)


def test_one_long_signal_has_the_same_bits_on_any_threads_and_instruction_set():
    x, window = tensors([noise(300_001, dtype=np.float32), np.hanning(400).astype(np.float32)])

    def round_trip(x, window):
        return ms_ops.istft(ms_ops.stft(x, 400, 160, window=window) * 2, 400, 160, window=window)

    assert launches(lambda: round_trip(x, window)) == 2
    widest, results = library().MsOpsInstructionSet(), []
    try:
        for threads, name in ((1, b"baseline"), (3, b"avx2"), (2, widest)):
            library().MsOpsUseThreads(threads)
            library().MsOpsUseInstructionSet(name)
            results.append(finish((round_trip(x, window), *Gradients(round_trip)(x, window))))
    finally:
        library().MsOpsUseThreads(0)
        library().MsOpsUseInstructionSet(widest)
    assert_same(Tensor(results[0][0]), 2 * x.asnumpy()[:-1], 2e-6)
    for other in results[1:]:
        assert_same(tensors(other), results[0])


@pytest.mark.parametrize("power", [2, 1.0, 0.25, 3.5])
def test_powers_and_silence(power, backend, mode):
    x, direction = noise(2, 40), noise(2, 40)
    x[1] = 0
    cell = ms_ops.Spectrogram(8, 3, power=power, backend=backend)

    def slope(x):
        return ms.grad(cell)(x)

    def orders(x):
        return cell(x), slope(x), ms.grad(slope)(x)

    def total(by):
        return reference.spectrogram(x[0] + by, np.ones(8), 8, 3, power=power).sum()

    values, first, second = finish(Call(orders)(Tensor(x)))
    assert_same(Tensor(values), reference.spectrogram(x, np.ones(8), 8, 3, power=power), 1e-12)
    assert not first[1].any()
    assert np.isfinite(second).all()
    step, ones = 1e-5 * direction[0], 1e-5
    assert first[0] @ step == pytest.approx((total(step) - total(-step)) / 2, 1e-5)
    bend = total(step + ones) - total(step - ones) - total(ones - step) + total(-step - ones)
    assert second[0] @ step * ones == pytest.approx(bend / 4, 1e-2)


def test_complex_spectra(backend, mode):
    x = noise(2, 30, dtype=np.float32)
    forward, inverse = (
        ms_ops.STFT(8, return_complex=True, backend=backend),
        ms_ops.ISTFT(8, backend=backend),
    )

    def cubed(x):
        return inverse(forward(x)) ** 3

    pairs, z = reference.stft(x, np.ones(8), 8, 2), forward(Tensor(x))
    assert z.dtype == ms.complex64
    np.testing.assert_allclose(z.asnumpy(), pairs[..., 0] + 1j * pairs[..., 1], atol=1e-5)

    def energy(x):
        return ms.ops.real(forward(x)) ** 2 + ms.ops.imag(forward(x)) ** 2

    assert_same(
        ms.grad(Call(energy))(Tensor(x)), finish(ms.grad(ms_ops.Spectrogram(8))(Tensor(x))), 1e-5
    )
    assert_same(ms.grad(ms.grad(Call(cubed)))(Tensor(x)), 6 * x, 1e-5)


def test_a_parameter_window_is_trained_and_travels_with_its_cell(mode):
    x, values = noise(2, 30), noise(8)
    cell = ms_ops.Spectrogram(8, window=ms.Parameter(Tensor(values), name="window"))
    (gradient,) = finish(ms.grad(cell, None, cell.trainable_params())(Tensor(x)))
    expected = reference.spectrogram(x, values, 8, 2)
    assert gradient @ values == pytest.approx(2 * expected.sum(), 1e-12)
    for twin in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert_same(twin(Tensor(x)), expected, 1e-14)


def test_a_default_back_end_is_followed():
    x = Tensor(noise(30))
    with ms_ops.use_backend("primitives"):
        assert launches(lambda: ms_ops.stft(x, 8)) == 0
        assert launches(lambda: ms_ops.stft(x, 8, backend="native")) == 1
    with pytest.raises(ms_ops.BackendError, match="For 'stft', the backend 'akg'"):
        ms_ops.stft(x, 8, backend="akg")


def test_no_signals(backend):
    x = Tensor(np.ones((0, 30), np.float32))
    assert ms_ops.istft(ms_ops.stft(x, 8, backend=backend), 8, backend=backend).shape == (0, 30)
    assert ms.grad(ms_ops.Spectrogram(8, backend=backend))(x).shape == (0, 30)


X, SPECTRUM = Tensor(noise(2, 8)), Tensor(noise(5, 4, 2))
BAD_CALLS = [
    (
        ValueError,
        "'x' must have at least 9 samples .* reflect padding of 8, .* too short",
        "stft",
        X,
        16,
    ),
    (ValueError, "at least 9 samples .* circular", "stft", X, 18, 1, None, None, True, "circular"),
    (ValueError, "at least 9 samples .* no padding", "spectrogram", X, 9, 1, None, None, False),
    (ValueError, r"'window' must have the shape \(4,\) .* got \(8,\)", "stft", X, 4, 1, None, X[0]),
    (TypeError, "'window' must be a Tensor", "stft", X, 4, 1, None, "hann"),
    (ValueError, "'win_length' must be at most 'n_fft', 4, but got 5", "stft", X, 4, 1, 5),
    (ValueError, "'n_fft' must be at least 2, but got 1", "stft", X, 1),
    (ValueError, "'hop_length' must be at least 1, but got 0", "istft", SPECTRUM, 8, 0),
    (ValueError, "'pad_mode' must be one of .* 'edge'", "stft", X, 4, 1, None, None, True, "edge"),
    (TypeError, "'x' must have the dtype", "stft", Tensor([1, 2, 3]), 2),
    (ValueError, r"'x' must have the shape \(..., length\)", "stft", Tensor(1.0), 2),
    (ValueError, r"'spectrum' must have the shape \(..., 6, frames, 2\)", "istft", SPECTRUM, 10),
    (
        ValueError,
        "'hop_length' must be at most 'win_length', 4, .* uncovered",
        "istft",
        SPECTRUM,
        8,
        5,
        4,
    ),
]


@pytest.mark.parametrize("call", BAD_CALLS, ids=lambda call: call[1][:30])
def test_bad_arguments(call):
    error, words, name, *arguments = call
    with pytest.raises(error, match=f"For '{name}', the .*{words}"):
        getattr(ms_ops, name)(*arguments)


def test_bad_power_and_length():
    with pytest.raises(ValueError, match="'power' must be positive and finite, but got 0"):
        ms_ops.spectrogram(X, 4, power=0)
    with pytest.raises(
        ValueError, match="For 'ISTFT', the 'length' must be at least 1, but got -1"
    ):
        ms_ops.ISTFT(4, length=-1)


@pytest.mark.parametrize(
    ("hop", "center", "length", "sample"),
    [(8, True, None, 3), (2, False, None, 0), (2, True, 99, 61)],
)
@pytest.mark.slow
def test_an_uncovered_sample(hop, center, length, sample, backend, mode):
    cell = ms_ops.ISTFT(8, hop, None, Tensor(np.hanning(8)), center, length=length, backend=backend)
    which = "a sample" if (backend, mode) == ("primitives", "graph") else f"sample {sample}"
    with pytest.raises(RuntimeError, match=f"{which} uncovered"), recording_restored():
        finish(cell(Tensor(noise(5, 30, 2))))


@pytest.mark.slow
def test_a_dynamic_signal_that_is_too_short(backend, graph_mode):
    cell = ms_ops.STFT(16, backend=backend)
    cell.set_inputs(Tensor(shape=[None, None], dtype=ms.float64))
    assert cell(Tensor(noise(1, 9))).shape == (1, 9, 3, 2)
    with pytest.raises(
        (RuntimeError, ValueError), match="too short" if backend == "native" else "Gather"
    ):
        finish(cell(X))
