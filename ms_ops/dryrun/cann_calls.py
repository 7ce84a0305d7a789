"""What CANN's aclnn calls take on each chip.

MindSpore checks the dtypes of its older operators, but hands an aclnn call whatever it is given.
Each source is a folder of CANN's repositories ops-math, ops-nn and ops-cv, in which the call has
its page under ``docs`` and its choice of a kernel under ``op_api``. Each call that a form launches
is here. Any other is held only to the rules that all share.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

Operand = tuple[str, tuple[int, ...]]  # a dtype's name and a shape
# They have no bfloat16.
EARLY_CHIPS = ("Ascend910", "Ascend310P")


class Limits(NamedTuple):
    source: str | None
    operators: str = ""  # MindSpore's that lead to the call, if they have other names
    has_float64: bool = True
    ranks: tuple[int, int] = (0, 8)  # the least of the first operand, and the most of any
    lacking_chips: tuple[str, ...] = ()
    # Of bool, int32, int64 and the three narrow floats, those that a 910B leaves to its AI CPU.
    ai_cpu_dtypes: tuple[str, ...] = ()


_NO_DOUBLE = {"has_float64": False}
_NO_BOOL = {"ai_cpu_dtypes": ("bool",)}
_FLOATS_ONLY = {"ai_cpu_dtypes": ("bool", "int32", "int64")}
TABLE: dict[str, Limits] = {
    f"aclnn{name}": Limits(source, **fields)
    for names, source, fields in (
        ("Add Adds", "ops-math/math/add", {"operators": "AddExt"}),
        ("All", "ops-math/math/reduce_all", {}),
        ("Arange", "ops-math/math/range", {}),
        ("Atan2", "ops-math/math/atan2", {"operators": "Atan2Ext", **_FLOATS_ONLY}),
        ("Cast", "ops-math/math/cast", {}),
        ("Cat", "ops-math/conversion/concat_d", {"operators": "Concat", "ranks": (1, 8)}),
        ("Clamp", "ops-math/conversion/clip_by_value_v2", {"operators": "ClampScalar"}),
        ("ConstantPadNd", "ops-math/conversion/pad_v3", {"operators": "ConstantPadND"}),
        ("Cos", "ops-math/math/cos", _FLOATS_ONLY),
        ("Div Divs", "ops-math/math/real_div", {"ai_cpu_dtypes": ("int64",)}),
        ("EqTensor", "ops-math/math/equal", {}),
        ("Expand", "ops-math/math/expand", {}),
        ("Gelu", "ops-nn/activation/gelu", {"operators": "GeLU GeluExt", **_NO_DOUBLE}),
        ("GtTensor", "ops-math/math/greater", _NO_BOOL),
        (
            "Im2colBackward",
            "ops-cv/image/col2im",
            {"operators": "Col2ImExt", "lacking_chips": EARLY_CHIPS, **_NO_DOUBLE},
        ),
        (
            "IndexAdd",
            "ops-nn/index/inplace_scatter_add",
            {"operators": "IndexAddExt", "lacking_chips": EARLY_CHIPS},
        ),
        ("IndexSelect", "ops-nn/index/gather_v2", {}),
        ("InplaceCopy", "ops-math/conversion/view_copy", {"operators": "Clone"}),
        ("InplaceOne", "ops-math/math/ones_like", {"ai_cpu_dtypes": ("int64",)}),
        ("InplaceZero", "ops-math/math/zero_op", {}),
        ("IsFinite", "ops-math/math/is_finite", _FLOATS_ONLY),
        (
            "LayerNorm",
            "ops-nn/norm/layer_norm_v4",
            {"operators": "LayerNormExt", "lacking_chips": ("Ascend310P",), **_NO_DOUBLE},
        ),
        ("LeTensor", "ops-math/math/less_equal", _NO_BOOL),
        ("LogicalAnd", "ops-math/math/logical_and", {}),
        ("LogicalOr", "ops-math/math/logical_or", {}),
        ("LogSoftmax", "ops-nn/activation/log_softmax_v2", {}),
        ("LtTensor LtScalar", "ops-math/math/less", {}),
        (
            "Matmul",
            "ops-nn/matmul/mat_mul_v3",
            {
                "operators": "MatMulExt BatchMatMul BatchMatMulExt Dense",
                "ranks": (1, 6),
                **_NO_DOUBLE,
            },
        ),
        (
            "MaxDim",
            "ops-math/math/arg_max_with_value",
            {"operators": "ArgMaxWithValue", **_NO_DOUBLE},
        ),
        (
            "MaxPool2dWithIndices",
            "ops-nn/pooling",
            {"operators": "MaxPoolWithIndices", "lacking_chips": EARLY_CHIPS, **_NO_DOUBLE},
        ),
        ("Maximum", "ops-math/math/maximum", _NO_BOOL),
        (
            "MinDim",
            "ops-math/math/arg_min_with_value",
            {"operators": "ArgMinWithValue", **_NO_DOUBLE},
        ),
        ("Minimum", "ops-math/math/minimum", _NO_BOOL),
        ("Mm", "ops-nn/matmul/mat_mul_v3", {"operators": "MatMul", "ranks": (2, 2), **_NO_DOUBLE}),
        ("Mul Muls", "ops-math/math/mul", {}),
        ("Neg", "ops-math/math/neg", _NO_BOOL),
        ("NeTensor", "ops-math/math/not_equal", {}),
        ("Permute", "ops-math/conversion/transpose", {}),
        ("PowTensorTensor", "ops-math/math/pow", {"ai_cpu_dtypes": ("bool", "int64")}),
        ("ReduceSum", "ops-math/math/reduce_sum", {"operators": "SumExt"}),
        ("ReluGradV3", "ops-nn/experimental", {"lacking_chips": EARLY_CHIPS, **_NO_DOUBLE}),
        (
            "RepeatInterleaveIntWithDim",
            "ops-nn/index/repeat_interleave",
            {
                "operators": "RepeatInterleaveInt RepeatInterleaveTensor",
                "lacking_chips": EARLY_CHIPS,
                **_NO_DOUBLE,
            },
        ),
        ("Scatter", "ops-nn/index", {}),
        (
            "ScatterAdd",
            "ops-nn/index/scatter_add",
            {"operators": "ScatterAddExt", "lacking_chips": EARLY_CHIPS},
        ),
        ("Sin", "ops-math/math/sin", _FLOATS_ONLY),
        ("Slice", "ops-math/conversion/slice", {}),
        ("Softmax", "ops-nn/activation/softmax_v2", {}),
        ("Sort", "ops-math/math/sort", {"operators": "SortExt", "ranks": (1, 8), **_NO_DOUBLE}),
        ("Sqrt", "ops-math/math/sqrt", _FLOATS_ONLY),
        ("Stack", "ops-math/conversion/pack", {}),
        ("Sub Subs", "ops-math/math/sub", {}),
        ("SWhere", "ops-math/math/select", {"operators": "Select", **_NO_BOOL}),
        ("Topk", "ops-nn/index", {"operators": "TopkExt", "ranks": (1, 8)}),
        (
            "UnfoldGrad",
            "ops-math/conversion/unfold_grad",
            {"ranks": (1, 8), "lacking_chips": EARLY_CHIPS, **_NO_DOUBLE},
        ),
    )
    for name in names.split()
}
# Of the older route, but MindSpore lets its float64 through too.
TABLE["UnsortedSegmentSum"] = Limits("ops-nn/index", "UnsortedSegmentSum", has_float64=False)
_SHARED_RULES = Limits(None)


def call_of(operator: str) -> str:
    """The call that one of MindSpore's operators goes to, or its own name if that is not known."""
    names = (call for call, limits in TABLE.items() if operator in limits.operators.split())
    return next(names, f"aclnn{operator}" if f"aclnn{operator}" in TABLE else operator)


def refusal(call: str, operands: Sequence[Operand], chip: str) -> str | None:
    """What a call refuses, in words."""
    limits, dtypes = TABLE.get(call, _SHARED_RULES), {dtype for dtype, _ in operands}
    ranks = [len(shape) for _, shape in operands]
    if chip in limits.lacking_chips:
        return "this chip, by CANN's page"
    if "float64" in dtypes and not limits.has_float64:
        return "float64"
    if "bfloat16" in dtypes and chip in EARLY_CHIPS:
        return "bfloat16"
    if ranks and (ranks[0] < limits.ranks[0] or max(ranks) > limits.ranks[1]):
        return "a rank outside {} to {}".format(*limits.ranks)
    return None


def runs_on_ai_cpu(call: str, operands: Sequence[Operand], chip: str) -> bool:
    """Whether a call is known to leave the AI Core, for a reason other than float64."""
    dtype, shape = operands[call == "aclnnSWhere"]
    if call == "aclnnSort":
        return shape[-1] == 1 or (chip == "Ascend910" and dtype == "float32")
    if call == "aclnnIsFinite" and chip == "Ascend910":
        return True
    return "FFT" in call.upper() or dtype in TABLE.get(call, _SHARED_RULES).ai_cpu_dtypes
