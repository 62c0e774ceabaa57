"""DenseNet whose memory grows linearly with depth, after Pleiss et al. (2017).

Names and state dicts are those of a plain DenseNet. Its `BatchNorm2d` and `Conv2d` layers hold the
parameters and the settings, while one operator does the work of each pair.
"""

import re
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import BatchNorm2d

from opbook._torch_private import has_hooks
from opbook.nn import _norm
from opbook.ops import _checks
from opbook.ops.batch_norm.passes import count_of
from opbook.ops.norm_relu_conv import images, norm_relu_conv
from opbook.ops.norm_relu_conv.scratch import Scratch

Inputs = Tensor | Sequence[Tensor]
#: The statistics of the inputs that earlier layers have read.
Measured = list[Tensor] | None


def fused_step(
    inputs: Inputs, norm: _norm.Norm, filters: Tensor, scratch: Scratch, measured: Measured = None
) -> Tensor:
    inputs, fixed = images(inputs), _norm.fixed_statistics(norm)
    _norm.check_channels(norm, inputs[0], sum(x.shape[1] for x in inputs))
    y, used = norm_relu_conv(
        inputs, norm.weight, norm.bias, filters, fixed, norm.eps, scratch, measured
    )
    if fixed is None:
        _norm.track(norm, used, count_of(inputs[0]))
    return y


def _is_altered(layer: nn.Module) -> bool:
    return "forward" in vars(layer) or has_hooks(layer)


def _can_fuse(norm: Any, conv: Any) -> bool:
    if type(norm) is not BatchNorm2d or type(conv) is not nn.Conv2d or conv.bias is not None:
        return False
    geometry = (
        conv.kernel_size,
        conv.padding,
        conv.stride,
        conv.dilation,
        conv.groups,
        conv.padding_mode,
    )
    as_built = [
        ((2 * cells + 1,) * 2, (cells, cells), (1, 1), (1, 1), 1, "zeros") for cells in (0, 1)
    ]
    return geometry in as_built and not _is_altered(norm) and not _is_altered(conv)


def _check_counts(minimum: int = 1, **counts: int) -> None:
    for name, count in counts.items():
        if not _checks.is_integer(count):
            raise TypeError(f"{name} must be an int, but got {count!r}")
        if count < minimum:
            raise ValueError(f"{name} must be at least {minimum}, but got {count}")


class _WithScratch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch()

    def _step(
        self, inputs: Inputs, norm: nn.Module, conv: Any, measured: Measured = None
    ) -> Tensor:
        if _can_fuse(norm, conv):
            return fused_step(inputs, norm, conv.weight, self._scratch, measured)
        if not torch.compiler.is_compiling():
            warnings.warn(
                "A DenseNet's layer has been replaced or has a hook, so it runs as it is and "
                "saves no memory.",
                stacklevel=1,
            )
        y: Tensor = conv(norm(torch.cat(images(inputs), dim=1)).relu())
        return y

    def _share_scratch(self) -> None:
        for module in self.modules():
            if isinstance(module, _WithScratch):
                module._scratch = self._scratch

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        self._scratch.release()  # a model that leaves a GPU takes its memory along
        return super()._apply(*arguments, **keywords)


class DenseBottleneck(_WithScratch):
    """Joins a list of images on their channels, then batch norm, ReLU and a 1×1 convolution.

    >>> DenseBottleneck(5, 4)([torch.randn(2, 3, 8, 8), torch.randn(2, 2, 8, 8)]).shape
    torch.Size([2, 4, 8, 8])
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        _check_counts(in_channels=in_channels, out_channels=out_channels)
        self.norm = nn.BatchNorm2d(in_channels)
        self.conv = nn.Conv2d(in_channels, out_channels, 1, bias=False)

    def forward(self, inputs: Inputs) -> Tensor:
        return self._step(inputs, self.norm, self.conv)


class _Transition(DenseBottleneck):
    def forward(self, inputs: Inputs) -> Tensor:
        return F.avg_pool2d(super().forward(inputs), 2)


class _DenseLayer(_WithScratch):
    def __init__(self, in_channels: int, growth_rate: int, bn_size: int, drop_rate: float) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(in_channels)
        self.conv1 = nn.Conv2d(in_channels, bn_size * growth_rate, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(bn_size * growth_rate)
        self.conv2 = nn.Conv2d(bn_size * growth_rate, growth_rate, 3, padding=1, bias=False)
        self.drop_rate = drop_rate

    def forward(self, inputs: Inputs, measured: Measured = None) -> Tensor:
        y = self._step(self._step(inputs, self.norm1, self.conv1, measured), self.norm2, self.conv2)
        return F.dropout(y, self.drop_rate, self.training)


class DenseBlock(_WithScratch):
    """Layers that each read all the channels before them, and add `growth_rate` more.

    A layer narrows its input to `bn_size · growth_rate` channels, and then convolves those 3×3.

    >>> DenseBlock(3, 8, growth_rate=4)(torch.randn(2, 8, 5, 5)).shape
    torch.Size([2, 20, 5, 5])
    """

    def __init__(
        self,
        num_layers: int,
        in_channels: int,
        growth_rate: int,
        bn_size: int = 4,
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        _check_counts(minimum=0, num_layers=num_layers)
        _check_counts(in_channels=in_channels, growth_rate=growth_rate, bn_size=bn_size)
        if not 0 <= drop_rate <= 1:
            raise ValueError(f"drop_rate must lie between 0 and 1, but got {drop_rate}")
        for index in range(num_layers):
            layer = _DenseLayer(in_channels + index * growth_rate, growth_rate, bn_size, drop_rate)
            self.add_module(f"denselayer{index + 1}", layer)
        self._share_scratch()

    def forward(self, inputs: Inputs) -> Tensor:
        features = images(inputs)
        measured: list[Tensor] = []  # every layer would find the same statistics in a feature map
        for layer in self.children():
            if type(layer) is _DenseLayer and not _is_altered(layer):
                features = [*features, layer(features, measured)]
            else:  # it may take one argument, and may change the features in place
                features, measured = [*features, layer(features)], []
        return torch.cat(features, dim=1)


class DenseNet(_WithScratch):
    """A classifier of RGB images. The defaults make DenseNet-BC-100, for images of 32×32.

    Args:
        block_config: The number of layers in each block.
        compression: The share of the channels that is kept between blocks.
        small_inputs: False gives the stem for ImageNet, which shrinks the image four times.
    """

    def __init__(
        self,
        growth_rate: int = 12,
        block_config: Sequence[int] = (16, 16, 16),
        compression: float = 0.5,
        num_init_features: int = 24,
        bn_size: int = 4,
        drop_rate: float = 0.0,
        num_classes: int = 10,
        small_inputs: bool = True,
    ) -> None:
        super().__init__()
        _check_counts(num_init_features=num_init_features, num_classes=num_classes)
        if not 0 < compression <= 1:
            raise ValueError(f"compression must be above 0 and at most 1, but got {compression}")
        channels = num_init_features
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        if small_inputs:
            layers["conv0"] = nn.Conv2d(3, channels, 3, padding=1, bias=False)
        else:
            layers["conv0"] = nn.Conv2d(3, channels, 7, stride=2, padding=3, bias=False)
            layers["norm0"], layers["relu0"] = nn.BatchNorm2d(channels), nn.ReLU(inplace=True)
            layers["pool0"] = nn.MaxPool2d(3, stride=2, padding=1)
        for number, depth in enumerate(block_config, start=1):
            layers[f"denseblock{number}"] = DenseBlock(
                depth, channels, growth_rate, bn_size, drop_rate
            )
            channels += depth * growth_rate
            if number < len(block_config):
                layers[f"transition{number}"] = _Transition(channels, int(channels * compression))
                channels = int(channels * compression)
        layers["norm5"] = nn.BatchNorm2d(channels)
        self.features, self.classifier = nn.Sequential(layers), nn.Linear(channels, num_classes)
        self._share_scratch()

        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        nn.init.zeros_(self.classifier.bias)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.classifier(self.features(x).relu().mean((2, 3)))
        return scores

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Also take the original's `norm_final`, and the `norm.1` of torchvision's older files."""
        for key in [key for key in state_dict if key.startswith(f"{prefix}features.")]:
            renamed = re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)", r"\1\2", key)
            state_dict[renamed.replace(".norm_final.", ".norm5.")] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *rest)
