"""The benchmark's own logic. No test here depends on how long anything takes."""

import pytest
import torch

from opbook import bench
from opbook.__main__ import main
from opbook.bench import measure, pooling
from opbook.bench.measure import Result, race

CPU = torch.device("cpu")


def test_a_race_interleaves_and_reports_medians_without_the_warm_up(monkeypatch):
    times, order = {"a": [99, 1, 5, 2], "b": [99, 7, 8, 9]}, []
    monkeypatch.setattr(measure, "_on_cpu", lambda function: function())
    functions = {name: lambda name=name: order.append(name) or times[name].pop(0) for name in times}
    assert race(functions, CPU, rounds=3) == {"a": 2, "b": 8}
    assert all(set(order[i : i + 2]) == {"a", "b"} for i in range(0, 8, 2))


@pytest.mark.parametrize(("value", "status"), [(1.5, 0), (2.5, 1), (float("nan"), 1)])
def test_a_missed_target_fails_the_command(value, status, monkeypatch, capsys):
    monkeypatch.setitem(bench.SUITES, "pooling", lambda _: [Result("it", value, "×", at_most=2)])
    assert main(["bench", "pooling", "--threads", str(torch.get_num_threads())]) == status
    assert ("MISSED" in capsys.readouterr().out) == bool(status)


def test_values_are_checked_before_anything_is_timed(monkeypatch):
    monkeypatch.setattr(pooling, "SHAPES", [(1, 2, 3, 4)])
    assert len(list(pooling.run(CPU))) == 5
    monkeypatch.setattr(pooling, "race", lambda *_, **__: pytest.fail("a wrong kernel was timed"))
    monkeypatch.setattr(pooling, "directional_pool", lambda x, *_: x)
    with pytest.raises(AssertionError, match="not equal"):
        list(pooling.run(CPU))


@pytest.mark.parametrize("arguments", [["bench", "nothing"], ["bench", "--threads", "0"], []])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
