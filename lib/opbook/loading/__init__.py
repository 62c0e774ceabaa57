"""`load_cpp` and `load_cuda`: a source's functions, called from Python with tensors."""

from opbook.loading.modules import load_cpp, load_cuda

__all__ = ["load_cpp", "load_cuda"]
