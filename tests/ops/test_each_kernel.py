"""Each CUDA kernel is reached by the inputs that it is for, and gives the reference's values."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

import opbook
from opbook import ops
from opbook.ops.batch_norm import batch_norm
from tests.ops.cases import on, outcome


def as_is(x):
    return x


def turned(x):
    return x.contiguous(memory_format=torch.channels_last)


def strided(x):
    return torch.stack([x, x], -1)[..., 0]


def misaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def normalized(*tensors):
    return batch_norm(*tensors)[0]


def scan(shape, kernels, **options):
    def run(f, z, h0):
        return ops.linear_scan(f.sigmoid(), z, h0, **options)

    return run, [shape, shape, shape[:2]], as_is, kernels


def depthwise(shape, layout, size, kernels, **options):
    shapes = [shape, (shape[1], 1, size, size), shape[1:2]]
    return partial(ops.conv2d_depthwise, **options), shapes, layout, f"{kernels} add_partials"


def norm(shape, layout):
    kernels = "add_up_forward add_up_backward add_tiles apply_forward apply_backward"
    return normalized, [shape, shape[1:2], shape[1:2]], layout, kernels


DENSE, SCAN = "ncrelu_dense ncrelu_dense_backward", "scan_forward scan_backward"
TILES, BANDS = "scale_tiles add_partials", "im2col_bands col2im_bands"
PLANES, PIXELS = "convolve_planes correlate_planes", "convolve_pixels correlate_pixels"
GENERAL = "convolve_strided gather_strided correlate_strided"
WINDOW = {"kernel_size": (2, 3), "stride": (2, 3), "padding": (3, 2), "dilation": (1, 2)}
THREE = partial(ops.im2col, kernel_size=3, padding=1)

#: The function, its inputs' shapes, the first input's layout, and the kernels that must run.
CASES = [
    (ops.ncrelu, [(2, 8, 5, 7)], as_is, DENSE),
    (ops.ncrelu, [(2, 8, 5, 7)], turned, DENSE),
    (ops.ncrelu, [(2, 8, 5, 7)], misaligned, DENSE),
    (ops.ncrelu, [(2, 3, 5, 7)], strided, "ncrelu_strided"),
    scan((3, 9, 1), SCAN),
    scan((2, 3, 24), SCAN, reverse=True),
    scan((1, 5, 264), SCAN),
    scan((2, 2, 140), SCAN, reverse=True),  # packs of 4 halves
    scan((1, 2, 2600), f"join_segments {SCAN}"),
    scan((1, 1, 2051), f"join_segments {SCAN}", reverse=True),
    scan((1, 1, 35000), f"join_segments {SCAN}"),  # more segments than a warp has lanes
    (ops.dgmm, [(70, 264), (264,)], as_is, TILES),
    (ops.dgmm, [(600, 8), (8,)], misaligned, TILES),
    (ops.dgmm, [(70, 264), (70,)], strided, TILES),
    (ops.dgmm, [(70, 132), (132,)], as_is, TILES),
    (ops.cdgmm, [(70, 6, 2), (70, 2)], as_is, TILES),
    (ops.dgmm, [(2, 1031), (2,)], as_is, TILES),
    (ops.cdgmm, [(70, 132, 2), (132, 2)], as_is, TILES),
    (ops.cdgmm, [(70, 33, 2), (70, 2)], as_is, TILES),
    (THREE, [(1, 2, 37, 56)], as_is, BANDS),
    (THREE, [(2, 3, 7, 7)], misaligned, BANDS),
    (THREE, [(1, 3, 6, 5)], turned, BANDS),
    (partial(ops.im2col, **WINDOW), [(1, 2, 90, 61)], as_is, BANDS),
    (partial(ops.im2col, **WINDOW), [(1, 2, 6, 7)], strided, "im2col_strided col2im_bands"),
    (THREE, [(1, 1, 2, 3000)], as_is, "im2col_strided col2im_strided"),
    depthwise((2, 2, 7, 9), strided, 3, PLANES, padding=1),
    depthwise((1, 1, 90, 56), as_is, 3, PLANES, padding=1, stride=2),
    depthwise((1, 2, 83, 56), as_is, 5, PLANES),
    depthwise((2, 2, 9, 10), as_is, 5, PLANES, padding=(4, 1), stride=2),
    depthwise((1, 2, 9, 10), as_is, 7, PLANES, padding=3),
    depthwise((1, 2, 9, 10), as_is, 7, PLANES, padding=3, stride=2),
    depthwise((2, 72, 6, 3), turned, 3, PIXELS, padding=1),
    depthwise((9, 8, 9, 7), turned, 3, PIXELS, padding=1, stride=2),
    depthwise((1, 8, 9, 7), turned, 5, PIXELS, padding=(4, 1)),
    depthwise((1, 8, 10, 7), turned, 7, PIXELS, padding=3, stride=2),
    depthwise((2, 3, 7, 7), turned, 3, GENERAL, padding=1),
    depthwise((2, 2, 20, 20), as_is, 3, GENERAL, dilation=2),
    norm((4, 2, 40, 40), as_is),
    norm((9, 2, 15, 11), misaligned),
    norm((4, 6, 7, 7), as_is),  # planes that share packs
    norm((130, 4, 3, 3), as_is),
    norm((19, 4, 3, 35), as_is),  # in float32 its last tile is a spare pack
    norm((3, 72, 10, 9), turned),
    norm((2, 35, 3, 3), turned),
    norm((2, 3, 4, 6), lambda x: x.mT.contiguous().mT),
]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float16, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("function", "shapes", "layout", "names"), CASES)
def test_kernel(function, shapes, layout, names, dtype, kernels):
    first, *others = [torch.randn(shape).to(kernels, dtype) for shape in shapes]
    with opbook.profile(registers=False) as profile:
        got = outcome(function, layout(first), *others)
    if profile.kernels or opbook.ops._backend.current_backend() == "sim":
        assert {kernel.name for kernel in profile.kernels} == set(names.split())
    expected = outcome(on("reference", function), *(t.cpu().double() for t in (first, *others)))
    for mine, right in zip(got, expected, strict=True):
        scale = max(right.abs().max().item(), expected[0].numel() ** 0.5 * (right.numel() < 9))
        assert_close(mine.cpu().double(), right, rtol=0, atol=8 * torch.finfo(dtype).eps * scale)


def test_a_nan_stays_out_of_the_channels_that_share_its_pack(kernels):
    x = torch.randn(4, 4, 3, 3)
    x[:, 1] = torch.nan
    for result in outcome(normalized, x.to(kernels)):
        assert result.isnan().any(0).flatten(1).any(1).tolist() == [False, True, False, False]


@pytest.mark.parametrize("layout", [as_is, turned])
@pytest.mark.parametrize("first", [1e4, 0.0])
def test_batch_norm_is_accurate_far_from_zero_and_beside_an_outlier(layout, first, kernels):
    x = 1e4 + torch.randn(4, 4, 40, 40)
    x[0, :, 0, 0] = first
    y, statistics = batch_norm(layout(x).to(kernels))
    right_y, right = on("reference", batch_norm)(x.double())
    assert_close(statistics.cpu(), right, rtol=2e-6, atol=0)
    assert_close(y.cpu().double(), right_y, rtol=2e-6, atol=2e-5)


def test_a_scan_of_large_gates_keeps_a_state_of_zero(kernels):
    f, z = torch.full((1, 1, 4096), 3.0, device=kernels), torch.zeros(1, 1, 4096, device=kernels)
    z[..., -2] = 1
    assert ops.linear_scan(f, z)[0, 0].tolist() == [0] * 4094 + [1, 3]
    f[..., 200:], z[..., 200:] = 0, 1  # an overflowed product meets a gate of zero
    assert ops.linear_scan(f, z)[0, 0].tolist() == [0] * 200 + [1] * 3896


@pytest.mark.parametrize("width", [5, 9, 16, 17, 32, 33, 50])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_the_cpu_s_three_by_three_at_each_kind_of_edge(width, dtype):
    shapes = (2, 2, 4096 // width + 9, width), (2, 1, 3, 3), (2,)  # more than one band
    inputs = [torch.randint(-2, 3, shape).to(dtype) for shape in shapes]
    upstream = torch.randint(-2, 3, shapes[0]).to(dtype)
    function = partial(ops.conv2d_depthwise, padding=1)
    got, expected = (
        opbook.course.gradients_of(f, *inputs, upstream=upstream)
        for f in (function, on("reference", function))
    )
    assert_close(got, expected, rtol=0, atol=0)


def test_a_remembered_check_tells_equal_options_of_other_types_apart():
    x, weight = torch.ones(1, 1, 5, 5), torch.ones(1, 1, 3, 3)
    for good, bad in [(1, 1.0), (1, True), ((1, 1), (1, 1.0))]:
        ops.conv2d_depthwise(x, weight, stride=good)
        with pytest.raises(TypeError, match="stride must be an int"):
            ops.conv2d_depthwise(x, weight, stride=bad)
