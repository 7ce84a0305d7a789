"""Perplexity whose tensor work all happens in the compiled graph."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from mindspore import Tensor, nn
from mindspore.train import Metric
from mindspore.train.metrics import rearrange_inputs

from .dispatch import Checks
from .ops.nll import token_nll


class WithPerplexity(nn.Cell):
    """The ``eval_network`` of a ``Model`` whose metric is :class:`Perplexity`.

    Called as ``(input_ids, labels, mask=None)``, it returns :func:`token_nll` of
    ``network(input_ids)``. The network's parameters keep their names.
    """

    def __init__(self, network: nn.Cell, *, shift: bool = True, ignore_index: int = -100) -> None:
        super().__init__(auto_prefix=False)
        check = Checks("WithPerplexity")
        if not callable(network):
            raise TypeError(check.message("network", "be a Cell", repr(network)))
        self.network = network
        self.shift = check.flag("shift", shift)
        self.ignore_index = check.integer("ignore_index", ignore_index)

    def construct(
        self, input_ids: Tensor, labels: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        logits = self.network(input_ids)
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
