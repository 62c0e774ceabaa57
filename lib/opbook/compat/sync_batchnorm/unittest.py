"""The original's helper for tests."""

import unittest

import torch
from torch import Tensor


class TorchTestCase(unittest.TestCase):
    def assertTensorClose(self, x: Tensor, y: Tensor) -> None:
        if not torch.allclose(x, y, atol=1e-5, rtol=1e-3):
            self.fail(f"The tensors differ by up to {(x - y).abs().max().item()}.")
