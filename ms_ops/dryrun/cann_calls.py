"""What CANN's aclnn calls take on each chip. A call that is not here is not judged.

MindSpore checks the dtypes of its older operators, but hands an aclnn call whatever it is given.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

Operand = tuple[str, tuple[int, ...]]  # a dtype's name and a shape
MAX_RANK = 8
FLOATS = ("float16", "bfloat16", "float32", "float64")
_NO_DOUBLE = FLOATS[:3]


class Limits(NamedTuple):
    source: str
    floats: tuple[str, ...] = FLOATS


TABLE = {
    "aclnnIm2colBackward": Limits("ops-cv", _NO_DOUBLE),
    "aclnnMaxDim": Limits("ops-math", _NO_DOUBLE),
    "aclnnMinDim": Limits("ops-math", _NO_DOUBLE),
    "aclnnSort": Limits("ops-math", _NO_DOUBLE),
    "aclnnUnfoldGrad": Limits("ops-math", _NO_DOUBLE),
    "aclnnReluGradV3": Limits("ops-nn", _NO_DOUBLE),
}


def refusal(call: str, operands: Sequence[Operand], chip: str) -> str | None:
    """What a call refuses among its operands, in words."""
    for dtype, _ in operands if call in TABLE else ():
        if dtype in FLOATS and dtype not in TABLE[call].floats:
            return dtype
    return None


def runs_on_ai_cpu(call: str, operands: Sequence[Operand], chip: str) -> bool:
    return call == "aclnnSort" and (chip == "Ascend910" or operands[0][1][-1] == 1)


def call_of(operator: str) -> str | None:
    return {"ArgMaxWithValue": "aclnnMaxDim", "ArgMinWithValue": "aclnnMinDim"}.get(operator)
