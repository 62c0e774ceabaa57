"""What supported CUDA computes. Under --gpu a real GPU must give the same expected values."""

import itertools
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import opbook

EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}


@pytest.fixture(scope="module")
def cuda():
    return opbook.load_cuda(Path(__file__).with_name("language.cu"))


@pytest.fixture
def zeros(device):
    return lambda *shape, dtype=torch.float32: torch.zeros(shape, dtype=dtype, device=device)


def test_grids_blocks_and_warps_count_with_x_fastest(cuda, zeros):
    out = zeros(24 * 96, 7, dtype=torch.int32)
    cuda.coordinates[(2, 3, 4), (8, 4, 3)](out)
    indices = itertools.product(range(4), range(3), range(2), range(3), range(4), range(8))
    assert out.tolist() == [[*index, index[3]] for index in indices]


def test_templates_macros_lambdas_and_every_form_of_launch(cuda, zeros, device):
    x, out = torch.arange(64.0, device=device) - 10, zeros(9)
    assert cuda.launch_in_every_way(x, out) == 1
    assert out.tolist() == [x.sum(), 53, x[:32].sum() - 10, 21, 3, 2, 0, 10, 20]


def test_static_and_dynamic_shared_memory_with_an_early_return(cuda, device):
    x = torch.arange(50.0, device=device)
    cuda.reverse[1, 96, 200](x, 50)
    assert x.tolist() == list(range(149, 99, -1))


def test_constant_memory_device_variables_and_the_runtime_api(cuda, zeros):
    assert cuda.filter_through_own_memory(y := zeros(2), 10) == 2
    assert y.tolist() == [145, 85]


def test_an_object_with_a_virtual_function_can_be_made_in_shared_memory(cuda, zeros):
    cuda.call_virtual[1, 2](out := zeros(2))
    assert out.tolist() == [0, 3]


def test_barriers_that_count(cuda, zeros):
    cuda.count_votes[1, 70](out := zeros(5, dtype=torch.int32), 70)
    assert out.tolist() == [24, 1, 0, 1, 0]


@pytest.mark.parametrize("width", [32, 8, 1])
@pytest.mark.parametrize("argument", [0, 1, 5, 8, 21])
def test_shuffles(argument, width, cuda, zeros, device):
    out = zeros(4, 64, dtype=torch.float64)
    cuda.shuffles[1, 64](torch.arange(64.0, dtype=out.dtype, device=device), out, argument, width)
    for t, got in enumerate(out.T.tolist()):
        first = t // width * width
        group = range(first, first + width)
        up, down, across = t - argument, t + argument, t ^ argument
        # xor may reach into an earlier group, but not a later one.
        expected = [first + argument % width, up if up in group else t]
        expected += [down if down in group else t, across if across < group.stop else t]
        assert got == expected


def test_votes_with_masks(cuda, zeros, device):
    x = [7 if t % 2 else t // 20 for t in range(32)]
    out = zeros(5, 32, dtype=torch.int64)
    cuda.votes[1, 32](torch.tensor(x, dtype=torch.int32, device=device), out)
    odd = 0xAAAAAAAA
    assert out[0].tolist() == [0x55500000, odd] * 16
    assert out[1].tolist() == [1, 3] * 16
    assert out[2].tolist() == [sum(2**t for t in range(32) if x[t] == own) for own in x]
    assert out[3].tolist() == [0, odd + 1] * 16
    assert out[4].tolist() == [-31] * 16 + [3] * 16


def test_atomics(cuda, zeros):
    ints, floats = zeros(10, dtype=torch.int32), zeros(2)
    wide, narrow = zeros(1, dtype=torch.float64), zeros(2, dtype=torch.float16)
    ints[6] = -1
    cuda.atomics[4, 48](ints, floats, wide, narrow)
    assert ints.tolist() == [191 * 96, -384, -191, 191, 31, 192, 0, 2, 8, 4]
    assert (floats.tolist(), narrow.tolist()) == ([96, 16], [96, 96])
    assert wide.item() == 192 + 192 / 2**40


def test_a_lock_with_fences_is_no_race(cuda, zeros):
    lock, total = zeros(1, dtype=torch.int32), zeros(1, dtype=torch.int32)
    cuda.under_a_lock[3, 40](lock, total)
    assert total.item() == 120


def test_vector_types(cuda, zeros, device):
    x, y = torch.arange(12.0, device=device), zeros(6)
    small, layout = zeros(3, 4, dtype=torch.uint8), zeros(8, dtype=torch.int32)
    cuda.vectors[1, 3](x, y, small, layout)
    assert y.tolist() == [1, 5, 9, 13, 17, 21]
    assert small.tolist() == [[1, 2, 3, t] for t in range(3)]
    assert layout.tolist() == [12, 4, 16, 16, 2, 16, 8, 4]


def test_every_half_and_bfloat16_converts_as_in_torch(cuda, zeros, device):
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=device)
    halves, brains, n = bits.view(torch.float16), bits.view(torch.bfloat16), len(bits)
    cuda.widen[n // 256, 256](halves, brains, y := zeros(2, n), n)
    assert_close(y, torch.stack([halves.float(), brains.float()]), **EXACTLY)

    # Each value, each tie between two, and the floats on both sides of that tie.
    ties = (y[:, :-1].double() + y[:, 1:]).div(2).float().flatten()
    ties = torch.cat([ties, ties.new_tensor([65520, 3.3961775e38, 1e-46])])
    x = torch.cat([y.flatten(), ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])
    halves, brains = zeros(len(x), dtype=torch.float16), zeros(len(x), dtype=torch.bfloat16)
    cuda.narrow[len(x) // 256 + 1, 256](x, halves, brains, len(x))
    assert_close([halves, brains], [x.half(), x.bfloat16()], **EXACTLY)


def test_half_arithmetic(cuda, zeros, device):
    a, b = torch.randn(2, 32, 2).to(device, torch.float16)
    cuda.narrow_arithmetic[1, 32](a, b, out := zeros(3, 32, 2, dtype=a.dtype), 0.1)
    second = [a[:, 0] * a.new_tensor([0.1]), a[:, 1].maximum(b[:, 1])]
    third = [a[:, 1], (a[:, 0] < b[:, 0]).half()]
    assert_close(list(out), [a + b, torch.stack(second, 1), torch.stack(third, 1)], **EXACTLY)


def test_math_functions(cuda, zeros, device):
    x = torch.linspace(0.1, 3, 32, device=device)
    cuda.functions[1, 32](x, y := zeros(20, 32))
    expected = [x.exp(), x.exp(), x.log(), x.log(), x.sqrt(), x.rsqrt(), x.tanh(), x.erf(), x**1.5]
    expected += [x.sin(), x.cos(), 10**x, (1 + (x / 2**0.5).erf()) / 2, x.floor(), 1 / x]
    expected += [x.clamp(max=1), x.clamp(min=1), x * x + x, x.clamp(0, 1), x]
    assert_close(list(y), expected)


def test_integer_intrinsics(cuda, zeros):
    cuda.integers[1, 1](y := zeros(12, dtype=torch.int64), 1e30)
    assert y.tolist() == [8, 4, 31, 32, 0xC0000000, 3, 1, 2, -1, 2**31 - 1, 0, 0x3F800000]


def test_printf_goes_to_pythons_stdout(cuda, capsys):
    cuda.greet[2, 2](torch.tensor([1.5, 2.5]))
    lines = [f"thread {t} of block {b}: {t + 1}.5 <<<ok>>>" for b in (0, 1) for t in (0, 1)]
    assert capsys.readouterr().out.splitlines() == lines


@pytest.mark.parametrize(
    ("shape", "is_refused"),
    [
        ((1, 1024), False),
        ((1, 1025), True),
        ((1, (32, 33)), True),
        ((1, (1, 1024)), False),
        ((1, (1, 1, 64)), False),
        ((1, (1, 1, 65)), True),
        ((1, (2**16, 2**16, 1)), True),
        (((1, 65535), 1), False),
        (((1, 65536), 1), True),
        (((1, 1, 65536), 1), True),
        ((65536, 1), False),
        ((2**31, 1), True),
        ((2**32 + 1, 1), True),
        ((0, 1), True),
        ((-1, 1), True),
        ((1, (4, 0)), True),
        ((1, 1, 48 * 1024), False),
        ((1, 1, 48 * 1024 + 1), True),
    ],
)
def test_the_limits_of_a_launch(shape, is_refused, cuda, zeros):
    launch = lambda: cuda.count_votes[shape](zeros(5, dtype=torch.int32), 0)  # noqa: E731
    if is_refused:
        with pytest.raises(opbook.KernelFault) as caught:
            launch()
        assert caught.value.kind == "launch"
    else:
        launch()


def test_host_code_sees_a_refused_launch_and_goes_on(cuda, zeros):
    x, y = zeros(128) + 1, zeros(2)
    assert [cuda.launch_bounded(x, y, threads) for threads in (128, 64)] == [1, 0]
    assert y.tolist() == [64, 64]
    tries = [(60_000, False), (10**6, True), (60_000, True), (60_004, False)]
    assert [cuda.launch_with_much_shared(y, *case) for case in tries] == [1, 1, 0, 1]
    assert y[0] == 7
