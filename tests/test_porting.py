"""What docs/porting.md says that a port trips on is true, and its cures work."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops

from .helpers import finish


def test_the_deviation_divides_by_n_unless_told():
    x = Tensor([[1.0, 2.0, 4.0]])
    for ddof in (0, 1):
        options = {"ddof": 1} if ddof else {}
        assert x.std(1, **options).item() == pytest.approx(np.std([1, 2, 4], ddof=ddof))
        assert x.var(1, **options).item() == pytest.approx(np.var([1, 2, 4], ddof=ddof))


def test_a_transformer_layer_takes_our_relu_only_afterwards():
    with pytest.raises(ValueError, match="activation"):
        nn.TransformerEncoderLayer(4, 2, 8, activation=ms_ops.ReLU())
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, 0.0), ops.rand(3, 2, 4)
    expected = layer(x).asnumpy()
    layer.activation = ms_ops.ReLU(backend="cann")
    with pytest.raises(ms_ops.BackendError):
        layer(x)
    layer.activation = ms_ops.ReLU()
    assert (layer(x).asnumpy() == expected).all()


def test_a_cpu_has_fixed_loss_scaling_only_and_no_bfloat16_product():
    def model(manager):
        network = nn.Dense(2, 1)
        optimizer = nn.SGD(network.trainable_params())
        return ms.Model(network, nn.MSELoss(), optimizer, loss_scale_manager=manager)

    with pytest.raises(ValueError, match="CPU"):
        model(ms.amp.DynamicLossScaleManager())
    model(ms.amp.FixedLossScaleManager(drop_overflow_update=False))
    square = ops.ones((2, 2)).astype(ms.bfloat16)
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)bfloat16"):
        finish(ops.matmul(square, square).float())
