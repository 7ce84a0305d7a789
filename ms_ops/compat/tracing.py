"""Runs Python on the shapes and dtypes of a call while a graph is traced.

``ops.constexpr`` does that for constants only. Pinned by tests/compat/test_private.py.
"""

from __future__ import annotations

from typing import Any, Callable

from mindspore import ops
from mindspore.common import dtype as mstype

from ..spec import VARIABLE, Spec


def _kept(value: Any, described: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return type(value)(map(_kept, value, described))
    return described


def _described(dtype: Any, shape: Any, value: Any) -> Any:
    if isinstance(dtype, mstype.TensorType):
        return Spec(tuple(shape), dtype.element_type())
    if isinstance(value, dict):
        items = zip(value.items(), dtype, shape)
        # A list stays a list here, as it does in an eager call.
        return {k: _kept(v, _described(d, s, v)) for (k, v), d, s in items}
    if isinstance(dtype, (tuple, list)):
        values = (None,) * len(dtype) if value is None else value
        return tuple(map(_described, dtype, shape, values))
    return VARIABLE if value is None and isinstance(dtype, mstype.typing.Number) else value


class TraceTime(ops.PrimitiveWithInfer):
    """In a graph, a call of this leaves no node, and is the constant that ``when_traced`` returns.

    That method sees each tensor as a Spec, and each number that is not constant as VARIABLE.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.set_const_prim(True)
        self.add_prim_attr("constexpr_prim", True)
        self.add_prim_attr("forbid_reuse_result", True)

    def when_traced(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def __infer__(self, *traced: dict[str, Any]) -> dict[str, Any]:
        arguments = [_described(item["dtype"], item["shape"], item["value"]) for item in traced]
        return {"dtype": None, "shape": None, "value": self.when_traced(*arguments)}


class Constant(TraceTime):
    """A call of this is ``read(is_traced)``: eagerly, and as a constant of a graph."""

    def __init__(self, name: str, read: Callable[[bool], Any]) -> None:
        super().__init__(name)
        self.read = read

    def when_traced(self, *arguments: Any) -> Any:
        return self.read(True)

    def __call__(self) -> Any:
        return self.read(False)


# Returns whether its caller is being compiled.
is_traced = Constant("ms_ops_is_traced", bool)
