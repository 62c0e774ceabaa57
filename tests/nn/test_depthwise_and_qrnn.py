import math

import pytest
import torch
from torch.testing import assert_close

from opbook.nn import QRNN, Conv2dDepthwise
from tests.ops.cases import outcome


@pytest.mark.filterwarnings("ignore:.*even kernel")
@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 2, "padding": (1, 2), "dilation": 2, "bias": False}, {"padding": "same"}],
)
def test_depthwise_is_a_conv2d_with_its_initialization_and_keys(options, device):
    torch.manual_seed(3)
    ours = Conv2dDepthwise(4, (2, 3), **options).to(device, torch.float64)
    torch.manual_seed(3)
    theirs = torch.nn.Conv2d(4, 4, (2, 3), groups=4, **options).to(device, torch.float64)
    assert isinstance(ours, torch.nn.Conv2d)
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    x = torch.randn(2, 4, 7, 8).to(ours.weight)
    assert_close(outcome(ours, x), outcome(theirs, x))


@pytest.mark.parametrize("padding", [(1, 2), "same"])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_depthwise_follows_a_later_padding_mode_and_autocast(mode, padding, device):
    ours = Conv2dDepthwise(4, 3, padding=padding).to(device)
    theirs = torch.nn.Conv2d(4, 4, 3, padding=padding, groups=4).to(device)
    theirs.load_state_dict(ours.state_dict())
    ours.padding_mode = theirs.padding_mode = mode
    x = torch.randn(2, 4, 7, 8).to(device)
    assert_close(outcome(ours, x), outcome(theirs, x))
    with torch.autocast(device.type, torch.bfloat16):
        y, expected = ours(x), theirs(x)
        assert y.dtype == torch.bfloat16
        assert_close(y, expected, rtol=2**-7, atol=2**-8)
        assert ours.double()(x.double()).dtype == torch.float64


def slow_qrnn(device, gate=7.0):
    """Returns the layer, and its output after 100 steps."""
    layer = QRNN(1, 1, 1, "f")
    torch.nn.init.zeros_(layer.convolution.weight)
    layer.convolution.bias.data = torch.tensor([2, gate])
    return layer.to(device), math.tanh(2) * (1 - (1 + math.exp(-gate)) ** -100)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("piece", [100, 1])
@pytest.mark.parametrize("uses_autocast", [True, False])
def test_a_qrnn_that_forgets_slowly_still_moves_in_half_precision(
    uses_autocast, piece, dtype, device
):
    (layer, expected), x = slow_qrnn(device), torch.zeros(1, 1, 100, device=device)
    state = None
    if not uses_autocast:
        layer, x = layer.to(dtype), x.to(dtype)
        assert layer(x)[1][0].dtype == dtype
        state = (x.new_zeros(1, 1).float(), x.new_zeros(1, 1, 0)) if piece == 1 else None
    with torch.autocast(device.type, dtype, enabled=uses_autocast):
        for part in x.split(piece, 2):
            output, state = layer(part, state)
    assert output.dtype == dtype
    assert output[0, 0, -1].item() == pytest.approx(expected, rel=torch.finfo(dtype).eps)


def test_a_qrnn_that_barely_forgets_still_moves_in_float32(device):
    layer, expected = slow_qrnn(device, gate=18.0)
    output, _ = layer(torch.zeros(1, 1, 100, device=device))
    assert output[0, 0, -1].item() == pytest.approx(expected, rel=1e-4)


def by_the_paper(layer, x):
    weight, bias, k = layer.convolution.weight, layer.convolution.bias, layer.kernel_size
    c, outputs = 0, []
    for t in range(x.shape[2]):
        seen = [x[:, :, t - lag] @ weight[:, :, -1 - lag].T for lag in range(min(k, t + 1))]
        z, f, *o = (sum(seen) + bias).split(layer.hidden_size, 1)
        c = f.sigmoid() * c + (1 - f.sigmoid()) * z.tanh()
        outputs.append(o[0].sigmoid() * c if o else c)
    return torch.stack(outputs, 2)


@pytest.mark.parametrize("pooling", ["f", "fo"])
@pytest.mark.parametrize("kernel_size", [1, 3])
def test_qrnn_whole_and_in_pieces(pooling, kernel_size, device):
    layer = QRNN(3, 5, kernel_size, pooling).to(device, torch.float64)

    def in_pieces(x):
        outputs, state = [], None
        for piece in x.split([1, 6, 1, 3], 2):
            output, state = layer(piece, state)
            outputs.append(output)
        return torch.cat(outputs, 2)

    x = torch.randn(2, 3, 11).to(device, torch.float64)
    expected = outcome(lambda x: by_the_paper(layer, x), x)
    assert_close(outcome(lambda x: layer(x)[0], x), expected)
    assert_close(outcome(in_pieces, x), expected)


def test_qrnn_under_compile_and_autocast():
    layer, x = QRNN(3, 5), torch.randn(2, 3, 4)
    expected = layer(x, state := layer(x)[1])
    assert_close(torch.compile(layer, fullgraph=True, backend="aot_eager")(x, state), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(x, state)[0].float(), expected[0], rtol=0, atol=0.02)


def test_qrnn_names_bad_input():
    layer = QRNN(3, 5)
    with pytest.raises(ValueError, match=r"x must be \(B, 3, T\)"):
        layer(torch.ones(2, 4, 3))
    with pytest.raises(ValueError, match="state must have shapes"):
        layer(torch.ones(2, 3, 4), layer(torch.ones(1, 3, 4))[1])
    with pytest.raises(ValueError, match="pooling must be"):
        QRNN(3, 5, pooling="ifo")
    with pytest.raises(ValueError, match="kernel_size must be a positive int"):
        QRNN(3, 5, 0)
