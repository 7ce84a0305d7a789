"""Perplexity whose tensor work all happens in the compiled graph."""

from __future__ import annotations

import inspect
import math
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from mindspore.train import Metric
from mindspore.train.metrics import rearrange_inputs

from .compat.tracing import is_traced
from .dispatch import Checks
from .dispatch.checks import is_integer
from .ops.nll import token_nll
from .spec import INTEGERS

COLUMNS = ("input_ids", "attention_mask", "labels", "loss_mask")
# Reading a batch may wait for the device, so only the first few are looked at.
_BATCHES_LOOKED_AT = 8
_looks: weakref.WeakKeyDictionary[nn.Cell, int] = weakref.WeakKeyDictionary()
_check = Checks("WithPerplexity")


def _checked_columns(columns: Any) -> tuple[str, ...]:
    if not isinstance(columns, (tuple, list)):
        raise TypeError(_check.message("columns", "be a tuple or list of names", repr(columns)))
    for name in columns:
        _check.require(name in COLUMNS, "columns", f"hold only names out of {COLUMNS}", repr(name))
        _check.require(columns.count(name) == 1, "columns", "repeat no name", f"{name!r} twice")
    _check.require("input_ids" in columns, "columns", "include 'input_ids'", columns)
    return tuple(columns)


@ops.constexpr(check=False)
def _require_count(given: int, columns: tuple[str, ...] | None) -> None:
    if columns is None and given not in (2, 3):
        rule = "be (input_ids, labels) or (input_ids, labels, mask), unless 'columns' names them"
        raise TypeError(_check.message("inputs", rule, f"{given} of them"))
    if columns is not None:
        _check.require(
            given == len(columns), "inputs", f"be the 'columns' {columns}", f"{given} of them"
        )


@ops.constexpr(check=False)
def _require_logits(found: bool, key: Any, options: Any) -> None:
    _check.require(found, "logits", f"name a part of the network's output, {options}", repr(key))


def _logits_of(output: Any, key: Any) -> Any:
    if isinstance(output, Tensor):
        _require_logits(key is None, key, "or be None for a lone Tensor")
        return output
    if isinstance(output, dict):
        key, names = "logits" if key is None else key, tuple(output.keys())
        # The output classes of transformers are dicts that an int indexes too.
        key = (
            names[key]
            if isinstance(key, int) and key not in names and -len(names) <= key < len(names)
            else key
        )
        _require_logits(key in names, key, names)
        return output[key]
    is_sequence = isinstance(output, (tuple, list))
    if is_sequence and (isinstance(key, int) or (key is None and not hasattr(output, "logits"))):
        key = 0 if key is None else key
        _require_logits(-len(output) <= key < len(output), key, tuple(range(len(output))))
        return output[key]
    key = "logits" if key is None else key
    _require_logits(isinstance(key, str) and hasattr(output, key), key, "one of its attributes")
    return getattr(output, key)


def _is_opaque(output: Any) -> bool:
    """An object of tensors is made by JIT fallback, and then a graph does not know its type."""
    return is_traced() and not ops.isconstant(isinstance(output, tuple))


def _opaque_logits(output: Any, key: Any, input_ids: Tensor) -> Tensor:
    """The graph knows neither their dtype nor their rank, so this gives them both."""
    logits = (
        output[key] if isinstance(key, int) else getattr(output, "logits" if key is None else key)
    )
    return ops.reshape(Tensor(logits, dtype=ms.float32), input_ids.shape + (-1,))


def _is_set(mask: Tensor) -> Tensor:
    return ops.cast(mask, ms.float32) != 0


def _predicted_from_real(attention_mask: Tensor) -> Tensor:
    """A token counts only if it and the position that predicts it are both real."""
    mask = ops.cast(attention_mask, ms.float32)
    earlier = ops.gather(mask, (ops.arange(mask.shape[-1]) - 1).clip(0), -1)
    return ops.logical_and(mask != 0, earlier != 0)


def _takes_mask_by_name(network: Any) -> bool:
    """Whether it names ``attention_mask``, and elsewhere than as its second parameter."""
    call = network.construct if isinstance(network, nn.Cell) else network
    if getattr(call, "__func__", None) is nn.Cell.construct:
        call = getattr(network, "forward", call)
    try:
        parameters = inspect.signature(call).parameters
    except ValueError:  # a function written in C
        return False
    kinds = [parameter.kind for parameter in parameters.values()]
    if "attention_mask" in parameters:
        is_second = list(parameters).index("attention_mask") == 1
        return not is_second or kinds[1] == inspect.Parameter.KEYWORD_ONLY
    # A wrapper, such as amp's, hands every argument on.
    inner = list(network.cells()) if isinstance(network, nn.Cell) else []
    is_wrapper = kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]
    return is_wrapper and len(inner) == 1 and _takes_mask_by_name(inner[0])


def _largest(value: Any) -> float | None:
    """The largest entry, or None if NumPy cannot read any or one is negative."""
    if (
        not isinstance(value, Tensor)
        or value.has_init
        or value.dtype == ms.bfloat16
        or not value.size
    ):
        return None
    array = value.asnumpy()
    return float(array.max()) if array.min() >= 0 else None


def _misplaced_column(input_ids: Any, labels: Any = None, mask: Any = None, *_: Any) -> str | None:
    if (_largest(input_ids) or 0) > 1 and _largest(labels) in (0, 1):
        return "the 'labels' are all 0 or 1, like a mask"
    if (
        isinstance(mask, Tensor)
        and mask.dtype in INTEGERS
        and mask.size
        and mask.asnumpy().max() > 1
    ):
        return "the 'mask' holds numbers above 1, like token ids"
    return None


class WithPerplexity(nn.Cell):
    """The ``eval_network`` of a ``Model`` whose metric is :class:`Perplexity`.

    It returns :func:`token_nll` of the network's logits. The network's parameters keep their names.

    Args:
        network: Takes the input ids, and the attention mask if ``columns`` has one: as
            ``attention_mask`` if it names that, and else as its second argument.
        shift: Whether position t predicts token t + 1. It is on here, and off in ``token_nll``.
        ignore_index: A label that is not scored.
        columns: The names of the inputs in order, out of "input_ids", "attention_mask", "labels"
            and "loss_mask". The labels default to the input ids, and both masks mask the score.
            Without it, the inputs are ``(input_ids, labels, mask=None)``.
        logits: The index, key or attribute under which the network returns its logits. By default
            that is the first of a tuple, or "logits".
    """

    # A pickle of version 0.1 has no values of its own.
    columns: tuple[str, ...] | None = None
    logits: int | str | None = None

    def __init__(
        self,
        network: nn.Cell,
        *,
        shift: bool = True,
        ignore_index: int = -100,
        columns: Sequence[str] | None = None,
        logits: int | str | None = None,
    ) -> None:
        super().__init__(auto_prefix=False)
        if not callable(network):
            raise TypeError(_check.message("network", "be a Cell", repr(network)))
        if not (logits is None or isinstance(logits, str) or is_integer(logits)):
            raise TypeError(_check.message("logits", "be an index or a name", repr(logits)))
        self.network, self.mask_by_name = network, _takes_mask_by_name(network)
        self.shift = _check.flag("shift", shift)
        self.ignore_index = _check.integer("ignore_index", ignore_index)
        self.columns = None if columns is None else _checked_columns(columns)
        self.logits = logits if logits is None or isinstance(logits, str) else int(logits)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self.mask_by_name = _takes_mask_by_name(self.network)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if self.columns is None and _looks.get(self, 0) < _BATCHES_LOOKED_AT:
            self._look_at(
                *inputs, *(named[name] for name in ("input_ids", "labels", "mask") if name in named)
            )
        return super().__call__(*inputs, **named)

    def _look_at(self, *inputs: Any) -> None:
        """Reads the batch on the host, which launches no operator and adds nothing to a graph."""
        sign = _misplaced_column(*inputs) if inputs else None
        _looks[self] = _BATCHES_LOOKED_AT if sign else _looks.get(self, 0) + 1
        if sign:
            warnings.warn(
                f"For 'WithPerplexity', {sign}. If the dataset is in a tokenizer's order, pass "
                f"columns={COLUMNS[: len(inputs)]}.",
                RuntimeWarning,
                stacklevel=3,
            )

    def construct(
        self,
        input_ids: Tensor,
        labels: Tensor | None = None,
        mask: Tensor | None = None,
        last: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        inputs = (input_ids, labels, mask, last)
        _require_count(len([item for item in inputs if item is not None]), self.columns)
        attention_mask = None
        if self.columns is not None:
            named = {self.columns[number]: inputs[number] for number in range(len(self.columns))}
            input_ids, attention_mask = named["input_ids"], named.get("attention_mask")
            labels, mask = named.get("labels", input_ids), named.get("loss_mask")
        if attention_mask is None:
            output = self.network(input_ids)
        elif self.mask_by_name:
            output = self.network(input_ids, attention_mask=attention_mask)
        else:
            output = self.network(input_ids, attention_mask)
        if attention_mask is not None:
            real = _predicted_from_real(attention_mask) if self.shift else _is_set(attention_mask)
            mask = real if mask is None else ops.logical_and(_is_set(mask), real)
        logits = (
            _opaque_logits(output, self.logits, input_ids)
            if _is_opaque(output)
            else _logits_of(output, self.logits)
        )
        return token_nll(logits, labels, mask, shift=self.shift, ignore_index=self.ignore_index)


class Perplexity(Metric):
    """exp of the mean negative log-likelihood over all tokens, so batching does not change it.

    Examples:
        >>> metric = ms_ops.Perplexity()
        >>> logits, labels = ms.Tensor([[[.2, .5], [.3, .1], [.9, .6]]]), ms.Tensor([[1, 0, 1]])
        >>> metric.update(*ms_ops.token_nll(logits, labels, shift=True))
        >>> round(metric.eval(), 5)
        2.28473
    """

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        """Forgets every batch."""
        self._nll_sum = 0.0
        self._token_count = 0

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        """Adds one batch's ``(nll_sum, token_count)`` on the host. It launches no operator."""
        check = Checks("Perplexity.update")
        if len(inputs) == 3:
            raise ValueError(
                check.message(
                    "inputs", "be the two numbers from token_nll or WithPerplexity", "three"
                )
                + " For (logits, tokens, mask), as from mindformers, have the network return"
                " token_nll(logits, tokens, mask, shift=True): see the mindformers recipe in"
                " docs/perplexity.md."
            )
        values = [np.asarray(x.asnumpy() if isinstance(x, Tensor) else x) for x in inputs]
        check.require(
            len(values) == 2 and all(value.size == 1 for value in values),
            "inputs",
            "be the two numbers from token_nll or WithPerplexity",
            f"values of the shapes {[value.shape for value in values]}",
        )
        nll_sum, count = (float(value.item()) for value in values)
        check.require(count >= 0 and count.is_integer(), "token_count", "be a count", count)
        self._nll_sum += nll_sum
        self._token_count += int(count)

    def eval(self) -> float:
        """The perplexity so far, or inf if it overflows."""
        if self._token_count == 0:
            raise RuntimeError(
                "For 'Perplexity.eval', at least one token must have been scored, but got none: "
                "update was not called, or every position was masked or ignored."
            )
        try:
            return math.exp(self._nll_sum / self._token_count)
        except OverflowError:
            return math.inf
