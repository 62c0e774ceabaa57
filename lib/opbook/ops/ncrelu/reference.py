"""`ncrelu` in plain PyTorch."""

import torch
from torch import Tensor


def ncrelu(x: Tensor) -> Tensor:
    return torch.cat([torch.relu(x), -torch.relu(-x)], dim=1)
