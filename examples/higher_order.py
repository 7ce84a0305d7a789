"""The second derivative of exp at 2: silently 0 through math.exp, and e**2 once mended."""

import math

import mindspore as ms
from mindspore import nn, ops

import ms_ops


class Broken(nn.Cell):
    def construct(self, x: ms.Tensor) -> float:
        return math.exp(x)


class Mended(nn.Cell):
    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ops.exp(x)


class SecondDerivative(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__()
        self.network, self.grad = network, ops.GradOperation()

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return self.grad(self.grad(self.network))(x)


def main() -> None:
    x = ms.Tensor(2.0)
    print(f"With math.exp, the second derivative is {SecondDerivative(Broken())(x)}.\n")
    print(ms_ops.check(Broken(), x, order=2), end="\n\n")
    print(ms_ops.check(Mended(), x, order=2))
    for name, mode in (("PYNATIVE_MODE", ms.PYNATIVE_MODE), ("GRAPH_MODE", ms.GRAPH_MODE)):
        ms.set_context(mode=mode)
        print(f"With ops.exp, in {name}, it is {SecondDerivative(Mended())(x).item():.4f}.")


if __name__ == "__main__":
    main()
