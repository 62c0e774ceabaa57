"""Each operator at its usual shape, beside the best way to write it in plain PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opbook import nn, ops
from opbook.bench.measure import assert_agree, mover, multiplier, sized, timed

IMAGE, SEQUENCES, MATRIX = (8, 64, 56, 56), (16, 256, 512), (4096, 1024)
_ROUNDS = 21

Function = Callable[..., Tensor]


@dataclass(frozen=True)
class Contest:
    ours: Function
    plain: Function
    inputs: Sequence[Tensor]
    #: How many tensors like the first input backward must read, besides the upstream gradient.
    rereads: int = 1
    #: The multiply-adds for each output, where they can take longer than its bytes.
    products: int = 0

    def call(self, function: Function, backward: bool) -> Callable[[], list[Tensor]]:
        """Return a function that gives the output, and with `backward` the gradients too."""
        inputs = [tensor.detach().requires_grad_(backward) for tensor in self.inputs]
        if not backward:
            return lambda: [function(*inputs)]
        output = self.ours(*self.inputs)
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        upstream = torch.empty_like(output).copy_(noise)
        return lambda: [y := function(*inputs), *torch.autograd.grad(y, inputs, upstream)]

    def check(self, backward: bool) -> None:
        assert_agree(self.call(self.ours, backward)(), self.call(self.plain, backward)())

    def times(self, backward: bool, **peers: Function) -> dict[str, float]:
        """Return the seconds of ours, of each peer, and of the limit: bytes or arithmetic."""
        calls = {name: self.call(f, backward) for name, f in {"ours": self.ours, **peers}.items()}
        results = calls["ours"]()
        read = [*self.inputs, *[results[0], *[self.inputs[0]] * self.rereads] * backward]
        limits = {"limit": mover(sum(tensor.nbytes for tensor in read), results)}
        if self.products:
            passes = 3 if backward else 1
            limits["arithmetic"] = multiplier(
                passes * self.products * results[0].numel(), results[0].device
            )
        times = timed(calls | limits, results[0].device, _ROUNDS)
        times["limit"] = max(times["limit"], times.pop("arithmetic", 0))
        return times

    def to(self, **how: Any) -> "Contest":
        """Give the inputs another dtype, and those like the first another memory format."""
        first = self.inputs[0]
        return replace(
            self,
            inputs=[
                t.to(**how) if t.shape == first.shape else t.to(how.get("dtype", t.dtype))
                for t in self.inputs
            ],
        )


def two_cummax(x: Tensor) -> Tensor:
    return x.cummax(-1).values.cummax(-2).values


def without_ties(shape: Sequence[int], device: torch.device) -> Tensor:
    """cummax settles ties differently."""
    return torch.rand(shape, device=device).flatten(-2).argsort().view(*shape).float()


def scan_by_doubling(f: Tensor, z: Tensor) -> Tensor:
    for distance in (2**power for power in range((f.shape[-1] - 1).bit_length())):
        z = z + f * F.pad(z[..., :-distance], (distance, 0))
        f = f * F.pad(f[..., :-distance], (distance, 0))
    return z


def _cat_of_two_relu(x: Tensor) -> Tensor:
    return torch.cat([x.relu(), -(-x).relu()], 1)


def _complex_multiply(x: Tensor, d: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(d))


def _with_parameters(layer: Any) -> Function:
    def call(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
        layer._parameters.update(weight=weight, bias=bias)
        return layer(x)

    return call


def depthwise(
    shape: Sequence[int], device: torch.device, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> Contest:
    shapes = shape, (shape[1], 1, kernel, kernel), shape[1:2]
    window: dict[str, Any] = {
        "stride": stride,
        "padding": kernel // 2 * dilation,
        "dilation": dilation,
    }
    ours, plain = (
        partial(ops.conv2d_depthwise, **window),
        partial(F.conv2d, **window, groups=shape[1]),
    )
    return Contest(ours, plain, [torch.randn(s, device=device) for s in shapes], products=kernel**2)


def usual(
    device: torch.device,
    scale: int = 1,
    shapes: Sequence[Sequence[int]] = (IMAGE, SEQUENCES, MATRIX),
) -> dict[str, Callable[[], Contest]]:
    """Return what makes each operator's contest, with `scale` times the usual batch."""
    image, sequences, matrix = (
        (scale * first, *rest) for first, *rest in (sized(s, device) for s in shapes)
    )
    (batch, channels, *size), (rows, columns) = image, matrix
    patches = (batch, channels, 3, 3, *size)

    def contest(
        ours: Function, plain: Function, *shapes: Sequence[int], rereads: int = 1
    ) -> Callable[[], Contest]:
        return lambda: Contest(
            ours, plain, [torch.randn(s, device=device) for s in shapes], rereads
        )

    def scan() -> Contest:
        f, z = torch.rand(sequences, device=device), torch.randn(sequences, device=device)
        return Contest(ops.linear_scan, scan_by_doubling, [f, z], rereads=2)

    kinds = nn.SyncBatchNorm, torch.nn.BatchNorm2d
    norms = [_with_parameters(kind(channels, device=device)) for kind in kinds]
    return {
        "directional_pool": lambda: Contest(
            ops.directional_pool, two_cummax, [without_ties(image, device)], rereads=0
        ),
        "linear_scan": scan,
        "ncrelu": contest(ops.ncrelu, _cat_of_two_relu, image),
        "dgmm on the right": contest(partial(ops.dgmm, side="right"), torch.mul, matrix, [columns]),
        "dgmm on the left": contest(
            partial(ops.dgmm, side="left"), lambda x, d: x * d[:, None], matrix, [rows]
        ),
        "cdgmm on the right": contest(
            partial(ops.cdgmm, side="right"), _complex_multiply, (*matrix, 2), (columns, 2)
        ),
        "cdgmm on the left": contest(
            partial(ops.cdgmm, side="left"),
            lambda x, d: _complex_multiply(x, d[:, None]),
            (*matrix, 2),
            (rows, 2),
        ),
        "im2col": contest(
            lambda x: ops.im2col(x, 3, padding=1),
            lambda x: F.unfold(x, 3, padding=1).view(patches),
            image,
            rereads=0,
        ),
        "col2im": contest(
            lambda x: ops.col2im(x, 3, padding=1),
            lambda x: F.fold(x.flatten(4).flatten(1, 3), tuple(size), 3, padding=1),
            patches,
            rereads=0,
        ),
        "conv2d_depthwise": lambda: depthwise(image, device),
        "SyncBatchNorm": contest(norms[0], norms[1], image, [channels], [channels]),
    }
