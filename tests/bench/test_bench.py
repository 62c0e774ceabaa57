"""The benchmark's own logic. No test here depends on how long anything takes."""

import json
import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opbook import _timing, bench
from opbook.__main__ import main
from opbook._timing import median_times
from opbook.bench import contests, measure, operators, pooling, traffic
from opbook.bench.measure import Result

CPU = torch.device("cpu")


def test_the_timer_interleaves_and_reports_medians_without_the_warm_up(monkeypatch):
    times, order = {"a": [99, 1, 5, 2], "b": [99, 7, 8, 9]}, []
    monkeypatch.setattr(_timing, "_on_cpu", lambda function: function())
    functions = {name: lambda name=name: order.append(name) or times[name].pop(0) for name in times}
    assert median_times(functions, CPU, rounds=3) == {"a": 2, "b": 8}
    assert all(set(order[i : i + 2]) == {"a", "b"} for i in range(0, 8, 2))


@pytest.mark.parametrize(("value", "status"), [(1.5, 0), (2.5, 0), (4.5, 1), (float("nan"), 1)])
def test_a_figure_past_its_floor_fails_the_command(value, status, monkeypatch, capsys):
    monkeypatch.setitem(bench.SUITES, "pooling", lambda _: [Result("it", value, "×", at_most=2)])
    assert main(["bench", "pooling", "--threads", str(torch.get_num_threads())]) == status
    assert ("FAILED" in capsys.readouterr().out) == bool(status)


def test_values_are_checked_before_anything_is_timed(monkeypatch):
    monkeypatch.setattr(pooling, "SHAPES", [(1, 2, 3, 4)])
    assert len(list(pooling.run(CPU))) == 5
    for module in (pooling, contests):
        monkeypatch.setattr(
            module, "timed", lambda *_, **__: pytest.fail("a wrong kernel was timed")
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


def test_the_results_are_written_as_json_and_as_a_chart(tmp_path, monkeypatch):
    results = [Result("it", 5, "×", at_most=2, times={"ours": 5, "eager": 5, "limit": 1})]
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
    times = {"ours": 5, "limit": 4, "eager": 6, "compiled": 4.5}
    results = bench._for_a_gpu(Result("it", 9, "×", at_most=2, times=times))
    assert [(r.value, r.is_met, r.clears_the_floor) for r in results] == [
        (0.8, True, True),
        (0.9, False, True),
    ]


@pytest.mark.parametrize(("value", "clears"), [(1.1, True), (0.9, False), (float("nan"), False)])
def test_a_speedup_has_its_floor_below_its_target(value, clears):
    assert Result("it", value, "×", at_least=2).clears_the_floor == clears


@pytest.mark.full
@pytest.mark.parametrize("name", traffic.contests())
def test_cuda_traffic_is_near_the_fewest_sectors(name):
    """These are counts, and the same on every machine."""
    contest = traffic.contests([(1, 32, 16, 56), (1, 2, 512), (64, 256)])[name]()
    assert all(1 <= result.value <= 1.1 for result in traffic.counts(name, contest))


@pytest.mark.full
@pytest.mark.parametrize("name", ["SyncBatchNorm", "linear_scan", "dgmm on the right"])
def test_rows_that_are_no_multiple_of_a_pack_still_move_in_packs(name):
    contest = traffic.contests([(4, 8, 19, 19), (2, 4, 100), (64, 100)])[name]()
    assert all(1 <= result.value <= 1.1 for result in traffic.counts(name, contest))


@pytest.mark.full
def test_the_gpu_s_benchmark_runs_on_the_simulated_device_and_gives_no_figures(tmp_path):
    command = [sys.executable, "-m", "opbook"]
    command += ["run", *command, "bench", "--device", "cuda", "--out", str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    suites = json.loads((tmp_path / "bench.json").read_text(encoding="utf-8"))["suites"]
    assert tuple(suites) == bench.ON_A_GPU and " ms" not in done.stdout
    assert all(r["value"] is None and not r["times"] for found in suites.values() for r in found)


@pytest.mark.parametrize(
    "arguments",
    [["bench", "nothing"], ["bench", "--threads", "0"], ["bench", "--out", __file__], []],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
