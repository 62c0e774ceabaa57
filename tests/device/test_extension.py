"""An ordinary extension on the simulated device: its results, and each kind of fault."""

import copy
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import opbook
from opbook import KernelFault
from opbook.toolchain.cache import cache_root
from tests.device.extension import build, line_of

pytestmark = pytest.mark.simulated


@pytest.fixture(scope="module")
def extension():
    return build(cache_root() / "test_extension")


@pytest.fixture
def rows(extension):
    return torch.ops.opbook_tests.even_and_odd_rows


def ints(n=40, device="cuda"):
    return torch.ones(n, dtype=torch.int32, device=device)


def reference(x):
    return torch.stack([x[0::2].sum(), x[1::2].sum()])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_each_dtype_on_another_device_and_stream(rows, dtype):
    with torch.cuda.stream(torch.cuda.Stream("cuda:1")):
        x = torch.randint(3, (3, 70), dtype=dtype, device="cuda:1").t()
        with torch.cuda.device(0):
            assert_close(rows(x), reference(x), rtol=0, atol=0)


# Each has the call's changes from a right one, and the fault's kind, line and words.
FAULTS = {
    "one too far": ({"n": 41}, "out-of-bounds", "add", r"[xy]\[40\], but [xy] has 40 elements"),
    "copied as bytes": (
        {"n": 41, "x": lambda: copy.deepcopy(ints()), "y": lambda: ints(64)},
        "out-of-bounds",
        "add",
        r"x\[40\], but x has 40 elements",
    ),
    "race": ({"how": "one cell"}, "race", "add", r"y\[0\], which thread 0"),
    "empty": ({"y": lambda: torch.empty_like(ints())}, "uninitialized", "add", r"reads y\[0\]"),
    "cpu tensor": ({"x": lambda: ints(device="cpu")}, "bad-pointer", "launch", "on the CPU"),
    "no guard": ({"x": lambda: ints(device="cuda:1")}, "bad-pointer", "add", "CUDAGuard"),
    "dangling": ({"how": "dangling"}, "bad-pointer", "add", "after that tensor was freed"),
    "assert": ({"n": -1}, "assert", "assert", "n >= 0"),
    "unread": ({"threads": 2000}, "launch", "launch", "more than 1,024"),
    "checked": ({"threads": 2000, "how": "check"}, "launch", "launch", "more than 1,024"),
    "exit": ({"threads": 2000, "how": "exit"}, "launch", "launch", "more than 1,024"),
    "host goes on": ({"n": 41, "how": "item"}, "out-of-bounds", "add", "40 elements"),
}


@pytest.mark.parametrize("function", ["add_to", "add_without_the_gil"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_raised_at_the_call_and_leaves_all_working(extension, function, name):
    def call(x=ints, y=ints, n=40, threads=32, how=""):
        getattr(extension, function)(x(), y := y(), n, threads, how)
        reached.append(y)

    (changes, kind, mark, words), reached = FAULTS[name], []
    with pytest.raises(KernelFault, match=words) as caught:
        call(**changes)
    fault = caught.value
    assert (type(fault), fault.kind, reached) == (KernelFault, kind, [])
    assert (fault.file, fault.line) == line_of(mark)
    call(how="check")
    assert reached[0].tolist() == [2] * 40


def test_a_failure_that_the_extension_reads_is_its_own_to_report(extension):
    with pytest.raises(RuntimeError, match="in its own words") as caught:
        extension.add_to(ints(), ints(), 40, 2000, "own check")
    assert type(caught.value) is RuntimeError


@pytest.mark.parametrize("file", ["kernels.cu", "binding.cpp"])
def test_host_code_may_not_read_a_device_pointer(extension, file):
    peek = getattr(extension, f"peek_in_{file.partition('.')[2]}")
    with pytest.raises(KernelFault, match=r"host code reads tensor\[1\]") as caught:
        peek(ints())
    assert (caught.value.file, caught.value.line) == line_of("peek", file)
    assert peek(ints(device="cpu")) == peek(ints(device="cpu").pin_memory()) == 1


def test_the_hosts_assert_leaves_python_alive(extension):
    with pytest.raises(KernelFault, match=r"x.dim\(\) == 1") as caught:
        extension.peek_in_cpp(ints().view(2, 20))
    assert (caught.value.file, caught.value.line) == line_of("assert", "binding.cpp")


@pytest.mark.parametrize("how", ["check", "own check", ""])
def test_a_tracer_such_as_a_debuggers_goes_on_after_a_fault(extension, how):
    before, events = sys.gettrace(), []
    sys.settrace(lambda frame, event, _: events.append(frame.f_code.co_name))
    try:
        with pytest.raises(RuntimeError):
            extension.add_to(ints(), ints(), 40, 2000, how)
        reference(ints())
    finally:
        sys.settrace(before)
    assert "reference" in events


def test_the_default_stream_is_a_fault_only_beside_another(extension):
    with torch.cuda.stream(torch.cuda.Stream()):
        extension.add_to(ints(), y := ints(), 40, 32, "current stream")
        assert y.sum().item() == 80
        with pytest.raises(KernelFault, match="on the default stream") as caught:
            extension.add_to(ints(), ints(), 40, 32, "")
    assert caught.value.kind == "unsynchronized" and caught.value.line == line_of("launch")[1]


def test_torch_must_wait_for_an_extensions_own_stream(extension):
    x, y = ints(), ints()
    torch.cuda.synchronize()
    extension.add_to(x, y, 40, 32, "own stream")
    with pytest.raises(
        KernelFault, match=r"aten::add reads tensor\[0\], which the launch of `add`"
    ):
        y.add(1)
    torch.cuda.synchronize()
    assert y.sum().item() == 80


def test_not_to_wait_for_torch_is_a_warning(extension):
    x, y, stream = ints(), ints(), torch.cuda.Stream()
    for waits in (False, True):
        if waits:
            stream.wait_stream(torch.cuda.current_stream())
        with opbook.collect_faults() as faults, torch.cuda.stream(stream):
            extension.add_to(x, y, 40, 32, "current stream")
        assert {(f.kind, f.severity) for f in faults} == (
            set() if waits else {("unsynchronized", "warning")}
        )
    stream.synchronize()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.empty_like(ints()).fill_(-1),
        lambda: -ints(device="cpu").cuda(),
        lambda: torch.full((40,), -1, dtype=torch.int32).cuda(),
        lambda: torch.cat([-ints(20)] * 2, out=ints(0)),
        lambda: (-ints(39)).resize_(40).index_fill_(0, torch.tensor([39]).cuda(), -1),
    ],
)
def test_what_torch_has_written_counts_though_it_looks_like_new_memory(extension, make):
    extension.add_to(make(), y := ints(), 40, 32, "")
    assert not y.any()


def test_only_the_part_that_torch_has_written_counts(extension):
    x = torch.empty_like(ints())
    x[:30] = 1
    with pytest.raises(KernelFault, match=r"reads x\[30\], which nothing has written"):
        extension.add_to(x, ints(), 40, 32, "")


def test_a_warning_is_shown_once_and_raises_nothing(extension, capsys):
    extension.set_flag(y := ints() * 0), torch.ops.opbook_tests.set_flag(y)
    assert capsys.readouterr().err.count("opbook: warning: race in `flag`") == 1 and y[0] == 1


def test_faults_can_be_collected(extension):
    with opbook.collect_faults() as faults:
        extension.add_to(ints(), y := ints(64), 43, 32, "")
        assert [(fault.kind, fault.count) for fault in faults] == [("out-of-bounds", 3)]
    assert y[:40].tolist() == [2] * 40


def test_a_fault_goes_to_its_own_thread_and_through_backward(extension):
    def too_far(*_):
        extension.add_to(ints(), ints(), 41, 32, "")

    with ThreadPoolExecutor() as pool:
        wrong = pool.submit(too_far)
        right = pool.submit(extension.add_without_the_gil, ints(), ints(), 40, 32, "")
    assert (type(wrong.exception()), right.exception()) == (KernelFault, None)
    x = torch.ones(1, device="cuda", requires_grad=True)
    x.register_hook(too_far)
    with pytest.raises(KernelFault, match="out-of-bounds"):
        x.sum().backward()


def test_an_endless_kernel_can_be_interrupted(extension):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    y = ints()
    sender = f"sleep 0.3; kill -{signal.SIGINT:d} {os.getpid()}"
    with subprocess.Popen(sender, shell=True), pytest.raises(KeyboardInterrupt):
        extension.never_end(y)
    assert y[0] > 1


def test_trace(rows):
    x = torch.ones(64, 8, device="cuda")
    with opbook.trace() as traced:
        rows(x), rows(x.t().contiguous().t())
    by_rows, by_columns = traced.launches
    assert (by_rows.kernel, by_rows.grid) == ("sum_rows", (2, 1, 1))
    assert by_rows.arrays["x"].shape == (64, 8) and len(by_rows.accesses.where("x", "read")) == 512
    # Each warp's 8 reads touch 32 sectors or 4, and its atomic one more.
    assert (by_rows.sectors, by_columns.sectors) == (2 * (8 * 32 + 1), 2 * (8 * 4 + 1))


def test_verify(extension, rows):
    options = {"device": "cuda", "time_budget": 1, "sizes": {"N": (1, 80), "C": (1, 80)}}
    opbook.verify(rows, reference, [opbook.Input("N C", grad=False)], **options)

    def only_64(x):
        extension.add_to(x.int(), y := torch.zeros_like(x).int(), 64, 32, "")
        return y.to(x.dtype)

    with pytest.raises(opbook.VerificationError, match="out-of-bounds in `add`"):
        opbook.verify(only_64, torch.trunc, ["N"], level="forward", **options | {"sizes": None})


def test_a_dangling_pointer_is_never_blamed_on_a_tensor_that_lies_2_32_bytes_before_it(extension):
    kept = []
    for _ in range(150):  # so that the freed tensor takes each of the places in a page
        kept.append(torch.zeros(20000, dtype=torch.int32, device="cuda"))
        with pytest.raises(KernelFault, match="after that tensor was freed"):
            extension.add_to(kept[-1], kept[0], 40, 32, "dangling")
