"""What the primitives forms need to know about devices other than the CPU."""

from __future__ import annotations

import mindspore as ms

from ..compat import context
from ..compat.tracing import Constant
from ..dispatch import Checks
from ..spec import Spec, Target, dtype_name

# Returns the name of the device, as a constant of a graph.
device = Constant("ms_ops_device", lambda traced: context.device())


def require_served(op: str, name: str, spec: Spec, target: Target, float64: bool = False) -> None:
    """Refuses a dtype that the device's kernels lack. ``float64`` says that Ascend has them."""
    lacking = {"GPU": ms.bfloat16, "Ascend": None if float64 else ms.float64}.get(target.device)
    if spec.dtype == lacking:
        rule = f"not be {dtype_name(lacking)} on {target.device}, which has no kernel for it"
        raise TypeError(
            f"{Checks(op).message(name, rule, spec)} Use {name}.astype(mindspore.float32)."
        )
