"""Random small programs have the first and second derivatives that differences give."""

import mindspore as ms
import pytest
from mindspore import Tensor

import ms_ops

from .. import layer_reference, layers, programs

pytestmark = pytest.mark.slow
BY_DEFAULT, IN_ALL = 24, 1000


def with_a_point(seed):
    """Some programs have a kink at every point, as where they compare a difference of 0."""
    for attempt in range(seed, 10**6, IN_ALL):
        ours, theirs = programs.write(attempt)
        inputs, wanted = programs.expected(attempt, theirs, layer_reference)
        if inputs:
            return ours, inputs, wanted
    raise AssertionError(seed)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=[pytest.mark.exhaustive] * (n >= BY_DEFAULT)) for n in range(IN_ALL)],
)
def test_a_random_program(seed):
    source, inputs, wanted = with_a_point(seed)
    constants = {name: Tensor(array, ms.float32) for name, array in inputs.items()}
    function = layers.define(source, ms_ops=ms_ops, order=Tensor([2, 0, 0], ms.int32), **constants)
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        first = ms_ops.grad(function)
        found = ms_ops.value_and_grad(first)(Tensor(0.0))
        if mode == ms.PYNATIVE_MODE:
            assert layers.is_close([first(Tensor(0.0)).item()], wanted[0]), source
        for value, expected in zip(found, wanted):
            assert layers.is_close([value.item()], expected), (mode, source)
