"""The examples run, learn, and stay in the graph."""

import os
import re
import socket
import sys
from pathlib import Path

import mindspore as ms
import pytest
from mindspore import Tensor, nn

import ms_ops
from examples import train_digits

from ..helpers import ROOT, assert_same, figures, run_process, run_python, tensors

pytestmark = pytest.mark.slow


def test_quickstart(run):
    text = run("quickstart")
    assert len(re.findall(r"second derivative \[ ?6\. +0\. +36\. +24\. +30\. +0\.\]", text)) == 2


def test_aclnn_samples(run):
    text = run("aclnn_samples")
    assert "[22. 28.]" in text
    assert "[0.   0.25 0.   0.25]" in text
    assert "status 161002" in text


def test_higher_order():
    text = run_python(ROOT / "examples" / "higher_order.py").stdout
    assert "Use ops.exp in place of math.exp" in text
    assert "Mended: no findings" in text
    assert text.count("it is 7.3891") == 2


def test_gradient_penalty_trains_to_the_same_weights(run, monkeypatch):
    first, last, difference = figures(r"-?\d+\.\d+", run("gradient_penalty", "--steps", 30))
    assert last > first + 1
    assert difference < 1e-4
    assert Path("output/gradient_penalty.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr(ms_ops, "grad", ms.grad)
    assert figures(r"weights: ([\d.]+)", run("gradient_penalty", "--steps", 3))[0] > 1e-3


def test_denoising_gains_five_decibels(run):
    noisy, denoised = figures(r"([\d.]+) dB", run("denoise", "--steps", 200))
    assert denoised > noisy + 5
    assert Path("output/denoise.png").read_bytes().startswith(b"\x89PNG")


def test_maml_learns_to_adapt(run):
    before, after = figures(r"\d\.\d+", run("maml", "--steps", 300))
    assert after > before + 0.15
    assert Path("output/maml.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
def test_maml_learns_the_same_in_both_modes(run):
    short = [run("maml", "--steps", 10, "--mode", mode) for mode in ("graph", "pynative")]
    assert short[0] == short[1]


def test_eval_perplexity(run):
    before, small, large = figures(r": ([\d.]+)", run("eval_perplexity", "--steps", 100))
    assert small == pytest.approx(large, 1e-4)
    assert small < before / 5


@pytest.mark.parametrize(
    "mode", ["graph", pytest.param("pynative", marks=pytest.mark.exhaustive)], indirect=True
)
def test_digits_reach_95_percent(run, mode):
    text = run("train_digits", "--mode", mode, "--backend", "native", "--epochs", 6)
    assert figures(r"accuracy: ([\d.]+)", text)[0] >= 95
    assert Path("output/digits_loss.png").read_bytes().startswith(b"\x89PNG")


class ConvTwin(nn.Cell):
    def __init__(self, network):
        super().__init__()
        self.layers = nn.SequentialCell()
        for conv in (network.first.dense, network.second.dense):
            weight = Tensor(conv.weight.asnumpy().reshape(conv.out_channels, -1, 3, 3))
            options = {
                "has_bias": True,
                "weight_init": weight,
                "bias_init": Tensor(conv.bias.asnumpy()),
            }
            self.layers.append(
                nn.Conv2d(weight.shape[1], weight.shape[0], 3, pad_mode="valid", **options)
            )
            self.layers.append(nn.ReLU())
        head = [Tensor(parameter.asnumpy()) for parameter in network.head.get_parameters()]
        self.head = nn.Dense(512, 10, *head)

    def construct(self, images):
        maps = self.layers(images.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
        return self.head(maps.reshape(images.shape[0], -1))


def test_digits_gradients_equal_those_of_conv2d(backend, mode):
    ms.set_seed(0)
    network, inputs = (
        train_digits.UnfoldNet(),
        tensors(part[:8] for part in train_digits.load_digits()[0]),
    )

    def gradients(model):
        loss = nn.WithLossCell(model, nn.CrossEntropyLoss())
        for_images, for_weights = ms.grad(loss, 0, model.trainable_params())(*inputs)
        return [for_images, *for_weights]

    with ms_ops.use_backend(backend):
        ours = gradients(network)
    twins = [
        twin.asnumpy().reshape(our.shape) for our, twin in zip(ours, gradients(ConvTwin(network)))
    ]
    assert_same(ours, twins, 1e-4)


def test_check_passes_the_digits_net():
    report = ms_ops.check(train_digits.UnfoldNet(), Tensor(train_digits.load_digits()[0][0][:16]))
    assert report.ok, str(report)


def test_two_workers_equal_one(run):
    run("data_parallel", "--steps", 10)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    scripts = Path(sys.executable).parent
    command = [
        scripts / "msrun",
        "--worker_num=2",
        "--local_worker_num=2",
        "--master_addr=127.0.0.1",
    ]
    command += [f"--master_port={port}", "--join=True", "--cluster_time_out=90"]
    command += [ROOT / "examples" / "data_parallel.py", "--steps", "10"]
    path = {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    done = run_process(command, {**os.environ, **path}, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    alone = ms.load_checkpoint("output/pitch_0_of_1.ckpt")
    for rank in (0, 1):
        weights = ms.load_checkpoint(f"output/pitch_{rank}_of_2.ckpt")
        assert_same([weights[name] for name in alone], [p.asnumpy() for p in alone.values()], 1e-4)


@pytest.mark.parametrize("mode", ["graph", pytest.param("pynative", marks=pytest.mark.exhaustive)])
def test_force_field(run, mode):
    error, size, _ = figures(r"(\d+\.\d+)", run("force_field", "--mode", mode, "--steps", 200))
    assert error < size / 4
    assert Path("output/force_field.png").read_bytes().startswith(b"\x89PNG")
