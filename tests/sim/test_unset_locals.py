"""A local variable that was never set must spoil a maximum, a minimum and a sum alike."""

import math
import platform
import shutil

import pytest
import torch

import opbook
from opbook.toolchain.tools import find_compiler

SOURCE = """
#include <cmath>
template <class Own, class T> static void scan(const T* x, T* y, int n, int kind) {
  Own own;
  for (int i = 0; i < n; ++i) {
    y[i] = own = kind == 0 ? fmax(own, x[i]) : kind == 1 ? fmin(own, x[i]) : own + x[i];
  }
}
void doubles(const double* x, double* y, int n, int kind) { scan<double>(x, y, n, kind); }
void widened(const float* x, float* y, int n, int kind) { scan<double>(x, y, n, kind); }
void floats(const float* x, float* y, int n, int kind) { scan<float>(x, y, n, kind); }
double written_nan() { const double own = NAN; return own; }
"""
SCANS = [lambda x: x.cummax(0).values, lambda x: x.cummin(0).values, lambda x: x.cumsum(0)]


@pytest.fixture(scope="module", params=["g++", "clang++"])
def built(request):
    if platform.machine() != "x86_64" or not shutil.which(request.param):
        pytest.skip(f"needs {request.param} on x86-64")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", request.param)
        if not (compiler := find_compiler()).is_clang and compiler.gnu_major < 12:
            pytest.skip("gcc 11 fills no locals")
        return opbook.load_cpp(SOURCE)


@pytest.mark.parametrize("kind", range(3), ids=["maximum", "minimum", "sum"])
@pytest.mark.parametrize("name", ["doubles", "widened", "floats"])
def test_a_scan_from_an_unset_local_is_caught(built, name, kind):
    def candidate(x):
        getattr(built, name)(x, y := torch.empty_like(x), len(x), kind)
        return y

    dtypes = [torch.float64 if name == "doubles" else torch.float32]
    with pytest.raises(opbook.VerificationError):
        opbook.verify(
            candidate, SCANS[kind], ["N"], level="forward", dtypes=dtypes, sizes={"N": (1, 33)}
        )


def test_a_nan_that_the_source_writes_stays(built):
    assert math.isnan(built.written_nan())
