"""An ordinary ATen extension, which knows nothing of opbook: each row's dot product, in float32.

docs/your-extension.md runs it with no GPU.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import cpp_extension

FOLDER = Path(__file__).parent


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor]:
    a, b = ctx.saved_tensors
    return grad_y[:, None] * b, grad_y[:, None] * a


def build(build_directory: Path) -> Callable[[Tensor, Tensor], Tensor]:
    """Compile and register the operator, unless this process already has, and return it."""
    if not hasattr(torch.ops.example, "row_dot"):  # to register it twice would end the process
        has_gpu = torch.cuda.is_available() and cpp_extension.CUDA_HOME is not None  # and nvcc
        names = ["binding.cpp", "kernels.cu"] if has_gpu else ["binding.cpp"]
        cpp_extension.load(
            name=build_directory.name,
            sources=[str(FOLDER / name) for name in names],
            extra_cflags=["-O2", "-DWITH_CUDA"] if has_gpu else ["-O2"],
            extra_include_paths=[str(FOLDER / "include")],
            build_directory=str(build_directory),
            is_python_module=False,
        )
        torch.library.register_autograd("example::row_dot", _backward, setup_context=_save)
    return torch.ops.example.row_dot
