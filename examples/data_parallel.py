"""Data-parallel training with MindSpore's AllReduce. Run it alone, or on two workers:

    msrun --worker_num=2 --local_worker_num=2 --master_addr=127.0.0.1 --join=True \\
        examples/data_parallel.py

Either way it takes the same steps, because the workers share out each batch.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, communication, nn, ops

import ms_ops

BATCH, LENGTH, FRAME, HOP = 48, 64, 16, 4


class PitchNet(nn.Cell):
    """Estimates the frequency of a wave from its frames."""

    def __init__(self) -> None:
        super().__init__()
        self.filters, self.head = nn.Dense(FRAME, 32), nn.Dense(32, 1)

    def construct(self, waves: Tensor) -> Tensor:
        return self.head(ms_ops.relu(self.filters(ms_ops.unfold(waves, 1, FRAME, HOP))).mean(1))


class TrainStep(nn.Cell):
    def __init__(self, network: nn.Cell, workers: int) -> None:
        super().__init__(auto_prefix=False)
        self.optimizer = nn.SGD(network.trainable_params(), 0.05, momentum=0.9)
        loss = nn.WithLossCell(network, nn.MSELoss())
        self.loss_and_gradients = ms.value_and_grad(loss, None, self.optimizer.parameters)
        self.all_reduce = ops.AllReduce() if workers > 1 else ops.Identity()
        self.workers = workers

    def construct(self, waves: Tensor, pitches: Tensor) -> Tensor:
        loss, gradients = self.loss_and_gradients(waves, pitches)
        self.optimizer(tuple([self.all_reduce(part) / self.workers for part in gradients]))
        return loss


def synthetic_batch(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    pitches, phases = rng.uniform(0.2, 1.5, (BATCH, 1)), rng.uniform(0, 2 * np.pi, (BATCH, 1))
    return np.sin(pitches * np.arange(LENGTH) + phases).astype(np.float32), pitches.astype(
        np.float32
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="folder for checkpoints"
    )
    options = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    rank, workers = 0, 1
    if "MS_ROLE" in os.environ:
        communication.init()
        rank, workers = communication.get_rank(), communication.get_group_size()
    if BATCH % workers:
        parser.error(f"the number of workers must divide the batch of {BATCH}, but is {workers}")

    # Equal seeds give every worker the same first weights and the same batches.
    ms.set_seed(0)
    network, rng = PitchNet(), np.random.default_rng(0)
    step = TrainStep(network, workers)
    for number in range(options.steps):
        loss = step(*(Tensor(array[rank::workers]) for array in synthetic_batch(rng)))
        if number % 50 == 0:
            print(f"worker {rank} of {workers}, step {number}: loss {loss}")
    options.output.mkdir(parents=True, exist_ok=True)
    ms.save_checkpoint(network, str(options.output / f"pitch_{rank}_of_{workers}.ckpt"))


if __name__ == "__main__":
    main()
