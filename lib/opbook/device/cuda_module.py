"""Makes `torch.cuda` work, by stand-ins for the functions of `torch._C` that it rests on.

Most are `torch.accelerator`'s own, which reach the device through torch's interfaces.
"""

import ctypes
import functools
import json
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from opbook.device import streams
from opbook.sim import models

#: What the stand-in for nvcc says of itself.
CUDA_VERSION = "12.8"

_C: Any = torch._C
_cuda: Any = torch.cuda


class DeviceProperties(SimpleNamespace):
    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory >> 20}MB, "
            f"multi_processor_count={self.multi_processor_count})"
        )


def _properties(library: ctypes.CDLL, device: int) -> DeviceProperties:
    known = json.loads(library.opbook_device_properties())
    return DeviceProperties(
        **known,
        gcnArchName=known["name"],
        uuid=uuid.UUID(int=device + 1),
        pci_bus_id=device + 1,
        **dict.fromkeys(
            ("is_integrated", "is_multi_gpu_board", "pci_device_id", "pci_domain_id"), 0
        ),
    )


def _nothing(*_: object, **__: object) -> None:
    """For hints, and for what only frees a cache or marks a profile."""


def _exchange_device(device: int) -> int:
    return int(_C._accelerator_exchangeDevice(device)) if device >= 0 else -1


def _bindings() -> dict[str, Callable[..., object]]:
    hints = ["init", "emptyCache", "ipc_collect", "sleep", "setMemoryFraction"]
    hints += ["clearCublasWorkspaces", "set_sync_debug_mode", "resetPeakHostMemoryStats"]
    return {
        **dict.fromkeys(hints, _nothing),
        "getDeviceCount": lambda: len(_cuda.default_generators),
        "getDevice": _C._accelerator_getDeviceIndex,
        "setDevice": _C._accelerator_setDeviceIndex,
        "exchangeDevice": _exchange_device,
        # Dynamo refuses to find one function under two names.
        "maybeExchangeDevice": lambda device: _exchange_device(device),
        "synchronize": lambda: _C._accelerator_synchronizeDevice(_C._cuda_getDevice()),
        "canDeviceAccessPeer": lambda device, peer: device != peer,
        "hasPrimaryContext": lambda device: True,
        "isInBadFork": lambda: False,
        "isCurrentStreamCapturing": lambda: False,
        "getArchFlags": lambda: f"sm_{models.capability()}",
        "getCompiledVersion": lambda: 12080,
        "get_sync_debug_mode": lambda: 0,
        "getMemoryFraction": lambda device: 1.0,
        "cudaCachingAllocator_is_enabled": lambda: True,
        "getAllocatorBackend": lambda: "native",
        "memoryStats": _memory_stats,
        "resetPeakMemoryStats": _C._accelerator_resetPeakStats,
        "resetAccumulatedMemoryStats": _C._accelerator_resetAccumulatedStats,
        **streams.BINDINGS,
    }


def _memory_stats(device: int) -> dict[str, object]:
    return dict(_C._accelerator_getDeviceStats(device))


def _profile_only_the_cpu() -> None:
    """The simulator's times must not appear as a GPU's, and torch would warn at each operator."""
    profile: Any = torch.autograd.profiler.profile
    own = profile.__init__

    @functools.wraps(own)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        options |= {"use_device": None, "use_cpu": True}
        options.pop("use_cuda", None)
        own(self, *arguments, **options)

    profile.__init__ = __init__


def install(library: ctypes.CDLL) -> None:
    for name, function in _bindings().items():
        setattr(_C, f"_cuda_{name}", function)
    _C._has_cuda, _C._has_cudnn, _C._has_magma = True, False, False
    _C._host_emptyCache = _nothing
    torch.version.cuda = CUDA_VERSION
    torch.backends.cudnn.is_acceptable = lambda tensor: False

    _cuda._exchange_device = _C._cuda_exchangeDevice
    _cuda._maybe_exchange_device = _C._cuda_maybeExchangeDevice
    _cuda._is_in_bad_fork = _C._cuda_isInBadFork
    _cuda.graphs._cuda_isCurrentStreamCapturing = _C._cuda_isCurrentStreamCapturing
    _cuda._get_device_properties = functools.cache(functools.partial(_properties, library))
    _cuda._cudart = SimpleNamespace(
        cudaMemGetInfo=_C._accelerator_getMemoryInfo,
        cudaProfilerStart=lambda: 0,
        cudaProfilerStop=lambda: 0,
        cudaError=SimpleNamespace(success=0),
    )
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    _cuda.nvtx._nvtx = SimpleNamespace(**dict.fromkeys(marks, _nothing))
    # These check a CUDA build's code against the GPU, and bring in Triton.
    _cuda._queued_calls[:] = [c for c in _cuda._queued_calls if c[0].__module__ != "torch.cuda"]
    _profile_only_the_cpu()


def set_device_count(library: ctypes.CDLL, count: int) -> None:
    """It only grows. A device that is added starts from the first one's seed."""
    was_initialized, _cuda._initialized = _cuda._initialized, True
    for device in range(len(_cuda.default_generators), count):
        generator: Any = torch.Generator(f"cuda:{device}")
        if device:
            generator.manual_seed(_cuda.default_generators[0].initial_seed())
        else:
            generator.seed()
        library.opbook_set_default_generator(device, generator._cdata)
        _cuda.default_generators += (generator,)
    _cuda._cached_device_count, _cuda._initialized = count, was_initialized
    _cuda.init()  # which applies a seed that was set before
