"""im2col, col2im and depthwise convolution, against PyTorch's own."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import opbook
from opbook.ops import col2im, conv2d_depthwise, im2col
from tests.ops.cases import outcome


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def assert_all_three_match_torch(x, kernel, filters, **window):
    _, channels, *size = x.shape
    columns = im2col(x, kernel, **window)
    assert_close(
        outcome(im2col, x, kernel_size=kernel, **window),
        outcome(lambda x: F.unfold(x, kernel, **window).view(columns.shape), x),
    )
    columns = torch.randn_like(columns)
    assert_close(
        outcome(col2im, columns, kernel_size=kernel, output_size=size, **window),
        outcome(lambda c: F.fold(c.flatten(4).flatten(1, 3), size, kernel, **window), columns),
    )
    weight, bias = (torch.randn(filters * channels, *rest).to(x) for rest in [(1, *kernel), ()])
    for inputs in ([x, weight, bias], [x, weight]):
        expected = outcome(F.conv2d, *inputs, groups=channels, **window)
        assert_close(outcome(conv2d_depthwise, *inputs, **window), expected)


@pytest.mark.parametrize("backend", ["native", "sim", "reference"])
@settings(max_examples=40)
@given(
    pairs(1, 20), pairs(1, 6), pairs(1, 3), pairs(0, 4), pairs(1, 3),
    st.sampled_from([(1, 1), (3, 2), (8, 1), (8, 2), (11, 1)]), st.booleans(),
)  # fmt: skip
def test_any_window(backend, size, kernel, stride, padding, dilation, filters, is_channels_last):
    assume(all(size[i] + 2 * padding[i] > dilation[i] * (kernel[i] - 1) for i in (0, 1)))
    x = torch.randn(2, filters[0], *size, dtype=torch.float64)
    x = x.contiguous(memory_format=torch.channels_last) if is_channels_last else x
    with opbook.backend(backend):
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        assert_all_three_match_torch(x, kernel, filters[1], **window)


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("kernel", "filters", "window"),
    [
        ((3, 2), 1, {"padding": (4, 0), "dilation": (1, 3)}),
        ((2, 5), 2, {"padding": (0, 2), "stride": (3, 2)}),
        ((5, 3), 1, {"padding": 1, "stride": (7, 2)}),
        ((1, 1), 1, {"padding": 40, "stride": (50, 1)}),
        ((3, 3), 1, {"padding": 3, "dilation": 20}),
    ],
    ids=["turned", "strided", "many remainders", "mostly padding", "too wide for a tile"],
)
def test_planes_of_several_tiles(kernel, filters, window, kernels):
    x = torch.randn(1, 2, 41, 139, dtype=torch.float64, device=kernels)
    assert_all_three_match_torch(x, kernel, filters, **window)


@pytest.mark.sanitized
@pytest.mark.parametrize("shape", [(1, 2, 19, 1030), (1, 1, 1500, 3), (2, 75, 5, 6)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_wide_tall_and_deep_images(shape, layout, kernels):
    x = torch.randn(shape, dtype=torch.float64).to(kernels, memory_format=layout)
    assert_all_three_match_torch(x, (3, 3), 1, padding=1)
    y = conv2d_depthwise(x, x.new_ones(shape[1], 1, 2, 2))
    assert y.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "kernel", "window"),
    [
        ((3, 203, 7, 7), (3, 3), {"padding": 1}),
        ((3, 19, 23, 37), (3, 3), {"padding": 1, "stride": 2}),
        ((2, 33, 9, 11), (5, 2), {"padding": (4, 0), "stride": 3, "dilation": (2, 1)}),
        ((2, 17, 1, 2), (3, 3), {"padding": 1, "stride": (1, 2)}),
        ((2, 16, 2, 3), (2, 2), {"padding": 9, "stride": (5, 2)}),
    ],
)
def test_many_planes_with_short_or_strided_rows(shape, kernel, window, dtype, device):
    """The CPU gives each plane a lane. Small whole numbers keep every dtype exact."""
    channels = shape[1]
    sizes = (shape, (channels, 1, *kernel), (channels,))
    x, weight, bias = (torch.randint(-1, 2, size).to(device, dtype) for size in sizes)

    def results(convolve, *inputs):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        y = convolve(*leaves, **window)
        upstream = torch.arange(y.numel()).view(y.shape) % 7 % 3 - 1
        return [t.to(dtype) for t in (y, *torch.autograd.grad(y, leaves, upstream.to(y)))]

    expected = results(
        partial(F.conv2d, groups=channels), x.double(), weight.double(), bias.double()
    )
    for image in (x, x.mT.contiguous().mT, x.repeat(1, 2, 1, 1)[:, :channels]):
        assert_close(results(conv2d_depthwise, image, weight, bias), expected, rtol=0, atol=0)


def test_the_default_size_is_the_smallest_and_overlaps_add_up(kernels):
    columns = im2col(torch.ones(1, 1, 6, device=kernels), (1, 3), stride=2)
    assert col2im(columns, (1, 3), stride=2).tolist() == [[[1, 1, 2, 1, 1]]]
    assert col2im(columns, (1, 3), stride=2, output_size=(1, 6)).tolist() == [[[1, 1, 2, 1, 1, 0]]]


@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3)])
def test_empty_images(shape, kernels):
    x, weight = torch.ones(shape, device=kernels), torch.ones(shape[1], 1, 2, 2, device=kernels)
    y, grad_x, grad_weight, _ = outcome(conv2d_depthwise, x, weight, weight[:, 0, 0, 0], padding=1)
    assert y.eq(1).all() and y.shape[2] == shape[2] + 1
    assert grad_x.shape == shape and not grad_weight.any()
    columns, grad_x = outcome(im2col, x, kernel_size=2, padding=1)
    assert not columns.any() and grad_x.shape == shape


def test_padding_far_wider_than_the_image_costs_nothing_with_a_stride_to_match(kernels):
    x = torch.full((1, 1, 1), 7.0, device=kernels)
    assert im2col(x, 1, 10**9, 10**9).flatten().tolist() == [0, 0, 0, 0, 7, 0, 0, 0, 0]


X = torch.ones(2, 4, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: im2col(X, 3, stride=0), ValueError, "stride must lie between 1 and"),
        (lambda: im2col(X, 3, padding=-1), ValueError, "padding must lie between 0 and"),
        (lambda: im2col(X, 3, padding=2**62), ValueError, "padding must lie between"),
        (lambda: im2col(X, 3, padding=2**30), ValueError, r"fewer than 2\*\*60 elements"),
        (lambda: im2col(X, 5), ValueError, "the kernel must fit in the padded image"),
        (lambda: im2col(X, 3, dilation=2), ValueError, "reaches over 5 cells of 4"),
        (lambda: im2col(X, 2.0), TypeError, "kernel_size must be an int or a pair"),
        (lambda: im2col(X, (1, 2, 3)), TypeError, "kernel_size must be an int or a pair"),
        (lambda: col2im(im2col(X, 2), 3), ValueError, r"columns must have shape \(2, 3, 3, 3, 3\)"),
        (lambda: col2im(im2col(X, 2), 2, output_size=9), ValueError, "columns must have shape"),
        (lambda: col2im(im2col(X, 2), 2, padding=9), ValueError, "cover less than the padding"),
        (lambda: conv2d_depthwise(X, torch.ones(3, 1, 1, 1)), ValueError, "C = 2 channels"),
        (lambda: conv2d_depthwise(X, torch.ones(2, 2, 1, 1)), ValueError, "weight must be"),
        (lambda: conv2d_depthwise(X, torch.ones(2, 1, 5, 1)), ValueError, "must fit"),
        (
            lambda: conv2d_depthwise(X, X[:, None], torch.ones(1)),
            ValueError,
            "bias must have shape",
        ),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
