"""Seeded small programs, each written both for MindSpore and for NumPy.

A program has three inputs of one shape. It may leave one unused, and two may be one tensor.
"""

import random

import numpy as np

SHAPE = (2, 3)
# "MindSpore's source | NumPy's", of the operands {a} and {b}. Each keeps the shape.
_EXPRESSIONS = """
{a} * {b} | {a} * {b}
{a} + {b} * 0.5 | {a} + {b} * 0.5
{a} - {b} | {a} - {b}
{a} / ({b} * {b} + 1) | {a} / ({b} * {b} + 1)
{a} ** 2 | {a} ** 2
ops.sin({a}) | np.sin({a})
ops.exp({a} * 0.3) | np.exp({a} * 0.3)
ops.sigmoid({a}) | sigmoid({a})
ops.softmax({a}, 1) | softmax({a}, 1)
ops.maximum({a}, {b} + 0.25) | larger({a}, {b} + 0.25)
ops.where({a} > 0.3, {a}, {b}) | np.where(above({a}, 0.3), {a}, {b})
{a} * ({b} > 0.1) | {a} * above({b}, 0.1)
{a} * ({b} > 0.1).astype({a}.dtype) | {a} * above({b}, 0.1)
{a}.masked_fill({b} > 0.2, 0.5) | np.where(above({b}, 0.2), 0.5, {a})
{a} - ({a} + 0.3).long() | {a} - whole({a} + 0.3)
{a} * ({b} * 2 + 0.1).int().astype({a}.dtype) | {a} * whole({b} * 2 + 0.1)
{a} * ops.floor({b} + 0.4) | {a} * (whole({b} + 1000.4) - 1000)
{a}.reshape(3, 2).T | {a}.reshape(3, 2).T
{a}.view(6).reshape(2, 3) * 1 | {a} * 1
{a}[0].broadcast_to((2, 3)) * {b} | {a}[0] * {b}
{a}[:, 1:2] * {b} | {a}[:, 1:2] * {b}
ops.cat([{a}[1:], {b}[:1]]) | np.concatenate([{a}[1:], {b}[:1]])
ops.stack([{a}[0], {b}[1]]) | np.stack([{a}[0], {b}[1]])
ops.gather({a}, order, 1) | {a}[:, [2, 0, 0]]
{a}.sum(1, keepdims=True) * {b} | {a}.sum(1, keepdims=True) * {b}
{a} - {b}.mean() | {a} - {b}.mean()
ops.matmul(ops.matmul({a}, {b}.T), {a}) * 0.2 | {a} @ {b}.T @ {a} * 0.2
ops.cumsum({a}, 1) | np.cumsum({a}, 1)
ms_ops.relu({a} + 0.2) | larger({a} + 0.2, 0)
ms_ops.relu_grad_v3({a} + 0.2, {b}, backend="primitives") | {b} * above({a} + 0.2, 0)
ms_ops.unfold_grad(ms_ops.unfold({a}, 1, 2, 1) ** 2, (2, 3), 1, 2, 1) | {a} ** 2 * [1, 2, 1]
ms_ops.gather_point({a}.T.reshape(1, 3, 2), order.reshape(1, 3))[0].T | {a}[:, [2, 0, 0]]
"""
# These change a copy, {t}, and nothing has read that before.
_CHANGES = """
{t}[0] = {b}[1] | {t}[0] = {b}[1]
{t}[1, 2] = 0.5 | {t}[1, 2] = 0.5
{t}[:, :2] = {b}[:, 1:] | {t}[:, :2] = {b}[:, 1:]
{t}[{b} > 0.4] = 0.25 | {t}[above({b}, 0.4)] = 0.25
{t} += {b} | {t} += {b}
{t} *= {b} | {t} *= {b}
"""
EXPRESSIONS, CHANGES = (
    [line.split(" | ") for line in text.strip().splitlines()] for text in (_EXPRESSIONS, _CHANGES)
)


class NearAKink(Exception):
    """Differences would cross it."""


def above(x, level):
    if np.abs(x - level).min() < 0.02:
        raise NearAKink
    return x > level


def larger(a, b):
    return np.where(above(a, b), a, b)


def whole(x):
    above(x - np.round(x), 0)
    return np.trunc(x)


def write(seed):
    """The lines of a program for MindSpore and for NumPy, with ``t`` along a line of inputs."""
    rng = random.Random(seed)
    lines = [[f"v{n} = x{n} + t * d{n}"] * 2 for n in range(3)]
    names = ["v0", "v1", rng.choice(["v0", "v2", "v2"])]
    for number in range(3, 3 + rng.randint(3, 7)):
        given = {"t": f"v{number}", "a": names[-1], "b": rng.choice(names)}
        given["a"] = rng.choice([given["a"], given["a"], rng.choice(names)])
        if rng.random() < 0.25:
            parts = [["{t} = {a} * 1"] * 2, rng.choice(CHANGES)]
        else:
            parts = [[f"{{t}} = {side}" for side in rng.choice(EXPRESSIONS)]]
        lines += [[side.format(**given) for side in part] for part in parts]
        names.append(given["t"])
    total = f"{names[-1]} + {rng.choice(names)} * 0.5"
    lines.append([f"return ops.sin({total})", f"return np.sin({total})"])
    return ("def run(t):\n" + "".join(f"    {line}\n" for line in side) for side in zip(*lines))


def expected(seed, source, reference):
    """Inputs that are clear of every kink, and the derivatives there with their scales."""
    rng, step = np.random.default_rng(seed), 1e-4
    for _ in range(200):
        inputs = {f"{kind}{n}": rng.uniform(-1, 1, SHAPE) for kind in "xd" for n in range(3)}
        scope = {**vars(reference), **globals(), **inputs}
        exec(source, scope)
        try:
            left, middle, right = (scope["run"](n * step) for n in (-1, 0, 1))
        except NearAKink:
            continue
        terms = (right - left) / (2 * step), (right - 2 * middle + left) / step**2
        return inputs, [(each.sum(), abs(each).sum()) for each in terms]
    return None, None
