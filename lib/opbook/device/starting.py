"""Starts the device in this process."""

import ctypes
import functools
import os
import re
import sys
from ctypes import c_bool, c_char_p, c_int, c_void_p
from pathlib import Path

import torch

from opbook.device import (
    backward,
    child_environment,
    cuda_module,
    extensions,
    lacks,
    operators,
    scattering,
    storages,
    streams,
    tensor_types,
)
from opbook.device.building import HEADERS, device_library
from opbook.device.import_hooks import after_import
from opbook.sim import listener, models, runtime, toolkit
from opbook.toolchain import BuildError

#: The releases whose private parts this package has been tested against.
OLDEST, NEWEST = (2, 11), (2, 14)
ANY_RELEASE_VARIABLE = "OPBOOK_ANY_TORCH"

_TORCH = Path(torch.__file__).parent
_TORCHS_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_SIGNATURES = {
    "start_device": (None, c_void_p),
    "set_checked": (None, c_bool),
    "set_default_generator": (None, c_int, c_void_p),
    "swap_storages": (None, c_void_p, c_void_p),
    "stream_priority": (c_int, c_void_p),
    "device_properties": (c_char_p,),
}


def _refuse_unfit_torch() -> None:
    release = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    oldest, newest = (".".join(map(str, known)) for known in (OLDEST, NEWEST))
    install = f"pip install 'torch=={newest}.*' --index-url https://download.pytorch.org/whl/cpu"
    if not OLDEST <= release <= NEWEST and os.environ.get(ANY_RELEASE_VARIABLE) != "1":
        raise BuildError(
            f"The simulated cuda device knows torch {oldest} to {newest}, and this is "
            f"{torch.__version__}. Run `{install}`, or set {ANY_RELEASE_VARIABLE}=1 to try anyway."
        )
    if torch.version.hip or getattr(torch.version, "xpu", None):
        raise BuildError(f"This torch is built for another maker's GPUs. Run `{install}`.")
    if torch.cuda.is_initialized():
        raise RuntimeError(
            "torch is already using a real GPU. Call simulate_gpu() before the first CUDA tensor."
        )


def _torchs_allocator() -> int | None:
    if not torch.version.cuda:
        return None
    own = ctypes.CDLL(str(_TORCH / "lib" / "libc10_cuda.so"))
    return ctypes.addressof(c_void_p.in_dll(own, _TORCHS_ALLOCATOR))


@functools.cache
def _library() -> ctypes.CDLL:
    _refuse_unfit_torch()
    path = device_library(_TORCH, torch.__version__)
    runtime.load()
    # In the global scope it comes before the libraries of a CUDA build, for extensions too.
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, f"opbook_{name}")
        function.restype, function.argtypes = result, parameters
    backward.install()
    library.opbook_start_device(_torchs_allocator())
    listener.listen()
    for install in (operators.install, scattering.install, lacks.install):
        install()
    if not torch.version.cuda:
        tensor_types.install()
    for part in (cuda_module, storages, streams):
        part.install(library)
    after_import("torch.utils.cpp_extension", extensions.install)
    os.environ["LIBRARY_PATH"] = toolkit.prepended(path.parent, "LIBRARY_PATH")
    os.environ["CPLUS_INCLUDE_PATH"] = toolkit.prepended(HEADERS, "CPLUS_INCLUDE_PATH")
    return library


def start(count: int, fast: bool, model: str) -> None:
    """Start the device, unless it runs already, and give it these settings."""
    if sys.platform not in ("linux", "darwin"):
        raise BuildError("The simulated cuda device needs Linux or macOS.")
    library = _library()
    count = max(count, len(torch.cuda.default_generators))
    runtime.load().opbook_set_devices(count, models.capability(model))
    library.opbook_set_checked(not fast)
    cuda_module.set_device_count(library, count)
    os.environ.update(toolkit.environment(count, fast, model), **child_environment())
