"""Works round MindSpore's broken ``vmap`` rules, for this package's own primitives only."""

from __future__ import annotations

import functools
from typing import Any

from mindspore import ops
from mindspore.ops._vmap.vmap_base import get_unsupported_dynamic_vmap_rule, vmap_rules_getters

_MARK = "ms_ops_unrolled"


def _is_marked(primitive: Any) -> bool:
    if isinstance(primitive, ops.Primitive):
        return _MARK in primitive.attrs
    return not isinstance(primitive, str) and primitive.has_label(_MARK)


@functools.cache
def _exempt_marked(name: str) -> None:
    stock = vmap_rules_getters.get(name, None)
    # A rule that only refuses is no loss to anyone, and older releases ask again for it by name.
    if stock is get_unsupported_dynamic_vmap_rule:
        stock = None

    # With no rule, MindSpore calls the primitive once for each sample, as it does ops.Custom.
    def get_rule(primitive: Any, axis_size: int) -> Any:
        return None if stock is None or _is_marked(primitive) else stock(primitive, axis_size)

    vmap_rules_getters[name] = get_rule


def unrolled(primitive: ops.Primitive) -> ops.Primitive:
    """Marks one instance of a primitive to be run sample by sample under ``vmap``."""
    _exempt_marked(primitive.name)
    return primitive.add_prim_attr(_MARK, True)
