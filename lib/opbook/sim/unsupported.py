"""What the simulator does not have, and the error that names it."""

import re

from opbook.toolchain import BuildError

_TORCH = "PyTorch's C++ API: take pointers and sizes, and call the kernel from Python"
_TENSOR_CORES, _GROUPS = "tensor cores", "cooperative groups"

_NAMES = {
    r"asm|__asm|__asm__": "inline PTX",
    r"nvcuda|wmma": _TENSOR_CORES,
    r"cooperative_groups": _GROUPS,
    r"AT_DISPATCH_\w+|TORCH_CHECK|TORCH_LIBRARY\w*|PYBIND11_MODULE": _TORCH,
    r"__managed__": "managed variables: use __device__, or cudaMallocManaged",
    r"tex[123]D\w*|surf[123]D\w+|cuda(Texture|Surface)Object_t": "textures and surfaces",
    r"clock64|cudaEvent_t|cudaEvent[A-Z]\w+": "a GPU's clock, since it counts and does not time",
    r"__cluster_dims__": "thread block clusters",
    r"__shfl(_up|_down|_xor)?|__ballot": "warp functions without a mask: use the _sync ones",
}
_NAMESPACES = {"cub": "CUB", "thrust": "Thrust", "at": _TORCH, "torch": _TORCH, "c10": _TORCH}
_HEADERS = {
    r"(ATen|torch|c10|THC|pybind11)/.*": _TORCH,
    r"cub/.*": "CUB",
    r"thrust/.*": "Thrust",
    r"mma\.h": _TENSOR_CORES,
    r"cooperative_groups.*": _GROUPS,
    r"cuda/.*": "libcu++",
    r"cu(da|blas|dnn|rand|fft|sparse|solver|tlass|te)\b.*|cu\w+_\w+\.h": "this NVIDIA library",
}
_ANY_NAME = re.compile("|".join(_NAMES))


def _error(where: str, name: str, feature: str) -> BuildError:
    return BuildError(f"{where}: `{name}`: the simulator does not support {feature}.")


def _look_up(table: dict[str, str], name: str) -> str | None:
    return next(
        (feature for pattern, feature in table.items() if re.fullmatch(pattern, name)), None
    )


def refuse_name(name: str, following: str, file: str, line: int) -> None:
    """Raise if this token, with the one after it, starts something unsupported."""
    feature = _look_up(_NAMES, name) if _ANY_NAME.fullmatch(name) else None
    if feature := feature or (_NAMESPACES.get(name) if following == "::" else None):
        raise _error(f"{file}:{line}", name, feature)


def explain_missing_header(error: BuildError) -> BuildError:
    """Return a better error if a header that only nvcc or torch has was not found."""
    found = re.search(r"^(.+?:\d+):\d+: fatal error: '?([^\s':]+)", str(error), re.MULTILINE)
    if found and (feature := _look_up(_HEADERS, found[2])):
        return _error(found[1].removeprefix("./"), found[2], feature)
    return error
