"""CANN's calls in NumPy, as the computer of the stand-in. See ms_ops/dryrun/computer.h.

Each function has the arguments of the aclnn call of its name, less the last two. Where CANN's
documentation leaves a choice open, it takes the one that is worst for a caller who relies on it.
"""

import inspect
import json
import traceback

import numpy as np
from ml_dtypes import bfloat16

DTYPES = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(bfloat16),
    "bool": np.dtype(bool),
}
CALLS = {}
# The annotations of C's double and float.
REALS = (float, np.float32)


def call(function):
    CALLS[f"aclnn{function.__name__}"] = function
    return function


def store(out, values):
    assert out.shape == np.shape(values), (out.shape, np.shape(values))
    out[...] = values


def wide(x):
    """Kernels compute half types in float32."""
    return x.astype(np.float32) if x.dtype in (np.float16, bfloat16) else x


def elementwise(name, function, operands):
    forms = {
        1: lambda x, out: store(out, function(wide(x))),
        2: lambda x, y, out: store(out, function(wide(x), wide(y))),
        3: lambda x, y, z, out: store(out, function(wide(x), wide(y), wide(z))),
    }
    CALLS.update({f"aclnn{each}": forms[operands] for each in name.split()})


for name, function in {
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Cos": np.cos,
    "Sin": np.sin,
    "IsFinite": np.isfinite,
}.items():
    elementwise(name, function, 1)
for name, function in {
    "Mul Muls": np.multiply,
    "Div Divs": np.divide,
    "Minimum": np.minimum,
    "Maximum": np.maximum,
    "PowTensorTensor": np.power,
    "Atan2": np.arctan2,
    "EqTensor": np.equal,
    "NeTensor": np.not_equal,
    "LtTensor LtScalar": np.less,
    "LeTensor": np.less_equal,
    "GtTensor": np.greater,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
}.items():
    elementwise(name, function, 2)
elementwise("Add Adds", lambda x, y, alpha: x + (y if alpha == 1 else alpha * y), 3)
elementwise("Sub Subs", lambda x, y, alpha: x - (y if alpha == 1 else alpha * y), 3)
elementwise("SWhere", np.where, 3)


@call
def Clamp(x, low, high, out):
    """A bound that is left out is a null pointer."""
    store(out, np.clip(x, *(None if type(bound) is int else bound for bound in (low, high))))


@call
def Cast(x, dtype, out):
    store(out, x)


@call
def InplaceCopy(out, x):
    assert not np.shares_memory(out, x) or out.ctypes.data == x.ctypes.data
    out[...] = x


@call
def InplaceZero(out):
    out[...] = 0


@call
def InplaceOne(out):
    out[...] = 1


@call
def Arange(start, stop, step, out):
    store(out, np.arange(start, stop, step))


@call
def Expand(x, shape, out):
    store(out, np.broadcast_to(x, shape))


@call
def Permute(x, order, out):
    store(out, x.transpose(order))


@call
def Slice(x, axis, start, stop, step, out):
    store(out, x.take(range(x.shape[axis])[start:stop:step], axis))


@call
def Cat(parts, axis, out):
    store(out, np.concatenate(parts, axis))


@call
def Stack(parts, axis, out):
    store(out, np.stack(parts, axis))


@call
def ConstantPadNd(x, pads, value, out):
    pairs = np.reshape(pads + [0] * (2 * x.ndim - len(pads)), (-1, 2))[::-1]
    kept = tuple(slice(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(x.shape, pairs))
    store(out, np.pad(x[kept], pairs.clip(0), constant_values=value))


def within(indices, bound):
    """A device would read or write other memory."""
    assert ((indices >= 0) & (indices < bound)).all(), (indices, bound)
    return indices


@call
def IndexSelect(x, axis, indices, out):
    store(out, x.take(within(indices, x.shape[axis]), axis))


@call
def IndexAdd(x, axis, indices, rows, alpha, out):
    sums = np.moveaxis(x.copy(), axis, 0)
    np.add.at(sums, within(indices, len(sums)), alpha * np.moveaxis(rows, axis, 0))
    store(out, np.moveaxis(sums, 0, axis))


@call
def Scatter(x, axis, indices, values, reduction, out):
    result = x.copy()
    place = list(np.indices(indices.shape))
    place[axis], given = within(indices, x.shape[axis]), values[tuple(place)]
    if reduction:
        np.add.at(result, tuple(place), given)
    else:
        result[tuple(place)] = given
    store(out, result)


@call
def ReduceSum(x, axes, keep: bool, dtype, out):
    store(out, wide(x).sum(tuple(axes) or None, keepdims=keep))


@call
def All(x, axes, keep: bool, out):
    store(out, x.all(tuple(axes) or None, keepdims=keep))


@call
def MaxDim(x, axis, keep: bool, values, indices):
    store(values, x.max(axis, keepdims=keep))
    store(indices, x.argmax(axis, keepdims=keep))


@call
def MinDim(x, axis, keep: bool, values, indices):
    store(values, x.min(axis, keepdims=keep))
    store(indices, x.argmin(axis, keepdims=keep))


def ordered(x, axis, descending, stable):
    keys = -x if descending else x
    if stable:
        return np.argsort(keys, axis, "stable")
    return x.shape[axis] - 1 - np.argsort(np.flip(keys, axis), axis, "stable")


@call
def Sort(x, stable: bool, axis, descending: bool, values, indices):
    store(indices, ordered(x, axis, descending, stable))
    store(values, np.take_along_axis(x, indices, axis))


@call
def Topk(x, k, axis, largest: bool, is_sorted: bool, values, indices):
    store(indices, ordered(x, axis, largest, stable=False).take(range(k), axis))
    store(values, np.take_along_axis(x, indices, axis))


@call
def Mm(a, b, out, cube_math_type):
    store(out, a @ b)


CALLS["aclnnMatmul"] = CALLS["aclnnMm"]


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@call
def Softmax(x, axis, out):
    store(out, np.exp(log_softmax(x, axis)))


@call
def LogSoftmax(x, axis, out):
    store(out, log_softmax(x, axis))


@call
def UnfoldGrad(windows, sizes, axis, size, step, out):
    assert list(out.shape) == sizes
    out[...] = 0
    for number, window in enumerate(np.moveaxis(windows, axis, 0)):
        np.moveaxis(out, axis, -1)[..., number * step : number * step + size] += window


@call
def ReluGradV3(x, y, out):
    store(out, np.where(x > 0, y.reshape(()) if y.size == 1 else y, 0))


def add_all(tensors):
    store(tensors[-1], sum(map(wide, tensors[:-1])))


def add_segments(tensors):
    rows, numbers, _, out = tensors
    out[...] = 0
    np.add.at(out, within(numbers, len(out)), rows)


# On the aclop route, which a form takes on the early chips alone.
CALLS["UnsortedSegmentSum"] = add_segments
# On the aclop route. MindSpore's own autodiff launches these, and no form does.
CALLS["AddN"] = add_all
CALLS["OnesLike"] = lambda tensors: tensors[-1].fill(1)
CALLS["ZerosLike"] = lambda tensors: tensors[-1].fill(0)


def decoded(word, memory):
    if isinstance(word, list):
        return [decoded(item, memory) for item in word]
    if isinstance(word, str):
        return {key: json.loads(x) for key, x in (item.split("=") for item in word.split())}
    if isinstance(word, int):
        return word - 2**64 * (word >= 2**63)
    dtype = DTYPES[word["dtype"]]
    if "bits" in word:
        return np.array([word["bits"]], np.uint64).view(dtype)[0]
    if 0 in word["shape"]:
        return np.empty(word["shape"], dtype)
    start = word["address"] + word.get("offset", 0) * dtype.itemsize
    strides = [stride * dtype.itemsize for stride in word.get("strides", ())] or None
    return np.ndarray(word["shape"], dtype, memory, start, strides)


def operands_of(function, words, reals, memory):
    words, reals = iter(words), iter(reals)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.annotation in REALS:
            yield float(np.array([next(reals)], np.uint64).view(parameter.annotation)[0])
        elif parameter.annotation is bool:
            yield bool(next(words) & 255)  # The bits above it are whatever was there.
        else:
            yield decoded(next(words), memory)


def answer(line, memory, judge):
    stage, name, words, reals = json.loads(line)
    assert name in CALLS, f"{name} has no NumPy form"
    if stage == "run":
        operands = list(operands_of(CALLS[name], words, reals, memory))
        judge(name, operands)
        with np.errstate(all="ignore"):
            CALLS[name](*operands)
    parameters = inspect.signature(CALLS[name]).parameters.values()
    return sum(parameter.annotation not in REALS for parameter in parameters)


def serve(connection, memory, judge, failures):
    """Answers until the other end closes. ``judge(name, operands)`` sees each call first."""
    for line in connection.makefile("rb"):
        try:
            reply = answer(line, memory, judge)
        except Exception:
            failures.append(f"{line[:600]}\n{traceback.format_exc(-2)}")
            reply = 255
        connection.send(bytes([reply]))
