"""What needs a real GPU, and the errors that name it. Operators have theirs in operators.cpp."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from opbook.device.import_hooks import after_import


def _refusal(what: str, advice: str = "") -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"The simulated GPU lacks {what}.{advice}")

    return refuse


def _in_triton(jit: Any) -> None:
    jit.JITFunction.run = _refusal("Triton", " With TRITON_INTERPRET=1 Triton runs on the CPU.")


def _in_triton_check(module: Any) -> None:
    module.has_triton_package = lambda: False


def _in_inductor(scheduler: Any) -> None:
    """It needs no code of its own for a graph of matrix products and custom operators."""
    scheduler.has_triton = lambda: True
    guards: Any = torch._C._dynamo.guards
    guards._empty_strided_cuda = lambda sizes, strides, dtype: torch.empty_strided(
        sizes, strides, dtype=dtype, device="cuda"
    )


def _in_inductors_cuda(module: Any) -> None:
    refuse = _refusal("Inductor's GPU code", ' Give torch.compile backend="aot_eager".')
    for name in vars(module.CUDACombinedScheduling).copy():
        if name.startswith("codegen_") and name != "codegen_sync":
            setattr(module.CUDACombinedScheduling, name, refuse)


def _in_inductors_graphs(compile_fx: Any) -> None:
    """`mode="reduce-overhead"` only asks for speed."""
    compile_fx.cudagraphify = lambda model, *_, **__: model


def _in_distributed(c10d: Any) -> None:
    create, refuse = c10d._new_process_group_helper, _refusal("NCCL", ' Use "gloo" on the CPU.')

    def create_group(
        size: int, rank: int, ranks: Any, backend: Any, *rest: Any, **options: Any
    ) -> Any:
        if "nccl" in str(backend).lower():
            refuse()
        return create(size, rank, ranks, backend, *rest, **options)

    c10d._NCCL_AVAILABLE, c10d._new_process_group_helper = False, create_group


def install() -> None:
    cuda: Any = torch.cuda
    cuda.CUDAGraph.__new__ = _refusal("CUDA graphs")
    cuda.graphs._graph_pool_handle = _refusal("CUDA graphs")
    cuda.nccl.is_available = lambda tensors: False
    refuse_sharing = _refusal("sharing tensors between processes", " Send them by the CPU.")
    torch.UntypedStorage._share_cuda_ = refuse_sharing  # type: ignore[method-assign]
    # A CUDA build's would call the driver, and a CPU build has them only in its list of types.
    # cuda_module.py then replaces those that the simulator has.
    listed = Path(torch.__file__).with_name("_C").joinpath("__init__.pyi").read_text("utf-8")
    for name in re.findall(r"\ndef (_cuda_\w+)", listed):
        setattr(torch._C, name, _refusal(f"torch._C.{name}"))
    # Inductor imports these for its graphs, even when it compiles for the CPU.
    vars(torch._C)["_cuda_CUDAAllocator_AllocatorState"] = type("AllocatorState", (), {})
    vars(torch._C)["_set_cached_tensors_enabled"] = lambda is_enabled: None
    if os.environ.get("TRITON_INTERPRET") != "1":
        after_import("triton.runtime.jit", _in_triton)
    after_import("torch.utils._triton", _in_triton_check)
    after_import("torch._inductor.scheduler", _in_inductor)
    after_import("torch._inductor.codegen.cuda_combined_scheduling", _in_inductors_cuda)
    after_import("torch._inductor.compile_fx", _in_inductors_graphs)
    after_import("torch.distributed.distributed_c10d", _in_distributed)
