"""What the simulator does not have, and the error that names it.

Including a header is never an error: one that the simulator lacks is empty. Using something from it
makes the compiler complain of an unknown name, and that complaint is put into better words here.
"""

import re
from collections.abc import Iterable

from opbook.sim.compiler.expressions import runtime_functions
from opbook.sim.compiler.tokens import Tokens
from opbook.toolchain import BuildError

_TORCH = "PyTorch's C++ API in this kind of build. Use `%%cuda --torch` or cpp_extension"
_TENSOR_CORES, _GROUPS = "tensor cores", "cooperative groups"
_TEXTURES, _CLUSTERS = "textures, surfaces and their arrays", "thread block clusters"

# The first pattern that fits is used.
_NAMES = {
    r"nvcuda|wmma": _TENSOR_CORES,
    r"cooperative_groups|cg|thread_(block|group)\w*|this_(grid|thread\w*)|tiled_partition"
    r"|grid_group|coalesced_\w+|cudaLaunchCooperative\w+": _GROUPS,
    r"AT_\w+|TORCH_\w+|PYBIND11_MODULE|C10_\w+|at|torch|c10": _TORCH,
    r"cub": "CUB",
    r"thrust": "Thrust",
    r"cuda": "libcu++",
    r"cutlass|cute": "CUTLASS",
    r"tex([123]D|Cubemap)\w*|texture|surf(ace|[123]D\w+)|cuda\w*(Texture|Surface|Array|Channel)\w*"
    r"|cuda(Resource|AddressMode|FilterMode|ReadMode)\w+": _TEXTURES,
    r"cudaGraphics\w+|cudaE?GL\w+": "sharing memory with graphics",
    r"cudaGraph\w+|cuda\w*Capture\w*|cuda\w+NodeParams": "CUDA graphs",
    r"cudaIpc\w+": "sharing memory between processes",
    r"cuda\w*Access(Policy|Property)\w*|cudaStream\w*Attr\w+": "control of the L2 cache",
    r"__cluster_dims__|cuda\w*Cluster\w*": _CLUSTERS,
    r"(?i:cublas)\w+": "cuBLAS",
    r"(?i:curand)\w*": "cuRAND",
    r"(?i:cudnn)\w+": "cuDNN",
    r"(?i:cufft)\w+": "cuFFT",
    r"(?i:cusparse|cusolver|nccl|nvrtc|nvml|npp|nvjpeg)\w+": "this library of NVIDIA's",
    r"cu[A-Z]\w+|CU[a-z]\w+|CU_\w+|CUDA_(SUCCESS|ERROR_\w+)": "CUDA's driver API",
    r"__nv_fp[468]\w*": "floats of 8 bits and fewer",
    r"__(ld|st)(c[agsv]|lu|wb|wt)": "loads and stores with cache hints",
    r"__pipeline_\w+": "asynchronous copies to shared memory",
    r"__reduce_\w+_sync": "warp reductions in one instruction",
    r"__shfl(_up|_down|_xor)?|__ballot|__any|__all": "warp functions without a mask, as every GPU "
    "since 2017 does: use the _sync ones",
}
#: Headers that NVIDIA or torch would provide.
_HEADERS = re.compile(
    r"(ATen|torch|c10|THC|pybind11|cub|thrust|cuda|cooperative_groups|crt|nvtx3|nv|cutlass|cute)/.*"
    r"|(mma|cooperative_groups|nv\w+|nccl|npp\w*|cuda\w*|cu(blas|dnn|rand|fft|sparse|solver|pti|file)\w*"
    r"|(device|math|texture|surface|common|driver|host|builtin|library|channel|vector|sm_\d+)_"
    r"\w*(functions|types|intrinsics|defines|config|descriptor))\.h(pp)?"
)
# So that `using namespace` and an alias are not yet a use.
_NAMESPACES = {
    "mma.h": "nvcuda::wmma",
    "cooperative_groups": "cooperative_groups",
    "thrust/": "thrust",
    "cub/": "cub",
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
    spaces = [space for start, space in _NAMESPACES.items() if header.startswith(start)]
    return "".join(f"namespace {space} {{}}\n" for space in spaces)


def refuse_in_device_code(tokens: Tokens, body: range) -> None:
    for index in body:
        if tokens.word(index) in ("asm", "__asm", "__asm__"):
            opening = (
                tokens.words.index("(", index) if "(" in tokens.words[index : index + 3] else 0
            )
            if tokens.word(opening + 1) != '""':  # which only stops the optimizer
                token = tokens[index]
                raise _lacks(f"{token.file}:{token.line}", token.text, "inline PTX")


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
                return _lacks(where, name, feature)
    known = {name.lower() for name in runtime_functions()}
    for name in quoted[:1]:
        if re.fullmatch(r"cuda[A-Z]\w+|__\w+|nvtx\w+", name) and name.lower() not in known:
            return _lacks(where, name, "this name. If CUDA lacks it too, check its spelling")
    if headers := ", ".join(empty_headers):
        return BuildError(f"{error}\nThe simulator lacks all that is in {headers}.")
    return error
