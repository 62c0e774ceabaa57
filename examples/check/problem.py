"""A problem in KernelBench's format: scale each row so that its largest element is 1."""

import torch
from torch import nn

rows = 32768
width = 65536


class Model(nn.Module):
    def forward(self, x):
        return x / x.amax(1, keepdim=True)


def get_inputs():
    return [torch.rand(rows, width)]


def get_init_inputs():
    return []
