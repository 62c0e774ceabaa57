"""The quasi-recurrent layer of Bradbury, Merity, Xiong and Socher (2017)."""

import torch
from torch import Tensor, nn

from opbook.ops import linear_scan
from opbook.ops._checks import widened

#: The cells, (B, hidden_size), and the last `kernel_size - 1` inputs, (B, input_size, that many).
State = tuple[Tensor, Tensor]


class QRNN(nn.Module):
    """A convolution over time makes gates for all steps at once, and a scan runs through them.

    With `z = tanh(·)` and `f = sigmoid(·)`, the cells are `c[t] = f·c[t−1] + (1−f)·z`. The output
    is `c` under f-pooling, and `o·c` under fo-pooling, where `o = sigmoid(·)`. A step sees the
    `kernel_size` inputs that end with its own.

    >>> output, state = QRNN(4, 8)(torch.randn(2, 4, 10))
    >>> output.shape
    torch.Size([2, 8, 10])
    """

    def __init__(
        self, input_size: int, hidden_size: int, kernel_size: int = 2, pooling: str = "fo"
    ) -> None:
        super().__init__()
        if pooling not in ("f", "fo"):
            raise ValueError(f'pooling must be "f" or "fo", but got {pooling!r}')
        sizes = {"input_size": input_size, "hidden_size": hidden_size, "kernel_size": kernel_size}
        for name, size in sizes.items():
            if not isinstance(size, int) or size < 1:
                raise ValueError(f"{name} must be a positive int, but got {size!r}")
        self.input_size, self.hidden_size, self.kernel_size = sizes.values()
        self.pooling = pooling
        # Its output channels are z, then f, then o.
        self.convolution = nn.Conv1d(input_size, (1 + len(pooling)) * hidden_size, kernel_size)

    def extra_repr(self) -> str:
        return f"pooling={self.pooling!r}"

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Take (B, input_size, T), and return (B, hidden_size, T) and the state to go on from."""
        if x.dim() != 3 or x.shape[1] != self.input_size or x.shape[2] == 0:
            raise ValueError(
                f"x must be (B, {self.input_size}, T) with at least one step, but got shape "
                f"{tuple(x.shape)}"
            )
        earlier_shape = (x.shape[0], self.input_size, self.kernel_size - 1)
        c0, earlier = (None, x.new_zeros(earlier_shape)) if state is None else state
        shapes = ((x.shape[0], self.hidden_size), earlier_shape)
        if c0 is not None and (c0.shape, earlier.shape) != shapes:
            given = tuple(c0.shape), tuple(earlier.shape)
            raise ValueError(f"state must have shapes {shapes}, but got {given}")
        inputs = torch.cat([earlier, x], dim=2)
        gates = self.convolution(inputs)
        # In half precision an `f` near 1 rounds to 1, and the cells would never move. And where `f`
        # is that near, `sigmoid(-f)` keeps the digits that `1 - sigmoid(f)` loses.
        z, f, *o = widened(gates).split(self.hidden_size, dim=1)
        c = linear_scan(f.sigmoid(), (-f).sigmoid() * z.tanh(), None if c0 is None else widened(c0))
        output = o[0].sigmoid() * c if o else c
        kept = self.convolution.weight.dtype
        kept = kept if c0 is None else torch.promote_types(kept, c0.dtype)
        # Copies, so that a kept state does not keep the whole sequence.
        state = c[..., -1].to(kept, copy=True), inputs[..., x.shape[2] :].clone()
        return output.to(gates.dtype), state
