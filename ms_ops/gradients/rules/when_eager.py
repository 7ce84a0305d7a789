"""Applies the corrections to the eager calls that one of our gradients records."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from mindspore import Tensor, ops

from ...compat import autograd, context, launches, rules, substitutes
from ...compat.observer import observed_by, observer
from ...compat.patches import Patch
from ...spec import CONTINUOUS, Function, described
from ...trees import leaves, tree_map
from .table import CORRECTIONS, IS_EAGER, Correction, Replaces


def _with_rule(correction: Correction, primitive: Any, operands: Any, result: Any) -> Any:
    """The result of a launch, under our rule where MindSpore's would be wrong."""
    replaces: Replaces = correction.replaced
    if not (autograd.is_recording_for_us() and context.device() in replaces.devices):
        return result
    places = [n for n, x in enumerate(operands) if isinstance(x, Tensor)]
    if not any(autograd.is_tracked(operands[n]) for n in places):
        return result
    with observed_by(None):
        with autograd.recording(False):
            if not replaces.when_eager(result, *operands):  # type: ignore[misc]
                return result
        values = tree_map(ops.stop_gradient, result, Tensor)
        if not any(x.dtype in CONTINUOUS for x in leaves(result, Tensor)):
            return values
        attributes = {**getattr(primitive, "attrs", {}), IS_EAGER: True}

        def rule(*given: Any) -> tuple:
            *tensors, out, dout = given
            whole = list(operands)
            for place, tensor in zip(places, tensors):
                whole[place] = tensor
            bprop = correction.ours(attributes, described(whole), described(out))
            gradients = bprop(*whole, out, dout)
            return tuple(gradients[place] for place in places)

        attach = rules.when_eager(lambda *_: rules.copied(values), rule)
        return attach(*(operands[n] for n in places))


def _chooser(correction: Correction) -> Function:
    def call(*arguments: Any, **keywords: Any) -> Any:
        # Only a tape is differentiated twice.
        applies = autograd.is_recording_for_us() and (correction.order == 1 or observer())
        chosen = substitutes.substitute_for if applies else substitutes.original_of
        return chosen(correction.replaced)(*arguments, **keywords)

    return call


def _power_method(original: Function) -> Function:
    """This method is written in C++, and launches its primitive unseen."""

    def power(x: Tensor, exponent: Any) -> Tensor:
        result = original(x, exponent)
        return _with_rule(CORRECTIONS["Pow"], None, (x, exponent), result)

    return power


def _cast_method(original: Function) -> Function:
    def cast(x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        result = original(x, *arguments, **keywords)
        return _with_rule(CORRECTIONS["Cast"], None, (x, None), result)

    return cast


def patches() -> Iterator[Patch]:
    afters = {}
    for name, correction in CORRECTIONS.items():
        if isinstance(correction.replaced, Replaces):
            afters[name] = functools.partial(_with_rule, correction)
        else:
            yield from substitutes.when_eager(correction.replaced, _chooser(correction))
    yield from launches.followed_by(afters)
    yield from ((Tensor, name, _power_method) for name in ("pow", "__pow__"))
    yield from ((Tensor, name, _cast_method) for name in ("to", "type_as"))
