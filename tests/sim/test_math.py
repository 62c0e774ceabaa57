"""CUDA's math API, against exact arithmetic, torch and documented values."""

import itertools
import math
import operator
import random
import shutil
import subprocess
from fractions import Fraction
from math import inf, nan
from pathlib import Path

import pytest
import torch
from torch import bfloat16, float16, float32, float64, int64
from torch.testing import assert_close

import opbook
from opbook.sim.compiler.pipeline import HEADERS

EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}
MODES = (round, math.trunc, math.ceil, math.floor)  # _rn, _rz, _ru and _rd


@pytest.fixture(scope="module")
def cuda():
    return opbook.load_cuda(Path(__file__).with_name("math.cu"))


@pytest.fixture
def check(device):
    """Runs a thread for each row of `expected`, and compares."""

    def run(kernel, inputs, expected, dtype, *arguments, **tolerance):
        expected = torch.as_tensor(expected, dtype=dtype).contiguous()
        out = torch.zeros_like(expected, device=device)
        kernel[len(out), 1](inputs.to(device), *arguments, out)
        assert_close(out.cpu(), expected, **EXACTLY | tolerance)

    return run


def rounded(exact, dtype):
    """What a number becomes in each mode."""
    if exact == 0 or (isinstance(exact, float) and not math.isfinite(exact)):
        return [float(exact)] * 4
    exact, info = Fraction(exact), torch.finfo(dtype)
    power = Fraction(2) ** (exact.numerator.bit_length() - exact.denominator.bit_length())
    unit = max(power if power <= abs(exact) else power / 2, Fraction(info.tiny)) * Fraction(
        info.eps
    )
    sign, outward = (1, math.ceil) if exact > 0 else (-1, math.floor)
    results = []
    for mode in MODES:
        result = mode(exact / unit) * unit
        if abs(result) > info.max:
            result = sign * (inf if mode in (round, outward) else info.max)
        results.append(float(result))
    return results


def signed(n, bits=64):
    return (n + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def lanes_of(word, bits, is_signed=False):
    lanes = [(word >> shift) % 2**bits for shift in range(0, 32, bits)]
    return [signed(lane, bits) for lane in lanes] if is_signed else lanes


def words():
    edges = [0, 1, 33, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x80808080, 0x7F7F8001]
    pick = random.Random(0).getrandbits
    rows = [*itertools.product(edges, repeat=3), *([pick(32) for _ in "abc"] for _ in range(200))]
    return rows, torch.tensor(rows).to(torch.uint32)


@pytest.mark.parametrize("dtype", [float32, float64])
def test_arithmetic_in_each_rounding_mode(dtype, cuda, check):
    info = torch.finfo(dtype)
    edges = [1, -3, 1 + info.eps, info.max, -info.tiny, 3 * info.tiny * info.eps]
    x = torch.randn(150, 3, dtype=dtype) * 2.0 ** torch.randint(-30, 30, (150, 3))
    x[:50, 2] = -x[:50, 0] * x[:50, 1]  # so that only the product's rounding error is left
    x = torch.cat([x, torch.tensor([*itertools.product(edges, repeat=3)], dtype=dtype)])
    expected = []
    for a, b, c in (map(Fraction, row) for row in x.tolist()):
        root = Fraction(math.isqrt(int(abs(a) * 4**1000)), 2**1000)
        results = [a + b, a - b, a * b, a / b, 1 / b, a * b + c, root]
        expected.append([value for exact in results for value in rounded(exact, dtype)])
    check(cuda.rounded_floats if dtype == float32 else cuda.rounded_doubles, x, expected, dtype)


def test_conversions_to_integers_clamp_and_give_cudas_values_for_nan(cuda, check):
    sizes = [0, 0.3, 0.5, 1.5, 2.5, 1000.7, 2**31 - 0.5, 2**31, 2**32, 2**63, 2**64, 1e30, inf]
    x = torch.tensor([nan, *sizes, *(-size for size in sizes)], dtype=float64)

    def converted(value, dtype, bits, is_signed, mode):
        if math.isnan(value):
            return signed(2 ** (bits - 1), bits if is_signed else 64) * (
                dtype == float64 or bits == 64
            )
        least = -(2 ** (bits - 1)) if is_signed else 0
        value = torch.tensor(value, dtype=float64).to(dtype).item()
        return signed(mode(min(max(value, least), least + 2**bits - 1)))

    kinds = [
        *itertools.product([float64, float32, float16, bfloat16], [32, 64], [True, False], MODES)
    ]
    expected = [[converted(value, *kind) for kind in kinds] for value in x.tolist()]
    check(cuda.to_integers, x, expected, int64)


def test_conversions_from_integers(cuda, check):
    # The last lies just above a tie of bfloat16, and as a double is that tie.
    sizes = [0, 1, 2049, 65519, 65520, 2**24 + 1, 2**53 + 1, 2**63 - 1, 2**62 + 2**54 + 1]
    numbers, expected = [*sizes, *(-size for size in sizes)], []
    for n in numbers:
        cases = [(value, float32) for value in (signed(n, 32), n % 2**32, n, n % 2**64)]
        cases += [(n, float64), (n % 2**64, float64), (signed(n, 16), float16)]
        cases += [(signed(n, 32), float16), (n, bfloat16), (n % 2**64, bfloat16)]
        expected.append([value for case in cases for value in rounded(*case)])
    check(cuda.from_integers, torch.tensor(numbers), expected, float64)


def test_conversions_to_narrower_floats(cuda, check):
    x = torch.tensor(
        [0, 1, 0.1, 65505, 1e5, 3.4e38, 1e39, 1e-8, 1e-42, 1e-50, inf, nan], dtype=float64
    )
    x = torch.cat([x, -x, torch.randn(50, dtype=float64)])
    expected = [
        rounded(wide, float32) + rounded(single, float16) + rounded(single, bfloat16)
        for wide, single in zip(x.tolist(), x.float().tolist(), strict=True)
    ]
    check(cuda.narrowed, x, expected, float64)


def test_integer_intrinsics(cuda, check):
    def dot(a, b, c, bits, is_signed, first=0):
        pairs = zip(lanes_of(a, bits, is_signed), lanes_of(b, 8, is_signed)[first:], strict=False)
        total = c + sum(left * right for left, right in pairs)
        return signed(total, 32) if is_signed else total % 2**32

    def results(a, b, c):
        i, j, ab, bc, none = signed(a, 32), signed(b, 32), a << 32 | b, b << 32 | c, 2**32 - 1
        yield from (signed(signed(a, 24) * signed(b, 24), 32), (a % 2**24) * (b % 2**24) % 2**32)
        yield from (i * j >> 32, a * b >> 32, signed(ab) * signed(bc) >> 64, signed(ab * bc >> 64))
        yield from ((abs(i - j) + c) % 2**32, (abs(a - b) + c) % 2**32)
        yield from ((i + j) // 2, (i + j + 1) // 2, (a + b) // 2, (a + b + 1) // 2)
        yield signed(int(f"{ab:064b}"[::-1], 2))
        source = lanes_of(a, 8) + lanes_of(b, 8)
        yield int.from_bytes([source[digit % 8] for digit in lanes_of(c, 4)[:4]], "little")
        for shift in (c % 32, min(c, 32)):
            yield from ((ab << shift >> 32) % 2**32, (ab >> shift) % 2**32)
        yield from (dot(a, b, c, 8, True), dot(a, b, c, 8, False))
        yield from (dot(a, b, c, 16, True), dot(a, b, c, 16, False, first=2))
        ones = [bit for bit in range(32) if a >> bit & 1]
        yield [*(bit for bit in ones if bit >= c % 32), none, none][1]
        yield [none, *(bit for bit in ones if bit <= c % 32)][-1]

    rows, x = words()
    check(cuda.integers, x, [list(results(*row)) for row in rows], int64)


@pytest.mark.parametrize("lanes", [2, 4])
def test_simd_intrinsics(lanes, cuda, check):
    (rows, x), bits = words(), 32 // lanes
    a, b, i, j = (
        torch.tensor([lanes_of(row[column], bits, is_signed) for row in rows])
        for is_signed in (False, True)
        for column in (0, 1)
    )
    ones, top = 2**bits - 1, 2 ** (bits - 1)
    results = [a + b, a - b, (i + j).clamp(-top, top - 1), (a + b).clamp(max=ones)]
    results += [(i - j).clamp(-top, top - 1), (a - b).clamp(min=0), -i, (-i).clamp(max=top - 1)]
    results += [i.abs(), i.abs().clamp(max=top - 1), (a + b) // 2, (a == b) * ones, a != b]
    for function in (
        torch.maximum,
        torch.minimum,
        lambda p, q: (p + q).sign() * (((p + q).abs() + 1) // 2),
        lambda p, q: (p - q).abs(),
        lambda p, q: (p < q) * ones,
        lambda p, q: (p >= q) * ones,
        torch.le,
        torch.gt,
    ):
        results += [function(i, j), function(a, b)]
    expected = [(result.long() % 2**bits << torch.arange(0, 32, bits)).sum(1) for result in results]
    expected += [(i - j).abs().sum(1), (a - b).abs().sum(1)]
    check(cuda.simd, x, torch.stack(expected, 1), int64, lanes)


@pytest.mark.parametrize("dtype", [float32, float64])
def test_special_functions(dtype, cuda, check):
    edges = [0, 1e-30, 1e-9, 0.5, 1 - 2**-24, 1, 1.5, 2, 2.25, 8, 24.5, 25.5, 30]
    inputs = torch.cat([torch.tensor(edges), torch.rand(40) * 2]).to(dtype)
    inputs = torch.cat([inputs, -inputs])
    x, special = inputs.double(), torch.special
    # pi * x would be too inexact near a zero.
    rest, sign = x - x.round(), (-1) ** x.round()
    sine, cosine = (sign * (math.pi * angle).sin() for angle in (rest, 0.5 - rest.abs()))
    expected = [x.erfinv(), -special.ndtri(x / 2) / 2**0.5, special.erfcx(x)]
    expected += [(-x / 2**0.5).erfc() / 2, special.ndtri(x), special.i0(x), special.i1(x)]
    expected += [(x.abs() ** (-1 / 3)).copysign(x), 10**x, sine, cosine, (x**2 + 4).rsqrt()]
    expected += [(x**2 + 13).sqrt(), (x**2 + 29).rsqrt(), x.abs()]
    kernel, rtol = (
        (cuda.special_floats, 2e-6) if dtype == float32 else (cuda.special_doubles, 1e-12)
    )
    check(kernel, inputs, torch.stack(expected, 1), dtype, rtol=rtol)


def test_special_cases_and_the_signs_of_zeros(cuda, device):
    cuda.edge_cases[1, 1](0, 2, 1e-40, 2e38, out := torch.ones(21, device=device))
    expected = [nan, nan, nan, 8.0]  # __powf
    expected += [0.0, nan, 1.0]  # __fdividef twice, and fdividef
    expected += [-0.0, 0.0, nan, -inf, 0.0, 0.0]  # __sinf to __saturatef
    expected += [0.0, -0.0, 2.0, -0.0, 0.0]  # max to cospif
    expected += [-0.0, 0.0, inf]
    assert list(map(str, out.tolist())) == list(map(str, expected))


@pytest.mark.parametrize("is_half", [True, False])
def test_a_comparison_of_pairs_must_hold_for_both_halves(is_half, cuda, check):
    x = torch.tensor([*itertools.product([1, 2, nan], repeat=4)])
    a, b = x[:, :2], x[:, 2:]
    unordered = a.isnan() | b.isnan()
    tests = [getattr(operator, name)(a, b) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    lanes = [test & ~unordered for test in tests] + [test | unordered for test in tests]
    expected = [(lane * torch.tensor([0xFFFF, 0xFFFF0000])).sum(1) for lane in lanes]
    expected += [lane.all(1) for lane in lanes + tests]
    check(cuda.compare_pairs, x, torch.stack(expected, 1), int64, is_half)


def test_half_functions(cuda, check):
    x = (torch.randn(100, 3) * 2).half()
    x[0] = torch.tensor([3, 683, -(2**-24)])  # a product that is a tie, if rounded before the sum
    x[1, 1] = nan
    a, b, c = x.double().T
    fused = torch.tensor([rounded(exact, float16)[0] for exact in (a * b + c).tolist()])
    expected = [a + b, (a + b).nan_to_num(0).clamp(0, 1), a / b, a.floor(), a.round()]
    expected += [a.maximum(b), a.fmin(b), b < a, b + 1, fused]
    check(cuda.half_arithmetic, x, torch.stack(expected, 1).half(), float64)


def test_complex_numbers(cuda, check):
    x = torch.randn(20, 2, dtype=torch.complex128)
    x[0, 1] *= 1e200  # its square overflows
    a, b = x.T
    expected = [a + b, a - b, a * b, a / b, a * b + a, a.conj(), torch.complex(a.abs(), b.imag)]
    expected = torch.view_as_real(torch.stack(expected, 1))
    check(cuda.complex_numbers, torch.view_as_real(x), expected, float64, rtol=1e-12)


# What helper_math.h and its like define where nvcc has not.
HOST_FILE = """
#include <cuComplex.h>
#include <cuda_bf16.h>
using namespace std;
inline int max(int a, int b) { return a > b ? a : b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
float use(half2 h) { return max(1, 2) + rsqrtf(__low2float(h * h)); }
"""
CUDA_FILE = """
#include <opbook/sim/arithmetic.h>
#include <algorithm>
#include <complex>
using namespace std;
template <class T> T min(T a, T b, T c) { return min(min(a, b), c); }
inline float2 max(float2 a, float2 b) { return {max(a.x, b.x), max(a.y, b.y)}; }
inline float norm(float3 v) { return norm3df(v.x, v.y, v.z); }
float use() { return min(1, 2, 3) + max(1.f, 2.) + norm(complex<float>()) + norm(float3()); }
"""


@pytest.mark.parametrize("source", [HOST_FILE, CUDA_FILE], ids=["host", "cuda"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_headers_are_cpp17_and_leave_room_for_a_programs_own_functions(compiler, source):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    options = ["-std=c++17", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", f"-I{HEADERS}"]
    command = [compiler, *options, "-x", "c++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
