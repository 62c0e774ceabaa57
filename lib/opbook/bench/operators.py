"""The scan, the pyinn operators and batch norm, each against its PyTorch counterpart."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.testing import assert_close

from opbook import nn, ops
from opbook.bench.measure import Result, assert_agree, mover, race
from opbook.ops.linear_scan.reference import linear_scan as python_loop

IMAGE, SEQUENCES, MATRIX = (8, 64, 56, 56), (16, 256, 512), (4096, 1024)
_ROUNDS = 21

Function = Callable[..., Tensor]


def _speedup(
    what: str,
    ours: Function,
    theirs: Function,
    inputs: Sequence[Tensor],
    target: float,
    rereads: int | None = None,
) -> Result:
    """With `rereads`, backward runs too, and reads that many tensors like the first input again."""
    backward = rereads is not None
    inputs = [tensor.detach().requires_grad_(backward) for tensor in inputs]
    upstream = torch.randn_like(ours(*inputs))

    def results(function: Function) -> list[Tensor]:
        output = function(*inputs)
        return [output, *(torch.autograd.grad(output, inputs, upstream) if backward else ())]

    assert_agree(results(ours), results(theirs))
    read = [*inputs, *[upstream] * backward, *inputs[:1] * (rereads or 0)]
    contenders = {
        "ours": lambda: results(ours),
        "theirs": lambda: results(theirs),
        "limit": mover(sum(tensor.nbytes for tensor in read), results(ours)),
    }
    times = race(contenders, upstream.device, _ROUNDS)
    what += ", with backward" * backward
    target = target if inputs[0].is_cpu else -torch.inf
    detail = ", ".join(f"{name} {1000 * seconds:.2f} ms" for name, seconds in times.items())
    return Result(what, times["theirs"] / times["ours"], "× faster", at_least=target, detail=detail)


def _complex_multiply(x: Tensor, d: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(d))


def _with_parameters(layer: Any) -> Function:
    def call(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
        layer._parameters.update(weight=weight, bias=bias)
        return layer(x)

    return call


def run(device: torch.device) -> Iterator[Result]:
    def randn(*shape: int) -> Tensor:
        return torch.randn(shape, device=device)

    f, z = randn(*SEQUENCES).sigmoid(), randn(*SEQUENCES)
    assert_close(ops.linear_scan(f, z), python_loop(f, z))
    times = race({"scan": lambda: ops.linear_scan(f, z), "add": lambda: f + z}, device, _ROUNDS)
    limit = 2 if f.is_cpu else torch.inf
    yield Result("linear_scan", times["scan"] / times["add"], "× the time of f + z", at_most=limit)
    yield _speedup("linear_scan", ops.linear_scan, python_loop, [f, z], 40, rereads=2)

    x = randn(*IMAGE)
    yield _speedup(
        "ncrelu", ops.ncrelu, lambda x: torch.cat([x.relu(), -(-x).relu()], 1), [x], 3, rereads=1
    )

    rows, columns = MATRIX
    for side, length in (("right", columns), ("left", rows)):
        shape = (length,) if side == "right" else (length, 1)
        for name, ours, theirs, pair in (
            ("dgmm", ops.dgmm, torch.mul, ()),
            ("cdgmm", ops.cdgmm, _complex_multiply, (2,)),
        ):
            yield _speedup(
                f"{name} on the {side}",
                lambda x, d, ours=ours, side=side: ours(x, d, side=side),
                lambda x, d, theirs=theirs, shape=(*shape, *pair): theirs(x, d.view(shape)),
                [randn(*MATRIX, *pair), randn(length, *pair)],
                1,
                rereads=1,
            )

    (batch, channels), size = IMAGE[:2], IMAGE[2:]
    patches = (batch, channels, 3, 3, *size)
    yield _speedup(
        "im2col",
        lambda x: ops.im2col(x, 3, padding=1),
        lambda x: F.unfold(x, 3, padding=1).view(patches),
        [x],
        1.5,
    )
    yield _speedup(
        "col2im",
        lambda columns: ops.col2im(columns, 3, padding=1),
        lambda columns: F.fold(columns.flatten(4).flatten(1, 3), size, 3, padding=1),
        [randn(*patches)],
        2,
    )

    layouts = [("", x, 2), (", channels-last", x.contiguous(memory_format=torch.channels_last), 1)]
    for name, image, target in layouts:
        yield _speedup(
            f"conv2d_depthwise{name}",
            lambda x, w, b: ops.conv2d_depthwise(x, w, b, padding=1),
            lambda x, w, b: F.conv2d(x, w, b, padding=1, groups=channels),
            [image, randn(channels, 1, 3, 3), randn(channels)],
            target,
            rereads=1,
        )

    norms = [
        _with_parameters(kind(channels).to(device))
        for kind in (nn.SyncBatchNorm, torch.nn.BatchNorm2d)
    ]
    for (name, image, _), least in zip(layouts, (1.5, -torch.inf), strict=True):
        inputs = [image, randn(channels), randn(channels)]
        yield _speedup(f"SyncBatchNorm{name}", norms[0], norms[1], inputs, least, rereads=1)
