"""im2col and col2im: argument checks, and the registration with PyTorch."""

from typing import Any

from torch import Tensor

from opbook._torch_private import untraced
from opbook.ops import _checks, _registry
from opbook.ops._backend import current_backend
from opbook.ops._window import Pair, Window, pair
from opbook.ops.im2col import passes, reference


def im2col(
    x: Tensor, kernel_size: Pair, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1
) -> Tensor:
    """Copy out every patch of `x`, (C, H, W) or (N, C, H, W), as (..., C, kh, kw, Ho, Wo).

    It is `F.unfold`, reshaped. Each size is an int or (height, width), and the padding is zeros.

    >>> import torch
    >>> im2col(torch.tensor([[[1.0, 2.0, 3.0]]]), (1, 2)).squeeze()
    tensor([[1., 2.],
            [2., 3.]])
    """
    _checks.floating_tensor("x", x, ranks=[3, 4])
    window = Window.of(kernel_size, stride, padding, dilation)
    _checks.result_shape(*x.shape[:-2], *window.kernel_size, *window.output_size(x.shape[-2:]))
    if (backend := current_backend()) == "reference":
        return reference.im2col(x, window)
    return _registry.with_a_batch(_IM2COL, x, 4, window.options, backend)


def col2im(
    columns: Tensor,
    kernel_size: Pair,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    output_size: Pair | None = None,
) -> Tensor:
    """Put patches back, and add up where they overlap. This is the adjoint of `im2col`.

    With a stride, several image sizes give the same patches. `output_size` picks one, and the
    default is the smallest.

    >>> import torch
    >>> col2im(torch.ones(1, 1, 2, 1, 2), (1, 2))
    tensor([[[1., 2., 1.]]])
    """
    window = Window.of(kernel_size, stride, padding, dilation)
    size = untraced(_checked_size, columns, window, padding, output_size)
    if (backend := current_backend()) == "reference":
        return reference.col2im(columns, window, size)
    return _registry.with_a_batch(_COL2IM, columns, 6, window.options, list(size), backend)


def _checked_size(
    columns: Tensor, window: Window, padding: Pair, output_size: Pair | None
) -> tuple[int, int]:
    _checks.floating_tensor("columns", columns, ranks=[5, 6])
    if output_size is None:
        size = window.smallest_image(columns.shape[-2:])
        if min(size) < 0:
            raise ValueError(
                f"columns of shape {tuple(columns.shape)} cover less than the padding, {padding}"
            )
    else:
        size = pair("output_size", output_size, minimum=0)
    patches = (*window.kernel_size, *window.output_size(size))
    _checks.floating_tensor("columns", columns, shape=(*columns.shape[:-4], *patches))
    _checks.result_shape(*columns.shape[:-4], *size)
    return size


def _save_size(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, window, backend = inputs
    ctx.arguments = window, x.shape[-2:], backend


def _save_window(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, window, _, backend = inputs
    ctx.arguments = window, backend


_IM2COL: _registry.Operator = _registry.define(
    "im2col(Tensor x, int[] window, str backend) -> Tensor",
    run=passes.im2col,
    fake=passes.allocate_columns,
    batched=_registry.into_first_axis,
    autograd=(_save_size, lambda ctx, grad: (_COL2IM(grad, *ctx.arguments), None, None)),
)
_COL2IM: _registry.Operator = _registry.define(
    "col2im(Tensor columns, int[] window, SymInt[] size, str backend) -> Tensor",
    run=passes.col2im,
    fake=passes.allocate_image,
    batched=_registry.into_first_axis,
    autograd=(_save_window, lambda ctx, grad: (_IM2COL(grad, *ctx.arguments), None, None, None)),
)
