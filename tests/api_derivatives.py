"""Compares the first two derivatives of a call with differences of its own forward pass.

The points are a random one, zeros, equal values and the tails. At each, the call is taken along a
line through all its float operands. Where it is smooth there, a derivative must be the true one.
At a kink it must be finite. Where the forward pass jumps, overflows or fails, nothing is asked.
"""

import mindspore as ms
import numpy as np
from mindspore import Tensor

from . import layers
from .api_calls import evaluated, floats_of

SMOOTH, KINK, UNKNOWN = "smooth", "kink", "unknown"


def points(call):
    rng = np.random.default_rng(0)

    def each(make):
        return [np.float32(make(x)).astype(float) for x in call.operands]

    def noise(x):
        return rng.uniform(-1, 1, x.shape)

    return {
        "random": each(lambda x: x * (1 + 0.07 * noise(x)) + 0.03 * abs(noise(x))),
        "zeros": each(np.zeros_like),
        "equal": each(lambda x: np.full_like(x, 0.75)),
        "tails": each(lambda x: np.sign(noise(x)) * 60 + 5 * noise(x)),
        "far": each(lambda x: 60 + 5 * noise(x)),
    }


def _samples(call, point, directions):
    """The results at five steps along the line, their step, and their rounding error."""
    for dtype, step in ((np.float64, 2.0**-10), (np.float32, 2.0**-5)):
        try:
            lines = ([x + n * step * d for x, d in zip(point, directions)] for n in range(-2, 3))
            rows = np.array(
                [np.concatenate([*map(np.ravel, evaluated(call, x, dtype))]) for x in lines]
            )
        except Exception:
            continue
        # Some float64 kernels compute in float32.
        if dtype is np.float32 or (rows != np.float32(rows)).any():
            return rows, step, np.finfo(dtype).eps * 8 * np.maximum(abs(rows).max(0), 1)
    return None, None, None


def by_differences(call, point, directions):
    """The weights of the loss, and for each order ``(kind, value, tolerance)``."""
    rows, step, rounding = _samples(call, point, directions)
    if rows is None or not (abs(rows) < 1e15).all():
        return None
    try:
        narrow = np.concatenate([*map(np.ravel, evaluated(call, point, np.float32))])
    except Exception:
        return None
    if not np.allclose(narrow, rows[2], 1e-2, 1e-2):
        return None
    shares = np.random.default_rng(1).uniform(0.5, 1.5, len(narrow)) / np.maximum(abs(narrow), 1)
    gaps = (rows - rows[2]) * shares
    far_left, left, _, right, far_right = gaps + gaps * gaps / 2
    noise = (rounding * shares).sum()
    first, wide_first = (right - left) / (2 * step), (far_right - far_left) / (4 * step)
    second, wide_second = (right + left) / step**2, (far_right + far_left) / (2 * step) ** 2
    # The second differences of the two sides. They agree where the second derivative exists.
    before, after = (far_left - 2 * left) / step**2, (far_right - 2 * right) / step**2

    def agree(a, b, order):
        return abs(a - b).sum() <= 0.1 * abs(a).sum() + 4 * noise / step**order

    def claim(near, wide, order):
        tolerance = 0.02 * abs(near).sum() + abs(near - wide).sum() + noise / step**order + 1e-4
        return SMOOTH, near.sum(), tolerance

    if agree(second, wide_second, 2) or abs(second).sum() * step < 1e-2 * abs(first).sum():
        if not agree(first, wide_first, 1):
            return shares, narrow, [(UNKNOWN, 0, 0)] * 2
        is_smooth = agree(second, wide_second, 2) and agree(second, (before + after) / 2, 2)
        is_smooth = (
            is_smooth
            and abs(before - after).sum()
            <= 0.2 * abs(second).sum() + 8 * noise / step**2 + 20 * step * abs(first).sum()
        )
        of_second = claim(second, wide_second, 2) if is_smooth else (UNKNOWN, 0, 0)
        return shares, narrow, [claim(first, wide_first, 1), of_second]
    is_bounded = agree(right, far_right / 2, 0) and agree(left, far_left / 2, 0)
    return shares, narrow, [(KINK if is_bounded else UNKNOWN, 0, 0)] * 2


def _loss_along_a_line(call):
    count = range(len(call.operands))
    names = "".join(f"x{n}, d{n}, " for n in count)
    source = f"""def run(t, shares, centre, {names}):
    results = floats_of(function({", ".join(f"x{n} + t * d{n}" for n in count)}))
    gaps = (ops.cat([y.reshape(-1).astype(ms.float32) for y in results]) - centre) * shares
    return (gaps + gaps * gaps / 2).sum()"""
    return layers.define(source, function=call.function, floats_of=floats_of)


def faults(call, grad):
    """Yields ``(order, point, what is the matter)``, in the present mode."""
    mode, rng = ms.get_context("mode"), np.random.default_rng(2)
    directions = [
        rng.choice([-1, 1], x.shape) * rng.uniform(0.3, 1, x.shape) for x in call.operands
    ]
    ms.set_context(mode=ms.PYNATIVE_MODE)
    known = {name: (x, by_differences(call, x, directions)) for name, x in points(call).items()}
    ms.set_context(mode=mode)
    derivative = _loss_along_a_line(call)
    for order in (1, 2):
        derivative = grad(derivative)
        for name, (point, found) in known.items():
            if not found or found[2][order - 1][0] == UNKNOWN:
                continue
            kind, wanted, tolerance = found[2][order - 1]
            operands = [0, *found[:2], *(x for pair in zip(point, directions) for x in pair)]
            try:
                value = derivative(*(Tensor(np.asarray(x, np.float32)) for x in operands)).item()
            except Exception as error:
                yield order, name, f"raises {' '.join(str(error).replace('--', '').split())[:200]}"
                if name == "random":
                    return
                continue
            if not np.isfinite(value) or (kind == SMOOTH and abs(value - wanted) > tolerance):
                yield (
                    order,
                    name,
                    f"is {value:.4g}, not {f'{wanted:.4g}' if kind == SMOOTH else 'finite'}",
                )
