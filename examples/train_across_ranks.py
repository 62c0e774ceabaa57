"""Trains a small network with synchronized batch norm, on CPUs or GPUs, on one machine or many.

torchrun --standalone --nproc-per-node 2 train_across_ranks.py
torchrun --nnodes 2 --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint HOST:29400 ...
"""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import opbook


def stripes(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return noisy images with a bright row (class 0) or a bright column (class 1)."""
    images, labels = torch.randn(count, 1, 8, 8), torch.randint(2, (count,))
    images[torch.arange(count), 0, torch.randint(8, (count,))] += 3
    return torch.where(labels.view(-1, 1, 1, 1) == 1, images.mT, images).to(device), labels.to(
        device
    )


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(dist.get_rank())

    layers = [nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    plain = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 2))
    model = opbook.nn.SyncBatchNorm.convert_sync_batchnorm(plain).to(device)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(150):
        images, labels = stripes(2, device)  # too few for a rank's own statistics
        optimizer.zero_grad()
        F.cross_entropy(parallel(images), labels).backward()
        optimizer.step()

    if dist.get_rank() == 0:  # eval mode waits for no one
        images, labels = stripes(1000, device)
        accuracy = model.eval()(images).argmax(1).eq(labels).float().mean()
        print(f"{accuracy:.0%} right, with {dist.get_world_size()} ranks on {device.type}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
