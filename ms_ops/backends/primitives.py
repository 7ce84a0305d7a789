"""Gives a composition of primitives an explicit backward rule.

MindSpore's own second derivatives of concat, sum and some reshapes are silently wrong in
PyNative mode, so no composition is left to automatic differentiation.
"""

from __future__ import annotations

import inspect
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn, ops

from .planning import Function, unchanged

_identity = ops.Identity()


class _Composite(nn.Cell):
    def __init__(self, forward: Function, finish: Function, rule: Function) -> None:
        super().__init__(auto_prefix=False)
        self.forward = forward
        self.finish = finish
        self.rule = rule


# One class for each number of operands, because a bprop may not take *args.
class _Unary(_Composite):
    def construct(self, a: Tensor) -> Tensor:
        return self.finish(self.forward(a))

    def bprop(self, a: Tensor, out: Tensor, dout: Tensor) -> Any:
        return self.rule(a, out, dout)


class _Binary(_Composite):
    def construct(self, a: Tensor, b: Tensor) -> Tensor:
        return self.finish(self.forward(a, b))

    def bprop(self, a: Tensor, b: Tensor, out: Tensor, dout: Tensor) -> Any:
        return self.rule(a, b, out, dout)


class _Ternary(_Composite):
    def construct(self, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return self.finish(self.forward(a, b, c))

    def bprop(self, a: Tensor, b: Tensor, c: Tensor, out: Tensor, dout: Tensor) -> Any:
        return self.rule(a, b, c, out, dout)


class _Quaternary(_Composite):
    def construct(self, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        return self.finish(self.forward(a, b, c, d))

    def bprop(self, a: Tensor, b: Tensor, c: Tensor, d: Tensor, out: Tensor, dout: Tensor) -> Any:
        return self.rule(a, b, c, d, out, dout)


def _copy(result: Tensor) -> Tensor:
    # Identity has no bfloat16 kernel, but such a result comes from a cast and is no view.
    return result if result.dtype == ms.bfloat16 else _identity(result)


def with_rule(forward: Function, rule: Function, traced: bool) -> nn.Cell:
    """``forward`` as a Cell whose gradients are ``rule(*operands, out, dout)``."""
    # PyNative's higher derivatives pass over the bprop of a Cell that returns a view: they are 0.
    finish = unchanged if traced else _copy
    operands = len(inspect.signature(rule).parameters) - 2
    return (_Unary, _Binary, _Ternary, _Quaternary)[operands - 1](forward, finish, rule)
