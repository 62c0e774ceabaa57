"""Users' macros stay out of our glue, and pasted look-alikes are named."""

import re

import pytest
import torch

from opbook import BuildError, load_cpp, load_cuda
from opbook.loading.characters import name_strays
from tests.helpers import ROOT

PACKAGE = ROOT / "lib" / "opbook"
GLUE = [
    *(PACKAGE / "loading").rglob("*.h"),
    *(PACKAGE / "sim" / "include").rglob("*.h"),
    PACKAGE / "loading" / "interruptible.cpp",
    *(PACKAGE / "sim" / "compiler" / f"{name}.py" for name in ("launches", "variables", "tables")),
]
NOT_NAMES = {"defined", "and", "or", "not", "xor", "__VA_ARGS__", "__CUDA_FP16_H__"}
WORDS = {w for file in GLUE for w in re.findall(r"\b[A-Za-z_]\w*", file.read_text("utf-8"), re.A)}
WORDS = (
    WORDS | {"size", "index", "type", "_Tp", "opbook_arguments", "opbook_shared_0"}
) - NOT_NAMES

CPP = "int seven_(float* y_) { return *y_ = 7; }\n"
CUDA = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
__constant__ float three_ = 3;
__global__ void __launch_bounds__(32) kernel_(float* y_) {
  __shared__ __align__(16) float tile_[1];
  extern __shared__ float more_[];
  *tile_ = three_, *more_ = __half2float(__float2half(4));
  *y_ = *tile_ + *more_;
}
int seven_(float* y_) { kernel_<<<1, 1, 4>>>(y_); return 7; }
"""
# What CUDA above needs of the language and of its headers, as NVIDIA's need it too.
NEEDED = """inline using return float double int unsigned short void extern half half2 float2
    long signed char nv_half nv_half2 nv_bfloat16 nv_bfloat162 OPBOOK_CONVERSIONS""".split()  # noqa: SIM905


def defining(names):
    return "".join(f"#undef {name}\n#define {name} 4 +\n" for name in sorted(names))


@pytest.mark.parametrize("fast", [False, True])
def test_no_macro_of_a_source_or_its_headers_reaches_the_glue(fast, tmp_path):
    in_header = set(sorted(WORDS)[::2])
    (tmp_path / "macros.h").write_text(defining(in_header))
    source = f'{CPP}#include "macros.h"\n{defining(WORDS - in_header)}#define seven_ eight_\n'
    assert load_cpp(source, [tmp_path], fast=fast).seven_(y := torch.zeros(1)) == y.item() == 7


def test_no_macro_reaches_what_the_simulator_adds_to_cuda():
    early = {word for word in WORDS if not word.startswith("__")} - set(NEEDED)
    module = load_cuda(defining(early) + CUDA + defining(WORDS - early))
    assert module.seven_(y := torch.zeros(1)) == y.item() == 7
    module.kernel_[1, 1, 4](y := torch.zeros(1))
    assert y.item() == 7


@pytest.mark.full
def test_no_macro_reaches_the_glue_under_nvcc():
    source = f"{CUDA}{defining(WORDS - {'T'})}#ifdef __NVCC__\n#define T 4\n#endif\n"
    libraries = load_cuda(source).seven_._libraries
    report = libraries.build_for_gpu(lambda _, recipe: recipe.resource_usage(), [75])
    assert "kernel_" in report


def test_a_stand_in_for_a_systems_macro_leaves_the_real_one_alone():
    source = "#include <stdlib.h>\n#ifndef __THROW\n#define __THROW\n#endif\n"
    source += "#if 0\n#define and &&\n#endif\n"
    assert load_cpp(source + CPP, fast=True).seven_(torch.zeros(1)) == 7


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("int f() { return\u00a0x; }", r"no-break space \(U\+00A0\).*type a plain space"),
        ("int f\u200b() { return 1; }", r"zero width space \(U\+200B\).*delete it"),
        ("#include\ufeff <cmath>", r"U\+FEFF"),
        ("int f() { return 2 \u2212 1; }", r"minus sign \(U\+2212\).*type - in"),
        ("#include \u201cmine.h\u201d", 'left double quotation mark.*type " in'),
        ("int f() { return 1\uff1b }", "fullwidth semicolon.*type ; in"),
    ],
)
@pytest.mark.parametrize("load", [load_cpp, load_cuda])
def test_a_pasted_character_is_named_with_its_line(load, line, said):
    with pytest.raises(BuildError, match=rf"^cell\.c\w+:3:\d+: error: line 3 has a .*{said}"):
        load(f"// \u201cfine\u201d\nvoid g() {{}}\n{line}\n")


def test_a_pasted_character_is_found_in_a_header(tmp_path):
    (tmp_path / "mine.h").write_text("\ninline int one() { return 2 \u2013 1; }", encoding="cp1252")
    with pytest.raises(BuildError, match=r"^mine\.h:2:\d+: .* en dash"):
        load_cpp('#include "mine.h"\nint f() { return one(); }', [tmp_path], fast=True)


def test_comments_strings_and_other_alphabets_stay_legal():
    odd = "\u00a0\u200b\u2212\u201c"
    source = f"""\ufeff// it's {odd} \\
    {odd}
    /* " {odd} */
    #if 0
    \u200b
    #endif
    int f() {{ int caf\u00e9 = 1'000;
      return caf\u00e9 + sizeof "// \\"{odd}" + sizeof R"(\n{odd})"; }}
    """
    assert name_strays("cell.cpp", source.encode()) == []
    assert load_cpp(source, fast=True).f() == 1000 + 16 + 13
    with pytest.raises(BuildError, match="undeclared"):
        load_cpp(source + "int g() { return undeclared; }", fast=True)
