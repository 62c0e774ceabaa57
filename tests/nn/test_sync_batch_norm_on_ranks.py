"""Real processes on loopback. Starting them takes seconds, so each start plays many scenes."""

import copy
import os
import pickle
import re
import subprocess
import sys
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import opbook
from opbook.course import on_ranks
from opbook.nn import SyncBatchNorm
from tests.helpers import ROOT
from tests.nn.norms import batch, randomized, state_of, step

pytestmark = pytest.mark.slow

SPLITS = {2: [(2, 2), (0, 4), (1, 3), (1, 1)], 3: [(1, 4, 2), (0, 2, 0)]}
SCENES = [
    *[(split, "native", (3,), {}) for splits in SPLITS.values() for split in splits],
    ((1, 3), "native", (3, 4, 5), {"momentum": None}),
    ((1, 3), "native", (2050,), {"affine": False}),
    ((0, 3), "sim", (3, 5), {}),
    ((2, 1, 3), "sim", (3, 5), {"track_running_stats": False}),
    ((2, 0, 3), "reference", (3, 5), {}),
]


def layer(kind=SyncBatchNorm, channels=3, **settings):
    return randomized(kind(channels, dtype=torch.float64, **settings))


def network():
    torch.manual_seed(0)
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3), nn.BatchNorm1d(3)
    return randomized(nn.Sequential(*layers)).double()


def two_steps(module, x, upstream):
    step(module, 2 * x, upstream)
    return step(module, x, upstream)


def error_of(function, *arguments):
    try:
        function(*arguments)
    except (RuntimeError, ValueError) as error:
        return str(error)


def play(rank):
    world, seen = dist.get_world_size(), {}
    for index, (split, backend, shape, settings) in enumerate(SCENES):
        if len(split) == world:
            x, upstream = (t.split(split)[rank] for t in batch(sum(split), *shape))
            with opbook.backend(backend):
                seen[index] = two_steps(layer(channels=shape[0], **settings), x, upstream)

    x, upstream = (t.chunk(world)[rank] for t in batch(2 * world, 3))
    seen["empty"] = step(layer(), x[:0])
    seen["single"] = error_of(layer(), x[: rank == 0])
    with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gather:
        step(layer(), x)
        layer()(x).sum().backward()  # no rank wants x's gradient
    seen["collectives"] = gather.call_count
    leaf = x.clone().requires_grad_(rank == 0)
    layer()(leaf).backward(upstream)
    seen["one wants x"] = leaf.grad
    if rank == 0:
        seen["eval"] = step(layer().eval(), x)  # with a layer that the others never make
    seen["large mean"] = SyncBatchNorm(1)(1e4 + rank + torch.randn(500, 1)).detach()

    parallel = DistributedDataParallel(SyncBatchNorm.convert_sync_batchnorm(network()))
    seen["parallel"] = two_steps(parallel, x, upstream)
    compiled = torch.compile(SyncBatchNorm.convert_sync_batchnorm(network()), backend="eager")
    seen["compiled"] = step(compiled, x, upstream)

    group = dist.new_group([0, world - 1])
    grouped = layer(process_group=group if rank != 1 or world == 2 else None)
    twin, stored = copy.deepcopy(grouped), pickle.loads(pickle.dumps(grouped))
    if grouped.process_group:
        seen["group"] = step(grouped, x, upstream), step(twin, x, upstream)
        seen["pickled"] = error_of(stored, x)
    seen["skips"] = [skip_a_layer(rank, x, width) for width in (3, 5)]
    with opbook.backend("reference"):
        seen["skips"].append(skip_a_layer(rank, x, 3))
    seen["no graph"] = error_of(layer(affine=False), leaf)
    return seen


def skip_a_layer(rank, x, width):
    first = layer()
    second = copy.deepcopy(first) if width == 3 else layer(channels=width)
    error = error_of(first, x) if rank else error_of(second, x.new_ones(2, width))
    return error, state_of(first)["buffers"]


@pytest.fixture(scope="module")
def seen():
    for backend in ("native", "sim"):  # built once, and not by each rank in turn
        with opbook.backend(backend):
            layer()(batch(2, 3)[0])
    return {world: on_ranks(world, play) for world in SPLITS}


def assert_joined(ranks, expected, parameters=sum):
    for name in ("y", "x"):
        assert_close(torch.cat([rank[name] for rank in ranks]), expected[name])
    gradients = zip(*(rank["parameters"] for rank in ranks), strict=True)
    assert_close([parameters(parts) for parts in gradients], expected["parameters"])
    assert_close([rank["buffers"] for rank in ranks], [expected["buffers"]] * len(ranks))
    assert_close(ranks[0]["buffers"], ranks[-1]["buffers"], rtol=0, atol=0)


@pytest.mark.parametrize("index", range(len(SCENES)), ids=map(str, SCENES))
def test_any_split_equals_the_joined_batch(seen, index):
    split, _, shape, settings = SCENES[index]
    plain = layer(nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d, shape[0], **settings)
    expected = two_steps(plain, *batch(sum(split), *shape))
    assert_joined([rank[index] for rank in seen[len(split)]], expected)


@pytest.mark.parametrize("world", SPLITS)
class TestOnRanks:
    def test_no_samples_change_nothing_and_one_is_refused_by_all(self, seen, world):
        for rank in seen[world]:
            assert_close(rank["empty"]["buffers"], list(layer().buffers()))
            assert not any(gradient.any() for gradient in rank["empty"]["parameters"])
            assert "more than 1 value per channel" in rank["single"]

    def test_one_collective_a_pass_and_none_that_no_rank_needs(self, seen, world):
        assert [rank["collectives"] for rank in seen[world]] == [3] * world
        expected = step(layer(nn.BatchNorm1d), *batch(2 * world, 3))
        assert_close(seen[world][0]["one wants x"], expected["x"][:2])
        assert all("rank 1 cannot" in rank["no graph"] for rank in seen[world])

    def test_eval_on_one_rank_waits_for_no_one(self, seen, world):
        expected = step(layer(nn.BatchNorm1d).eval(), batch(2 * world, 3)[0][:2])
        assert_close(seen[world][0]["eval"], expected)

    def test_a_large_mean(self, seen, world):
        y = torch.cat([rank["large mean"] for rank in seen[world]])
        assert y.std(correction=0) == pytest.approx(1, abs=1e-4) and y.mean().abs() < 1e-5

    def test_inside_distributed_data_parallel_and_under_compile(self, seen, world):
        expected = two_steps(network(), *batch(2 * world, 3))
        assert_joined([rank["parallel"] for rank in seen[world]], expected)
        expected = step(network(), *batch(2 * world, 3))
        assert_joined([rank["compiled"] for rank in seen[world]], expected)

    def test_a_group_survives_a_copy_and_a_pickle_asks_for_it(self, seen, world):
        members = seen[world][0], seen[world][-1]
        rows = [0, 1, 2 * world - 2, 2 * world - 1]
        expected = step(layer(nn.BatchNorm1d), *(t[rows] for t in batch(2 * world, 3)))
        for which in (0, 1):
            assert_joined([rank["group"][which] for rank in members], expected)
        assert f"of the ranks [0, {world - 1}]" in members[0]["pickled"]

    def test_a_skipped_layer_is_an_error_on_every_rank(self, seen, world):
        for rank in seen[world]:
            for error, buffers in rank["skips"]:
                assert "train the same ones in the same order" in error
                assert_close(buffers, list(layer().buffers()))


def lose_rank_1(rank):
    x, outcomes = batch(2, 3)[0], []
    for seconds, dies in [(1, False), (200, True)]:
        patient = dist.new_group()
        norm = layer(process_group=patient)
        norm(x)
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=seconds), patient)
        before = state_of(norm)
        if rank == 1 and dies:
            os._exit(0)
        outcomes.append((error_of(norm, x[:, :2] if rank else x), before, state_of(norm)))
    return outcomes


def test_a_rank_that_raises_or_dies_hangs_no_other():
    (raised, died), _ = on_ranks(2, lose_rank_1, seconds=100)
    assert re.search("[Tt]imed out", raised[0]) and re.search("closed|reset", died[0])
    for _, before, after in (raised, died):
        assert_close(before, after, rtol=0, atol=0)


def test_on_ranks_reports_the_first_error_and_ends_the_rest():
    with pytest.raises(RuntimeError, match=r"(?s)Rank 1 raised.*ZeroDivisionError"):
        on_ranks(2, lambda rank: 1 / (rank - 1) and dist.barrier())


@pytest.mark.full
def test_the_training_script_learns_under_torchrun():
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [*launcher, "--nproc-per-node=2", ROOT / "examples" / "train_across_ranks.py"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | loopback | {"PYTHONPATH": str(ROOT / "lib")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"(\d+)% right, with 2 ranks", done.stdout)[1]) >= 90
