"""Operators that torch calls only for CUDA tensors, and has no CPU kernel for."""

import warnings

import torch
from torch import Tensor

_library: torch.library.Library  # its kernels last as long as it does


def _gates(products: Tensor, bias: Tensor | None, count: int) -> tuple[Tensor, ...]:
    return (products if bias is None else products + bias).chunk(count, 1)


def _thnn_fused_lstm_cell(
    from_x: Tensor,
    from_h: Tensor,
    c: Tensor,
    x_bias: Tensor | None = None,
    h_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    enter, keep, new, show = map(torch.add, _gates(from_x, x_bias, 4), _gates(from_h, h_bias, 4))
    c = keep.sigmoid() * c + enter.sigmoid() * new.tanh()
    return show.sigmoid() * c.tanh(), c, c.new_empty(0)


def _thnn_fused_gru_cell(
    from_x: Tensor,
    from_h: Tensor,
    h: Tensor,
    x_bias: Tensor | None = None,
    h_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x_reset, x_keep, x_new = _gates(from_x, x_bias, 3)
    h_reset, h_keep, h_new = _gates(from_h, h_bias, 3)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return new + (x_keep + h_keep).sigmoid() * (h - new), h.new_empty(0)


def install() -> None:
    """Autograd sees through these, so the workspace that their last result stands for is empty."""
    global _library
    _library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for cell in (_thnn_fused_lstm_cell, _thnn_fused_gru_cell):
            for key in ("CUDA", "AutogradCUDA"):
                _library.impl(cell.__name__, cell, key)
