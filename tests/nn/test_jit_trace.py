"""Every layer and operator under `torch.jit.trace`, behind a layer that needs gradients."""

import io

import pytest
import torch
from torch.testing import assert_close

from opbook import nn, ops
from tests.ops.cases import outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

CALLS = {
    "depthwise": (lambda: nn.Conv2dDepthwise(4, 3, padding=1), None),
    "depthwise, same": (lambda: nn.Conv2dDepthwise(4, (2, 3), padding="same", bias=False), None),
    "pool": (nn.DirectionalPool, lambda pool, x: pool(x, x.sigmoid())),
    "landmark": (lambda: nn.LandmarkConv2d(4, 4, 3), None),
    "batch norm": (lambda: nn.SyncBatchNorm(4), None),
    "dense block": (lambda: nn.DenseBlock(2, 4, 2).eval(), None),
    "qrnn": (lambda: nn.QRNN(4, 3), lambda qrnn, x: qrnn(x.flatten(2))[0]),
    "ncrelu": (torch.nn.Identity, lambda _, x: ops.ncrelu(x)),
    "dgmm": (torch.nn.Identity, lambda _, x: ops.dgmm(x, x[0, 0, 0])),
    "columns": (torch.nn.Identity, lambda _, x: ops.col2im(ops.im2col(x, 2), 2)),
}


class Model(torch.nn.Module):
    def __init__(self, make, call):
        super().__init__()
        self.first, self.layer, self.call = torch.nn.Conv2d(4, 4, 1), make(), call

    def forward(self, x):
        return self.call(self.layer, self.first(x)) if self.call else self.layer(self.first(x))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", CALLS)
def test_a_saved_trace_gives_the_same_on_other_sizes(name, device):
    model = Model(*CALLS[name]).to(device, torch.float64)
    example = torch.randn(2, 4, 5, 6).to(model.first.weight)
    torch.jit.save(torch.jit.trace(model, example), file := io.BytesIO())
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    x = torch.randn(3, 4, 7, 8).to(example)
    if name == "columns":
        with pytest.raises(RuntimeError, match="shape"):
            traced(x)
        x = x[..., :5, :6]
    assert_close(outcome(traced, x), outcome(model, x))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_depthwise_traces_without_a_warning_as_conv2d_does():
    layer, x = nn.Conv2dDepthwise(4, 3), torch.randn(4, 5, 6)
    assert_close(torch.jit.trace(layer, x)(x), layer(x))
