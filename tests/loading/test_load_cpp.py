"""Which functions `load_cpp` finds, and how it calls them."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opbook import BuildError, load_cpp
from opbook.loading.signatures import find_definitions

SOURCE = r"""
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
using Real = float;
struct Pair { int a, b; int sum() const; };
int Pair::sum() const { return a + b; }
const char* text = "void in_a_string() {";
// void in_a_comment() {}
#if 0
void switched_off() {}
#endif
#define MAKE(name) int name() { return 1'000 + '}'; }
MAKE(from_a_macro)
template <class T> T generic(T x) { return x; }
static int hidden() { return 1; }
namespace inner { int nested() { return 2; } }
int overloaded(int x) { return x; }
int overloaded(double x) { return x; }
auto lambda = [](int x) { return x; };

void scale(const Real* __restrict__ x, Real* y, int64_t n, double by) {
  for (int64_t i = 0; i < n; ++i) y[i] = by * x[i];
}
[[nodiscard]] auto mix(int8_t a, uint64_t b, bool c, float d = 1) noexcept -> double {
  return a + double(b) + c + d + hidden();
}
extern "C" { bool is_null(const int32_t x[]) { return x == nullptr; } }
void fail(void) { throw std::invalid_argument("no good"); }
int takes_a_pair(std::pair<int, int> p, int) { return p.first; }
std::string returns_text() { return "x"; }
int step(int x) { return x + 1; }  // the C library has a `step` too
"""


@pytest.fixture(scope="module", params=["checked", "fast"])
def module(request):
    return load_cpp(SOURCE, fast=request.param == "fast")


def test_only_plain_public_functions_are_exported(module):
    names = "from_a_macro scale mix is_null fail takes_a_pair returns_text step"
    assert list(vars(module)) == names.split()
    with pytest.raises(AttributeError, match="exports no `generic`, only: from_a_macro, scale"):
        module.generic(1)


def test_tensors_and_numbers_cross_both_ways(module):
    x, y = torch.arange(5.0), torch.zeros(5)
    assert module.scale(x[2:], y[1:], 3, 2) is None
    assert y.tolist() == [0, 4, 6, 8, 0]
    assert module.mix(-3, 2**40, True, 0.5) == 2**40 - 0.5
    assert module.is_null(None) is True
    assert module.is_null(torch.ones(1, dtype=torch.int32)) is False
    assert (module.from_a_macro(), module.step(1)) == (1125, 2)


X = torch.ones(2)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("scale", (X, X, 2), TypeError, "takes 4 arguments, but got 3"),
        ("scale", (X, X.double(), 2, 1), TypeError, r"`Real\* y` takes a torch.float32 .*float64"),
        ("scale", (X, 5, 2, 1), TypeError, "tensor, but got int"),
        ("scale", (X, X.to("meta"), 2, 1), ValueError, "takes a CPU tensor, but got one on meta"),
        ("scale", (X, X.to_sparse(), 2, 1), ValueError, "takes a dense tensor"),
        ("scale", (X, X, 2.0, 1), TypeError, "`int64_t n` takes an integer, but got float"),
        ("scale", (X, X, 2, X), TypeError, "`double by` takes a number, but got Tensor"),
        ("mix", (128, 0, 0, 0), OverflowError, "`int8_t a` cannot hold 128"),
        ("mix", (0, -1, 0, 0), OverflowError, "`uint64_t b` cannot hold -1"),
        ("takes_a_pair", (1, 2), TypeError, "`std::pair<int, int> p` cannot be passed"),
        ("returns_text", (), TypeError, "must return void or a number"),
        ("fail", (), RuntimeError, "fail: no good"),
    ],
)
def test_bad_calls_raise(module, name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(module, name)(*arguments)


def test_autograd_learns_of_a_write_through_a_pointer(module):
    x = torch.ones(2, requires_grad=True)
    y = x.exp()
    module.scale(y, torch.empty(2), 2, 1)
    y.sum().backward(retain_graph=True)
    module.scale(X, y, 2, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_as_editors_save_it(encoding, tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 7\n")
    source = tmp_path / "my café.cc"
    text = '#include "value.h"\n// café\nint f() { \\\n return VALUE; }'
    source.write_text(text, encoding=encoding, newline="\r\n")
    assert load_cpp(source).f() == 7


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("kernel.cpp", TypeError, r"pass Path\('kernel.cpp'\)"),
        (b"int f();", TypeError, "but got bytes"),
        (Path("absent.cpp"), FileNotFoundError, "absent.cpp"),
        ("#include <cmath>\nvoid tanh(float* x) {}", BuildError, "^`tanh` is overloaded"),
        ("int absent(int); int f() { return absent(1); }", BuildError, r"absent\(int\)"),
        ("", BuildError, "defines no function"),
        ("void f() {\n", BuildError, r"cell.cpp:\d.*expected"),
        ('#include "absent.h"', BuildError, "cell.cpp:1.*absent.h"),
    ],
)
@pytest.mark.parametrize("fast", [False, True])
def test_bad_sources_raise(source, error, message, fast):
    with pytest.raises(error, match=message):
        load_cpp(source, fast=fast)


@given(st.lists(st.sampled_from([*"(){}[]<>;,='\"\\\n ", "int", " f", "extern", '"C"', 'R"('])))
def test_the_parser_survives_any_text(pieces):
    found = find_definitions('# 1 "cell.cpp"\nint first(int a) {}\n' + "".join(pieces), "cell.cpp")
    assert (found[0].name, found[0].parameters) == ("first", ("int a",))
