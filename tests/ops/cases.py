"""A use of each operator that test_promises.py holds to the promises, and what tests share."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import opbook
from opbook import Input, ops
from opbook.course import gradients_of
from opbook.ops.batch_norm import batch_norm
from opbook.ops.norm_relu_conv import images, norm_relu_conv


class Case(NamedTuple):
    function: Callable
    #: Small inputs, of awkward sizes.
    shapes: list[tuple[int, ...]]
    #: For `verify`.
    inputs: list[str | Input]
    sizes: dict
    options: dict
    #: PyTorch's convolution rounds differently on another number of threads.
    convolves_in_torch: bool = False
    #: Whether `verify` also tries infinities and NaN.
    nonfinite: bool = False
    has_second_derivatives: bool = False
    #: Whether its later inputs may have sizes of 1, or no axes.
    broadcasts: bool = False


GATES = Input("B C T", range=(-1, 1))
WINDOWS = {"stride": [1, (2, 3)], "padding": [1, (3, 2)], "dilation": [1, (1, 2)]}
IMAGES = {"N": (0, 2), "C": (0, 17), "H": (1, 33), "W": (3, 65)}


def pooling(direction, mode):
    def pool(x, guide):
        if mode == "mean" and torch.is_tensor(guide) and guide.is_floating_point():
            guide = guide.sigmoid() / 2  # or the mean would divide by nearly zero
        return ops.directional_pool(x, guide, direction, mode)

    inputs = ["N C H W", Input("N 1 H W", range=(0, 1))]
    return Case(
        pool,
        [(2, 3, 4, 5), (2, 1, 4, 5)],
        inputs,
        IMAGES | {"H": (1, 5), "W": (1, 9)},
        {},
        broadcasts=True,
    )


CASES = {
    "max_pool": pooling("i5", "max"),
    "mean_pool": pooling("top_right", "mean"),
    "select_pool": pooling("bottom_left", "select"),
    "ncrelu": Case(ops.ncrelu, [(2, 3, 4, 5)], ["N C H W"], {}, {}, nonfinite=True),
    "linear_scan": Case(
        ops.linear_scan,
        [(2, 3, 11), (2, 3, 11), (2, 3)],
        [GATES, "B C T", "B C"],
        {"B": (0, 3), "C": (0, 3)},
        {"reverse": [False, True]},
    ),
    "dgmm_right": Case(ops.dgmm, [(3, 5), (5,)], ["M N", "N"], {}, {}),
    "dgmm_left": Case(partial(ops.dgmm, side="left"), [(3, 2, 5), (3,)], ["M N", "M"], {}, {}),
    "cdgmm_right": Case(ops.cdgmm, [(3, 5, 2), (5, 2)], ["M N 2", "N 2"], {}, {}),
    "cdgmm_left": Case(
        partial(ops.cdgmm, side="left"), [(3, 5, 2), (3, 2)], ["M N 2", "M 2"], {}, {}
    ),
    "im2col": Case(
        partial(ops.im2col, kernel_size=(2, 3)),
        [(2, 2, 3, 5)],
        ["N C H W"],
        IMAGES,
        WINDOWS,
        has_second_derivatives=True,
    ),
    "col2im": Case(
        partial(ops.col2im, kernel_size=(2, 3)),
        [(2, 2, 2, 3, 2, 3)],
        ["N C 2 3 H W"],
        IMAGES | {"C": (0, 3)},
        WINDOWS | {"padding": [0, 1]},
        has_second_derivatives=True,
    ),
    "conv2d_depthwise": Case(
        ops.conv2d_depthwise,
        [(2, 2, 4, 5), (4, 1, 2, 3), (4,)],
        ["N C H W", "M*C 1 2 3", "M*C"],
        IMAGES | {"M": (1, 2)},
        WINDOWS,
    ),
    "batch_norm": Case(
        lambda x, weight, bias: batch_norm(x, weight, bias)[0],
        [(2, 4, 5, 3), (4,), (4,)],
        ["N C H W", "C", "C"],
        IMAGES | {"H": (1, 9)},
        {},
    ),
    "norm_relu_conv": Case(
        lambda a, b, weight, bias, filters: norm_relu_conv(images([a, b]), weight, bias, filters)[
            0
        ],
        [(2, 2, 5, 4), (2, 4, 5, 4), (6,), (6,), (2, 6, 1, 1)],
        ["N A H W", "N B H W", "A+B", "A+B", "2 A+B 3 1"],
        {"N": (0, 2), "A": (1, 17), "B": (1, 3), "H": (1, 5), "W": (1, 33)},
        {},
        convolves_in_torch=True,
    ),
}


def on(backend, function):
    def call(*tensors, **options):
        with opbook.backend(backend):
            return function(*tensors, **options)

    return call


def outcome(function, *inputs, **options):
    return gradients_of(partial(function, **options), *inputs)
