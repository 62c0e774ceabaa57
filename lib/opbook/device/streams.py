"""`torch.cuda.Stream` and `Event`, made from the ones that torch has for every accelerator."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

_C: Any = torch._C
_CUDA = 1  # c10::DeviceType::CUDA
_priority_of: Callable[[int], int]


def _index(device: Any) -> int:
    return int(torch.cuda._utils._get_device_index(device, optional=True))


class Stream(torch.Stream):
    """Its id is its handle in CUDA's runtime."""

    __module__ = "torch.cuda.streams"

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("cuda", _index(device)), priority=priority)

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def priority(self) -> int:
        return _priority_of(self.cuda_stream)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    __module__ = "torch.cuda.streams"

    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        return super().__new__(
            cls, stream_id=stream_ptr, device_index=_index(device), device_type=_CUDA
        )


class Event(torch.Event):
    __module__ = "torch.cuda.streams"
    _timer: torch.Event

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Any:
        event = super().__new__(cls, "cuda")
        # `elapsed_time` takes no instance of a subclass.
        event._timer = torch.Event("cuda", enable_timing=enable_timing)
        return event

    def record(self, stream: Any = None) -> None:
        stream = torch.cuda.current_stream() if stream is None else stream
        super().record(stream)
        self._timer.record(stream)

    def elapsed_time(self, end_event: Any) -> float:
        return self._timer.elapsed_time(end_event._timer)


def _current_stream(device: int) -> tuple[int, int, int]:
    return _C._accelerator_getStream(device).stream_id, device, _CUDA


BINDINGS: dict[str, Callable[..., object]] = {
    "getCurrentStream": _current_stream,
    "getCurrentRawStream": lambda device: _current_stream(device)[0],
    "getDefaultStream": lambda device: (0, device, _CUDA),
    "getStreamFromExternal": lambda handle, device: (handle, device, _CUDA),
    "setStream": lambda **identity: _C._accelerator_setStream(torch.Stream(**identity)),
}


def install(library: ctypes.CDLL) -> None:
    global _priority_of
    _priority_of = library.opbook_stream_priority
    for module in (torch.cuda, torch.cuda.streams):
        for stand_in in (Stream, ExternalStream, Event):
            setattr(module, stand_in.__name__, stand_in)
