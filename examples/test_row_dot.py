"""The extension's own test. It needs a GPU, or `opbook run` before it."""

import tempfile
from pathlib import Path

import torch
from row_dot import build

with tempfile.TemporaryDirectory(prefix="row_dot_") as folder:
    row_dot = build(Path(folder))

a, b = torch.randn(2, 5, 300).cuda()
torch.testing.assert_close(row_dot(a, b), (a * b).sum(1))
print("passed")
