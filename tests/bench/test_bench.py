"""The benchmark's own logic. No test here depends on how long anything takes."""

import json

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opbook import _timing, bench, load_cuda
from opbook.__main__ import main
from opbook._timing import median_times
from opbook.bench import contests, measure, operators, pooling, traffic
from opbook.bench.measure import Result
from opbook.course import traced

CPU = torch.device("cpu")


def test_the_timer_interleaves_and_reports_medians_without_the_warm_up(monkeypatch):
    times, order = {"a": [99, 1, 5, 2], "b": [99, 7, 8, 9]}, []
    monkeypatch.setattr(_timing, "_on_cpu", lambda function: function())
    functions = {name: lambda name=name: order.append(name) or times[name].pop(0) for name in times}
    assert median_times(functions, CPU, rounds=3) == {"a": 2, "b": 8}
    assert all(set(order[i : i + 2]) == {"a", "b"} for i in range(0, 8, 2))


@pytest.mark.parametrize(("value", "status"), [(1.5, 0), (2.5, 1), (float("nan"), 1)])
def test_a_missed_target_fails_the_command(value, status, monkeypatch, capsys):
    monkeypatch.setitem(bench.SUITES, "pooling", lambda _: [Result("it", value, "×", at_most=2)])
    assert main(["bench", "pooling", "--threads", str(torch.get_num_threads())]) == status
    assert ("MISSED" in capsys.readouterr().out) == bool(status)


def test_values_are_checked_before_anything_is_timed(monkeypatch):
    monkeypatch.setattr(pooling, "SHAPES", [(1, 2, 3, 4)])
    assert len(list(pooling.run(CPU))) == 5
    for module in (pooling, contests):
        monkeypatch.setattr(
            module, "median_times", lambda *_, **__: pytest.fail("a wrong kernel was timed")
        )
    monkeypatch.setattr(pooling, "directional_pool", lambda x, *_: x)
    with pytest.raises(AssertionError, match="not equal"):
        list(pooling.run(CPU))
    wrong_gradient = contests.Contest(lambda x: x + x.detach(), lambda x: 2 * x, [torch.randn(9)])
    with pytest.raises(AssertionError, match="not close"):
        operators.speedup("it", wrong_gradient, 1)


@pytest.mark.full
@pytest.mark.parametrize("name", contests.usual(CPU))
def test_each_contest_compares_like_with_like(name):
    contests.usual(CPU, 2, [(1, 3, 4, 5), (1, 2, 9), (2, 3)])[name]().check(backward=True)


@pytest.mark.parametrize(
    ("read", "written"), [(1, [9]), (2, [1]), (9, [1]), (5, [1, 1, 1]), (4, [2, 1])]
)
def test_the_limit_moves_the_bytes_that_it_is_given(read, written):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if "ones" not in str(operator):
                self.count += sum(a.numel() for a in arguments if torch.is_tensor(a))
            return operator(*arguments, **(options or {}))

    move = measure.mover(400 * read, [torch.empty(100 * size) for size in written])
    with Reads() as reads:
        assert [len(output) for output in move()] == [100 * size for size in written]
    assert reads.count == (100 * read if read >= sum(written) else 0)


@pytest.mark.full
@pytest.mark.parametrize("name", contests.usual(CPU))
def test_cuda_traffic_is_near_the_fewest_sectors_with_no_bank_conflict(name):
    """These are counts, and the same on every machine."""
    contest = contests.usual(CPU, shapes=[(1, 2, 32, 56), (1, 2, 512), (32, 256)])[name]()
    sectors, conflicts = traffic.counts(name, contest)
    assert 1 <= sectors.value <= 1.25 and conflicts.value == 0


def test_a_wasteful_kernel_has_more_than_the_fewest_sectors():
    kernel = load_cuda(
        "__global__ void k(float* y) {for (int i = 0; i < 8; ++i) y[8 * threadIdx.x + i] = 1; }"
    ).k
    launch = traced(kernel[1, 32], torch.empty(256))
    assert (launch.sectors, traffic.fewest_sectors(launch)) == (256, 32)


def test_the_results_are_written_as_json_and_as_a_chart(tmp_path, monkeypatch):
    results = [Result("it", 3, "×", at_most=2, times={"ours": 3, "eager": 5, "limit": 1})]
    monkeypatch.setitem(bench.SUITES, "pooling", lambda _: results)
    folder = tmp_path / "new folder"
    assert main(
        ["bench", "pooling", "--threads", str(torch.get_num_threads()), "--out", str(folder)]
    )
    [stored] = json.loads((folder / "bench.json").read_text(encoding="utf-8"))["suites"]["pooling"]
    assert (stored["at_most"], stored["at_least"], stored["is_met"]) == (2, None, False)
    assert stored["times"] == results[0].times
    assert (folder / "bench.png").read_bytes().startswith(b"\x89PNG")


def test_on_a_gpu_the_aim_is_a_share_of_the_limit():
    result = bench._for_a_gpu(Result("it", 9, "×", at_most=2, times={"ours": 5, "limit": 4}))
    assert (result.value, result.is_met) == (0.8, True)


@pytest.mark.parametrize(
    "arguments",
    [["bench", "nothing"], ["bench", "--threads", "0"], ["bench", "--out", __file__], []],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
