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


def _method(name: str, original: Function) -> Function:
    """These methods are written in C++, and launch their primitive unseen."""

    def call(x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        result = original(x, *arguments, **keywords)
        others = (*arguments, *keywords.values()) if name == "Pow" else (None,)
        return _with_rule(CORRECTIONS[name], None, (x, *others), result)

    return call


def patches() -> Iterator[Patch]:
    afters = {}
    for name, correction in CORRECTIONS.items():
        if isinstance(correction.replaced, Replaces):
            afters[name] = functools.partial(_with_rule, correction)
        else:
            yield from substitutes.when_eager(correction.replaced, _chooser(correction))
    yield from launches.followed_by(afters)
    for method, name in {"pow": "Pow", "__pow__": "Pow", "to": "Cast", "type_as": "Cast"}.items():
        yield Tensor, method, functools.partial(_method, name)
