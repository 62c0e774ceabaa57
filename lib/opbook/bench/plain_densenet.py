"""A dense block in plain PyTorch, with the state dict of `opbook.nn.DenseBlock`."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class PlainLayer(nn.Module):
    def __init__(self, in_channels: int, growth_rate: int, bn_size: int, checkpoints: bool) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(in_channels)
        self.conv1 = nn.Conv2d(in_channels, bn_size * growth_rate, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(bn_size * growth_rate)
        self.conv2 = nn.Conv2d(bn_size * growth_rate, growth_rate, 3, padding=1, bias=False)
        self.checkpoints = checkpoints

    def narrow(self, *features: Tensor) -> Tensor:
        narrowed: Tensor = self.conv1(self.norm1(torch.cat(features, dim=1)).relu_())
        return narrowed

    def forward(self, features: list[Tensor]) -> Tensor:
        if self.checkpoints:
            narrowed = checkpoint(self.narrow, *features, use_reentrant=False)
        else:
            narrowed = self.narrow(*features)
        grown: Tensor = self.conv2(self.norm2(narrowed).relu_())
        return grown


class PlainBlock(nn.Module):
    """With `checkpoints`, each layer's bottleneck is recomputed, as torchvision's can be."""

    def __init__(
        self,
        num_layers: int,
        in_channels: int,
        growth_rate: int,
        bn_size: int = 4,
        checkpoints: bool = False,
    ) -> None:
        super().__init__()
        for index in range(num_layers):
            layer = PlainLayer(in_channels + index * growth_rate, growth_rate, bn_size, checkpoints)
            self.add_module(f"denselayer{index + 1}", layer)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self.children():
            features.append(layer(features))
        return torch.cat(features, dim=1)
