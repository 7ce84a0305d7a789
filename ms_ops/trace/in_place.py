"""Which calls change a tensor, and how each change is computed out of place."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat import context, writes
from ..compat.observer import OperatorCall
from ..compat.private import kernels
from ..places import Place
from ..trees import leaves

# These give a tensor other memory, so its views keep their values.
_REBINDS = ("assign_value_cpp", "data")
_AUGMENTED = {
    f"__i{name}__": f"__{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")
}
# What they write depends on no tensor.
_FILLS = tuple(
    f"Inplace{name}"
    for name in ["Zero", "FillScalar", "Normal", "Uniform", "Random", "Bernoulli", "Exponential"]
)


def is_named_in_place(name: str) -> bool:
    return name in _AUGMENTED or name == "__setitem__" or (name[-1] == "_" and name[-2] != "_")


def may_write(call: OperatorCall) -> bool:
    if isinstance(call.callee, ops.Primitive):
        return "side_effect_mem" in call.callee.attrs or call.name == "BatchNormExt"
    # Elsewhere these methods are Python, which ends in a rebinding if it changes anything.
    on_ascend = is_named_in_place(call.name) and context.device() == "Ascend"
    return on_ascend or call.name in (*_REBINDS, "copy_")


def written_by(call: OperatorCall) -> tuple[list[Tensor], bool]:
    """The tensors that a call may change, the chief one first, and whether their views change."""
    tensors = leaves((call.arguments, call.keywords), Tensor)
    if not isinstance(call.callee, ops.Primitive):
        return tensors[:1], call.name not in _REBINDS
    return writes.written_by(call.name, tensors), not call.name.startswith(writes.NORMS)


def _index_added(x: Tensor, index: Tensor, rows: Tensor, axis: int) -> Tensor:
    sums = ops.unsorted_segment_sum(ops.swapaxes(rows, 0, axis), index, x.shape[axis])
    return x + ops.swapaxes(sums, 0, axis)


def on_a_copy(call: OperatorCall) -> OperatorCall:
    """A call with the same result, which a graph can make again and again."""
    if call.name != "IndexAdd":
        return call
    return call._replace(callee=_index_added, arguments=(*call.arguments, call.callee.axis))


def _taken(source: Tensor, positions: Tensor, otherwise: Tensor) -> Tensor:
    """The elements of ``source`` at these flat positions, and ``otherwise`` where they are -1."""
    flat = source.reshape(-1).astype(otherwise.dtype)
    return ops.select(positions >= 0, ops.gather(flat, positions.clip(0), 0), otherwise)


def _with_items(target: Tensor, index: Any, value: Any) -> Tensor:
    value = value if isinstance(value, Tensor) else Tensor(value, target.dtype)
    positions = ops.full(target.shape, -1, dtype=ms.int32)
    positions[index] = ops.arange(value.size, dtype=ms.int32).reshape(value.shape)
    return _taken(value, positions, target)


def out_of_place(call: OperatorCall) -> Tensor:
    """What a call leaves in its first operand, computed by calls that change nothing."""
    (target, *others), name = call.arguments, call.name
    if name in _REBINDS:
        return others[0]
    if name == "__setitem__":
        return _with_items(target, *others)
    if name in ("copy_", "fill_", "InplaceCopy", "InplaceFillTensor"):
        return _with_items(target, ..., others[0])
    if name.startswith(_FILLS) or name == "bernoulli_":
        return ops.stop_gradient(target)
    if call.callee is None:
        twin = getattr(Tensor, _AUGMENTED.get(name, name[:-1]), None)
    else:
        kind = getattr(kernels, name.removeprefix("Inplace"), None)
        twin = kind() if kind and name.startswith("Inplace") else None
    if twin is None:
        raise RuntimeError(
            f"A nested gradient cannot follow the change in place by '{name}'. Use an operator "
            "that returns a new tensor."
        )
    return twin(target, *others, **call.keywords).astype(target.dtype)


def _addresses(tensor: Tensor) -> np.ndarray:
    steps = (np.arange(extent) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
    return np.asarray(sum(np.ix_(*steps), tensor.storage_offset()))


def view_after(view: Tensor, old: Tensor, target: Tensor, changed: Tensor) -> Tensor:
    """What ``view``, which held ``old``, holds now that ``target`` holds ``changed``."""
    read, written = _addresses(view), _addresses(target)
    position_at = np.full(max(read.max(initial=0), written.max(initial=0)) + 1, -1, np.int32)
    position_at[written.ravel()] = np.arange(math.prod(written.shape))
    positions = np.asarray(position_at[read])
    return _taken(changed, Tensor(positions), old) if (positions >= 0).any() else old


def copy_breaks_views() -> bool:
    """Whether MindSpore's own first derivative is wrong for a view of what changed in place."""
    return context.device() == "CPU"


def refuse_view(name: str, place: Place, *_: Any) -> NoReturn:
    raise RuntimeError(
        f"'{name}' at {place[0]}:{place[1]} changes a tensor whose view is used later. On a CPU, "
        "MindSpore's gradient of that view is wrong. Take the view after the change."
    )
