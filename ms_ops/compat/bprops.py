"""Gives MindSpore's graph compiler backward rules for its own primitives.

A rule that is built in wins over a registered one unless ``MS_DEV_USE_PY_BPROP`` lists its
primitive. MindSpore reads that variable once, at the process's first compiled gradient. So it is
set around each call that may be that one, and never stays where a child process would inherit it.
Pinned by tests/gradients/test_rules.py.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ..spec import Function
from . import autograd, context
from .patches import for_good
from .private import find

_FEATURE = "higher derivatives of MindSpore's own operators"
getters = find("mindspore.ops._grad_experimental.grad_base:bprop_getters", _FEATURE)
# (name, attributes) -> a primitive that its class's checks never see, as the built-in rules make.
with_attributes = find("mindspore.ops.primitive:_get_primitivec", _FEATURE)

_VARIABLE = "MS_DEV_USE_PY_BPROP"
# For each primitive whose built-in rule is replaced: on which devices.
_replaced: dict[str, tuple[str, ...]] = {}


class _Listing:
    # Whether MindSpore has asked for a replacement, and so has read the list.
    was_read = False
    was_tried = False
    # The replacements that the list may lack, because it was written for another device.
    left_out: frozenset[str] = frozenset()


def register(name: str, getter: Function, replaces: tuple[str, ...] = ()) -> None:
    """``getter(attributes)`` returns the bprop. It is handed None where MindSpore hides them.

    ``replaces`` has the devices on which it takes the place of a built-in rule.
    """

    def get(primitive: Any) -> Function | None:
        _Listing.was_read |= bool(replaces)
        if name in _Listing.left_out:
            # MindSpore asks only for what is listed, so it read the list of this name's device.
            _Listing.left_out = frozenset()
        if isinstance(primitive, str):
            return getter(None)
        attributes = {**primitive.attrs, **primitive.get_attr_dict()}
        return getter({k: v for k, v in attributes.items() if not k.endswith("put_names")})

    if not getters:
        return
    # MindSpore's own rules in Python are filed under their class too.
    keys = [name, *({id(getattr(ops, name, None))} & getters.keys())]
    for_good("rules", [(getters.data, key, lambda _: get) for key in keys])
    if replaces:
        _replaced[name] = replaces


@contextlib.contextmanager
def listed() -> Iterator[None]:
    """Goes round whatever may compile the process's first gradient."""
    if _Listing.was_read:
        yield
        return
    own, device = os.environ.get(_VARIABLE), context.device()
    names = [name for name, devices in _replaced.items() if device in devices]
    _Listing.left_out |= _replaced.keys() - names
    os.putenv(_VARIABLE, ",".join(filter(None, [own, *names])))
    try:
        yield
    finally:
        if own is None:
            os.unsetenv(_VARIABLE)
        else:
            os.putenv(_VARIABLE, own)


def _largest(x: Tensor) -> Tensor:
    return ops.ArgMaxWithValue()(x)[1]


def _slope_of_largest(x: Tensor) -> Tensor:
    return ms.grad(_largest)(x)


def still_built_in() -> set[str]:
    """The primitives whose rule should be replaced on this device, and is not."""
    if not (_Listing.was_read or _Listing.was_tried):
        _Listing.was_tried = True
        with autograd.outside_autograd():
            autograd.compile_only(_slope_of_largest, Tensor([1.0, 2.0]))
    device = context.device()
    names = _Listing.left_out if _Listing.was_read else _replaced
    return {name for name in names if device in _replaced[name]}
