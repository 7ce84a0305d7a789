"""The float dtypes that some of CANN's aclnn calls take on an Ascend 910B.

MindSpore checks the dtypes of its older operators, but hands an aclnn call whatever it is given.
The lists are those in the op_api sources of CANN's ops-math, ops-nn and ops-cv. A call that is not
here is not judged.
"""

from __future__ import annotations

from typing import NamedTuple


class Takes(NamedTuple):
    call: str  # as the log of launches names it
    operators: tuple[str, ...]  # MindSpore's, that lead to the call
    floats: tuple[str, ...]


_NO_DOUBLE = ("float32", "float16", "bfloat16")
_ALL = (*_NO_DOUBLE, "float64")

TABLE = (
    Takes("aclnnIm2colBackward", ("Col2ImExt",), _NO_DOUBLE),
    Takes("aclnnMaxDim", ("ArgMaxWithValue", "MaxDim"), _NO_DOUBLE),
    Takes("aclnnMinDim", ("ArgMinWithValue", "MinDim"), _NO_DOUBLE),
    Takes("UnsortedSegmentSum", ("UnsortedSegmentSum",), _NO_DOUBLE),
    Takes("aclnnUnfoldGrad", (), _NO_DOUBLE),
    Takes("aclnnReluGradV3", (), _NO_DOUBLE),
    Takes("aclnnIndexAdd", ("IndexAddExt",), _ALL),
    Takes("aclnnIndexSelect", ("IndexSelect",), _ALL),
    Takes("aclnnSWhere", ("Select",), _ALL),
)


def refused(name: str, dtypes: list[str]) -> tuple[Takes, str] | None:
    """The entry for a call or operator, and the first of ``dtypes`` that it refuses."""
    entries = (entry for entry in TABLE if name == entry.call or name in entry.operators)
    pairs = ((entry, dtype) for entry in entries for dtype in dtypes)
    return next(((e, dtype) for e, dtype in pairs if dtype in _ALL and dtype not in e.floats), None)
