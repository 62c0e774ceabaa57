"""What the simulator does not have, and the error that names it.

Including a header is never an error: one that the simulator lacks is empty. Using something from it
makes the compiler complain of an unknown name, and that complaint is put into better words here.
"""

import re
from collections.abc import Iterable

from opbook.sim.compiler.expressions import runtime_functions
from opbook.sim.models import CAPABILITIES
from opbook.toolchain import BuildError

_TORCH = "PyTorch's C++ API in this kind of build. Use `%%cuda --torch` or cpp_extension"
_TMA = "the tensor memory accelerator (TMA)"
#: The compute capability that stands for "the simulator lacks it".
NO_MODEL = 1000
_TEXTURES, _CLUSTERS = (
    "surfaces, and textures with layers, levels or three dimensions",
    "thread block clusters",
)

# The first pattern that fits is used.
_NAMES = {
    r"\w*cluster_group|this_cluster|__cluster\w+|cuda\w*Cluster\w*": _CLUSTERS,
    r"CUtensorMap\w*|cuTensorMap\w+": _TMA,
    r"AT_\w+|TORCH_\w+|PYBIND11_MODULE|C10_\w+|at|torch|c10": _TORCH,
    r"cub": "this part of CUB",
    r"thrust": "this part of Thrust",
    r"cuda": "this part of libcu++",
    r"cooperative_groups|cg": "this part of cooperative groups",
    r"nvcuda|wmma": "this part of wmma",
    r"cutlass|cute": "CUTLASS",
    r"texture|cuda(Un)?[bB]indTexture\w*": "texture references, as CUDA does since version 12",
    r"tex([123]D|Cubemap)\w*|surf(ace|[123]D\w+)|cuda\w*(Texture|Surface|Array)\w*": _TEXTURES,
    r"cudaGraphics\w+|cudaE?GL\w+": "sharing memory with graphics",
    r"cudaGraph\w+|cuda\w*Capture\w*|cuda\w+NodeParams": "this part of CUDA's graphs",
    r"cudaIpc\w+": "sharing memory between processes",
    r"cuda\w*Access(Policy|Property)\w*|cudaStream\w*Attr\w+": "control of the L2 cache",
    r"(?i:cublas)\w+": "this part of cuBLAS",
    r"(?i:curand)\w*": "this part of cuRAND",
    r"(?i:cudnn)\w+": "cuDNN",
    r"(?i:cufft)\w+": "cuFFT",
    r"(?i:cusparse|cusolver|nccl|nvrtc|nvml|npp|nvjpeg)\w+": "this library of NVIDIA's",
    r"cu[A-Z]\w+|CU[a-z]\w+|CU_\w+|CUDA_(SUCCESS|ERROR_\w+)": "CUDA's driver API",
    r"__nv_fp[468]\w*": "floats of 8 bits and fewer",
    r"__shfl(_up|_down|_xor)?|__ballot|__any|__all": "warp functions without a mask, as every GPU "
    "since 2017 does: use the _sync ones",
}
_INSTRUCTIONS = {
    r"^(wgmma|tcgen05)": "products by groups of warps (wgmma and its successors)",
    r"bulk|tensormap": _TMA,
    r"cluster|^mapa": _CLUSTERS,
}
#: Headers that NVIDIA or torch would provide.
_HEADERS = re.compile(
    r"(ATen|torch|c10|THC|pybind11|cub|thrust|cuda|cooperative_groups|crt|nvtx3|nv|cutlass|cute)/.*"
    r"|(mma|cooperative_groups|nv\w+|nccl|npp\w*|cuda\w*|cu(blas|dnn|rand|fft|sparse|solver|pti|file)\w*"
    r"|(device|math|texture|surface|common|driver|host|builtin|library|channel|vector|sm_\d+)_"
    r"\w*(functions|types|intrinsics|defines|config|descriptor))\.h(pp)?"
)
_LIBCUDACXX = "#include <opbook/sim/libcudacxx.h>\n"
#: What stands in for a header of a library that the simulator has. The first that fits is used.
_LIBRARIES = {
    r"cuda/std/(\w+)": "#if __has_include(<\\1>)\n#include <\\1>\n#endif\n" + _LIBCUDACXX,
    r"cuda/.*": _LIBCUDACXX,
    r"cub/.*": "#include <opbook/cub/all.h>\n",
    r"thrust/.*": "#include <opbook/thrust/all.h>\n",
}
_FIRST_ERROR = re.compile(r"^(?P<where>.+?:\d+):\d+: error: (?P<text>.*)$", re.MULTILINE)
_IS_ABOUT_A_NAME = re.compile(
    r"not (been )?declared|undeclared|does not name|not a (member|namespace)|unknown type"
    r"|no (type|member|template) named|incomplete type|expected namespace|declaration of .* must be"
    r"|expected constructor|requires a type specifier|declared void"
)
_SUGGESTION = re.compile(r"; did you mean .*")


def _lacks(where: str, name: str, feature: str) -> BuildError:
    return BuildError(f"{where}: `{name}`: the simulator lacks {feature}.")


def stand_in_for(header: str) -> str | None:
    """Return the text of a header that only NVIDIA or torch has, or None for any other."""
    if not _HEADERS.fullmatch(header) or ".." in header:
        return None
    matches = ((re.fullmatch(pattern, header), text) for pattern, text in _LIBRARIES.items())
    return next((found.expand(text) for found, text in matches if found), "")


def needs(capability: int, instruction: str) -> str:
    """Return a statement that does what `OPBOOK_NEEDS` does, for an instruction of PTX."""
    note = f".set opbook_needs_PTX{instruction.encode().hex()}, {capability}"
    return f'__asm__ volatile("{note}"); ' if capability else ""


def refusal(need: str, capability: int, own: int) -> str:
    """Put into words what a GPU of capability `own` lacks. `need` is as the assembly names it."""
    name = bytes.fromhex(need[3:]).decode() if need.startswith("PTX") else need
    if capability == NO_MODEL:
        instruction, _, operand = name.partition(" ")
        what = f"this instruction of PTX{f' with the operand `{operand}`' * bool(operand)}"
        for pattern, feature in _INSTRUCTIONS.items():
            what = feature if re.search(pattern, instruction) else what
        return f"`{instruction}`: the simulator lacks {what}."
    fitting = [model for model, known in CAPABILITIES.items() if known >= capability]
    [model] = [model for model, known in CAPABILITIES.items() if known == own]
    return (
        f"`{name.replace('_for_', '` for `')}` needs compute capability {capability / 10}, which "
        f"the {model} lacks. The {' and '.join(fitting)} {'have' if fitting[1:] else 'has'} it. "
        f"Choose one with `--gpu {fitting[0]}`, for `opbook run` or `%%cuda`, or give its name to "
        "`simulate_gpu` or `load_cuda`."
    )


def explain(
    error: BuildError, lines: dict[str, str], empty_headers: Iterable[str], has_torch: bool
) -> BuildError:
    """Return a better error if the first is about a name that only CUDA has.

    `lines` has the preprocessed text of each `file:line`.
    """
    first = _FIRST_ERROR.search(str(error))
    if not first or not _IS_ABOUT_A_NAME.search(first["text"]):
        return error
    where, text = first["where"].removeprefix("./"), _SUGGESTION.sub("", first["text"])
    quoted = re.findall(r"\w+", " ".join(re.findall(r"[‘']([^’']*)[’']", text)))  # noqa: RUF001
    # Some messages name nothing, or what the unknown name was to declare.
    on_line = re.findall(r"\w+", lines.get(where, "")) if not quoted or "void" in text else []
    for name in [*quoted, *on_line]:
        for pattern, feature in _NAMES.items():
            if re.fullmatch(pattern, name) and not (has_torch and feature == _TORCH):
                is_member = feature.startswith("this part") and name in quoted
                return _lacks(where, quoted[0] if is_member else name, feature)
    known = {name.lower() for name in runtime_functions()}
    for name in quoted[:1]:
        if re.fullmatch(r"cuda[A-Z]\w+|__\w+|nvtx\w+", name) and name.lower() not in known:
            return _lacks(where, name, "this name. If CUDA lacks it too, check its spelling")
    if headers := ", ".join(name for name in empty_headers if not stand_in_for(name)):
        return BuildError(f"{error}\nThe simulator lacks all that is in {headers}.")
    return error
