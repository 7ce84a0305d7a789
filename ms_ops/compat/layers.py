"""The layers that pick their kernels for the device on which they are built.

Pinned by test_a_missing_rule_is_found_on_the_stand_in in tests/diagnose/test_check_ascend.py.
"""

from __future__ import annotations

from typing import Any

from .private import find

_ASCEND_TWINS = {
    find(f"mindspore.nn.layer.rnns:_Dynamic{kind}CPUGPU", "checking for Ascend"): find(
        f"mindspore.nn.layer.rnns:_Dynamic{kind}Ascend", "checking for Ascend"
    )
    for kind in ("LSTM", "GRU")
}


def ascend_twin(cell: Any) -> type | None:
    """The class that a layer built on Ascend would have used in place of this Cell's."""
    return _ASCEND_TWINS.get(type(cell))
