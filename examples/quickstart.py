"""Sliding windows and ReLU, with first and second derivatives, in both modes."""

import mindspore as ms
from mindspore import nn, ops

import ms_ops


class CubedFrames(nn.Cell):
    def construct(self, signal: ms.Tensor) -> ms.Tensor:
        return ms_ops.relu(ms_ops.unfold(signal, 0, 3, 2)) ** 3


class Derivative(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__()
        self.network, self.grad = network, ops.GradOperation()

    def construct(self, signal: ms.Tensor) -> ms.Tensor:
        return self.grad(self.network)(signal)


def main() -> None:
    signal = ms.Tensor([1.0, -2.0, 3.0, 4.0, 5.0, 6.0])
    print("signal           ", signal)
    print("windows          ", ms_ops.unfold(signal, 0, 3, 2).asnumpy().tolist())
    for name, mode in (("PYNATIVE_MODE", ms.PYNATIVE_MODE), ("GRAPH_MODE", ms.GRAPH_MODE)):
        ms.set_context(mode=mode)
        first = Derivative(CubedFrames())
        print(name)
        print("first derivative ", first(signal))
        print("second derivative", Derivative(first)(signal))


if __name__ == "__main__":
    main()
