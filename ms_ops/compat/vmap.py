"""Works round MindSpore's broken ``vmap`` rules, for this package's own primitives only.

Several rules fail on an operand that is not batched, or has fewer axes. With no rule, MindSpore
calls the primitive once for each sample, as it does ops.Custom. Pinned by the vmap tests in
tests/ops/test_features.py and tests/compat/test_private.py.
"""

from __future__ import annotations

from typing import Any, Callable

from mindspore import ops

from .patches import for_good
from .private import find

_rule_getters = find("mindspore.ops._vmap.vmap_base:vmap_rules_getters", "vmap")
_MARK = "ms_ops_unrolled"
# For each kind of primitive that has a marked instance: whether its rule is wrapped yet.
_is_wrapped: dict[str, bool] = {}
_conditions: dict[str, Callable[[], bool]] = {}


def _is_marked(primitive: Any) -> bool:
    if isinstance(primitive, ops.Primitive):
        return _MARK in primitive.attrs
    return primitive.has_label(_MARK)


def _exempt_marked(name: str) -> None:
    stock = _rule_getters.get(name, None)
    latest_was_marked = False

    def get_rule(primitive: Any, axis_size: int) -> Any:
        nonlocal latest_was_marked
        # Given no rule, older releases ask once more, with the primitive's name alone.
        marked = latest_was_marked if isinstance(primitive, str) else _is_marked(primitive)
        latest_was_marked = marked and not isinstance(primitive, str)
        return None if marked or _conditions.get(name, bool)() else stock(primitive, axis_size)

    if stock is not None:
        for_good("vmap", [(_rule_getters.data, name, lambda _: get_rule)])


def unrolled(primitive: ops.Primitive) -> ops.Primitive:
    """Marks one instance of a primitive to be run sample by sample under ``vmap``."""
    _is_wrapped.setdefault(primitive.name, False)
    return primitive.add_prim_attr(_MARK, True)


def unroll_every(name: str, when: Callable[[], bool]) -> None:
    """Runs every primitive of one kind sample by sample, in the graphs for which ``when()``."""
    _is_wrapped.setdefault(name, False)
    _conditions[name] = when


def honour_marks() -> None:
    """Call once a marked primitive may be in a graph. Until then, MindSpore's rules are its own."""
    for name, is_wrapped in list(_is_wrapped.items()):
        if _rule_getters and not is_wrapped:
            _exempt_marked(name)
            _is_wrapped[name] = True
