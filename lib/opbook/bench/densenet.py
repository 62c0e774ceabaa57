"""A training step through a dense block: plain, checkpointed, and with shared scratch memory."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from opbook.bench.measure import (
    Result,
    assert_agree,
    is_rehearsal,
    megabytes_in_new_process,
    peak_megabytes,
    sized,
    timed,
)
from opbook.bench.plain_densenet import PlainBlock
from opbook.nn import DenseBlock

BLOCKS: dict[str, Callable[..., nn.Module]] = {
    "plain": PlainBlock,
    "checkpointed": partial(PlainBlock, checkpoints=True),
    "shared scratch": DenseBlock,
}
CHANNELS, GROWTH, SIZE = 24, 12, 32
BATCH, LAYERS, DEPTHS = 64, 16, (4, 16, 28, 40)


def _images(batch: int, device: torch.device) -> Tensor:
    return torch.randn(batch, CHANNELS, *sized((SIZE, SIZE), device), device=device)


def _step(block: nn.Module, x: Tensor) -> list[Tensor]:
    y = block(x.requires_grad_())
    return [y.detach(), *torch.autograd.grad(y, [x, *block.parameters()], y.detach())]


def _print_peaks(kind: str, depths: Sequence[int], batch: int, device: str) -> None:
    def step(layers: int, samples: int) -> float:
        x = _images(samples, torch.device(device))
        _step(BLOCKS[kind](layers, CHANNELS, GROWTH).to(device), x)
        return peak_megabytes(x.device)

    loaded = step(1, 2)  # libraries and kernels are not the block's memory
    print(json.dumps([step(layers, batch) - loaded for layers in depths]))


def peak_memory(kind: str, depths: Sequence[int], batch: int, device: str = "cpu") -> list[float]:
    """Return the megabytes that a training step adds to a new process, at each rising depth."""
    if kind not in BLOCKS or list(depths) != sorted(depths):
        raise ValueError(
            f"expected one of {list(BLOCKS)} and rising depths, got {kind!r}, {depths}"
        )
    return megabytes_in_new_process(_print_peaks, kind, list(depths), batch, device)


def run(device: torch.device) -> Iterator[Result]:
    layers, batch, depths = (
        (2, 2, (1, 2, 3, 4)) if is_rehearsal(device) else (LAYERS, BATCH, DEPTHS)
    )
    blocks = {kind: make(layers, CHANNELS, GROWTH).to(device) for kind, make in BLOCKS.items()}
    for block in blocks.values():
        block.load_state_dict(blocks["plain"].state_dict())
    x = _images(batch, device)
    # In float32, rounding would open some ReLU in one block and close it in the other.
    exact = [copy.deepcopy(blocks[kind]).double() for kind in ("shared scratch", "plain")]
    assert_agree(_step(exact[0], x[:2].double()), _step(exact[1], x[:2].double()))

    times = timed({kind: partial(_step, block, x) for kind, block in blocks.items()}, device, 7)
    yield Result(
        f"a dense block of {layers} layers, time of a step",
        times["shared scratch"] / times["plain"],
        "× the plain block's",
        at_most=1,
        slack=1.5,
        times=times,
    )

    peaks = {kind: peak_memory(kind, [layers], batch, str(device))[0] for kind in BLOCKS}
    for peer, target in (("plain", 0.45), ("checkpointed", 1)):
        detail = f"{peaks['shared scratch']:.0f} MB against {peaks[peer]:.0f} MB"
        share = peaks["shared scratch"] / peaks[peer]
        yield Result("its peak memory", share, f"× the {peer}", target, detail=detail, slack=1)

    grown = peak_memory("shared scratch", depths, batch, str(device))
    yield Result(
        f"memory for layers {depths[-2] + 1} to {depths[-1]}",
        (grown[-1] - grown[-2]) / (grown[1] - grown[0]),
        f"× that for {depths[0] + 1} to {depths[1]}",
        at_most=1.25,
        slack=1,
        detail=", ".join(f"{peak:.0f}" for peak in grown) + f" MB at {depths}",
    )
