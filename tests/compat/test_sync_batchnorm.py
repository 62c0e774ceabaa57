"""Replicas in threads. They are two CPUs, or under --gpu the first GPU twice."""

import copy
import faulthandler
import pickle
import weakref
from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import opbook
from opbook.compat import sync_batchnorm as sbn
from opbook.compat.sync_batchnorm import DataParallelWithCallback, SynchronizedBatchNorm1d
from opbook.compat.sync_batchnorm.unittest import TorchTestCase
from opbook.ops._backend import current_backend
from tests.nn.norms import batch, randomized, step


@pytest.fixture(autouse=True)
def _plus_mode_and_no_hang():
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    sbn.set_sbn_eps_mode("plus")
    yield
    sbn.set_sbn_eps_mode("clamp")
    faulthandler.cancel_dump_traceback_later()


def parallel(module, device="cpu", replicas=2):
    ids = ["cpu" if torch.device(device).type == "cpu" else 0] * replicas
    return DataParallelWithCallback(module.to(device), device_ids=ids)


def pair(plain, device="cpu", replicas=2):
    plain = randomized(plain).to(device)
    return parallel(sbn.convert_model(copy.deepcopy(plain)), device, replicas), plain


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("shape", [(16, 10), (16, 10, 16, 16)], ids=str)
def test_the_originals_cases(shape, affine, is_training, kernels):
    sbn.set_sbn_eps_mode("clamp")
    kind = nn.BatchNorm1d if len(shape) == 2 else nn.BatchNorm2d
    x, upstream = (t.to(kernels) for t in batch(*shape, dtype=torch.float32))
    got, expected = (
        step(m.train(is_training), x, upstream) for m in pair(kind(10, affine=affine), kernels)
    )
    for name in ("y", "x"):
        TorchTestCase().assertTensorClose(got[name], expected[name])
    assert_close(got, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(("size", "replicas"), [(5, 2), (7, 3), (2, 3), (1, 2)])
def test_a_network_with_uneven_shards_and_a_layer_used_twice(size, replicas, backend, device):
    twice = nn.BatchNorm3d(2, momentum=None)
    layers = (
        twice,
        nn.Conv3d(2, 2, 1),
        nn.Tanh(),
        nn.BatchNorm3d(2, track_running_stats=False),
        twice,
    )
    ours, plain = pair(nn.Sequential(*layers).double(), device, replicas)
    for scale in (1, 2):
        x = scale * batch(size, 2, 2, 1, 3)[0].to(device)
        with opbook.backend(backend):
            assert_close(step(ours, x), step(plain, x))


def test_clamp_floors_the_variance_but_only_while_replicas_train_together(kernels):
    sbn.set_sbn_eps_mode("clamp")
    x, upstream = (t.to(kernels) for t in batch(6, 2))
    x = (x * x.new_tensor([0.01, 1])).requires_grad_()
    ours, plain = pair(nn.BatchNorm1d(2, eps=0.1).double(), kernels)
    y = (x - x.mean(0)) / x.var(0, correction=0).clamp(min=0.1).sqrt() * plain.weight + plain.bias
    y.backward(upstream)
    gradients = {"y": y, "x": x.grad, "parameters": [plain.weight.grad, plain.bias.grad]}
    assert_close(step(ours, x, upstream), step(plain, x, upstream) | gradients)
    assert_close(step(ours.module, x), step(plain, x))
    assert_close(step(ours.eval(), x), step(plain.eval(), x))
    with pytest.raises(ValueError, match="'clamp' or 'plus'"):
        sbn.set_sbn_eps_mode("both")


class Wayward(nn.Module):
    """One replica does something else than run both layers."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.BatchNorm1d(3).double(), nn.BatchNorm1d(3).double()
        self.copy_id = 0

    def __data_parallel_replicate__(self, ctx, copy_id):
        self.copy_id = copy_id

    def forward(self, x, culprit=None, deed=None):
        return deed(self, x) if self.copy_id == culprit else self.second(self.first(x))


@pytest.mark.parametrize("culprit", [0, 2])
@pytest.mark.parametrize(
    ("deed", "error", "message"),
    [
        (lambda self, x: 1 / 0, ZeroDivisionError, "division"),
        (lambda self, x: self.first(x[:, :2]), ValueError, "must have 3 channels"),
        (lambda self, x: x, RuntimeError, "has skipped this layer"),
        (lambda self, x: self.second(x), RuntimeError, "at another layer"),
        (lambda self, x: self.first.eval()(x), RuntimeError, "has skipped this layer"),
    ],
)
def test_a_wayward_replica_is_an_error_and_the_next_step_works(
    culprit, deed, error, message, device
):
    ours, plain = pair(Wayward(), device, replicas=3)
    x = batch(6, 3)[0].to(device)
    with pytest.raises(error, match=message):
        ours(x, culprit=culprit, deed=deed)
    assert_close(step(ours, x), step(plain, x))


def test_an_error_in_a_hook_or_in_the_joined_work_reaches_the_caller():
    ours, _ = pair(Wayward())
    with pytest.raises(ValueError, match="more than 1 value"):
        ours(batch(1, 3)[0])
    ours.module.register_forward_pre_hook(lambda module, _: {1: None}[module.copy_id])
    with pytest.raises(KeyError):
        ours(batch(4, 3)[0])
    assert ours.module.first.num_batches_tracked == 0


def test_a_checkpointed_layer_is_an_error_and_no_hang(device):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    ours, _ = pair(Checkpointed(nn.BatchNorm1d(3), nn.Tanh()).double(), device)
    with pytest.raises(RuntimeError, match="cannot be inside `checkpoint`"):
        step(ours, batch(4, 3)[0].to(device))


def test_a_module_that_calls_itself_and_has_a_compiled_part():
    class Recursive(nn.Sequential):
        def forward(self, x, depth=1):
            return self(x, 0) * self(x.sin(), 0) if depth else self[0](x)

    ours, plain = pair(Recursive(nn.Sequential(nn.BatchNorm1d(3))).double())
    ours.module[0].compile(backend="eager")
    for size in range(4, 14):
        assert_close(step(ours, batch(size, 3)[0]), step(plain, batch(size, 3)[0]))


def test_callbacks_come_in_order_with_one_context_for_each_submodule(device):
    calls = []

    class Told(nn.Identity):
        def __data_parallel_replicate__(self, ctx, copy_id):
            calls.append((copy_id, ctx, weakref.ref(self)))

    parallel(nn.Sequential(Told(), Told()), device)(torch.ones(2, 1, device=device))
    ids, contexts, replicas = zip(*calls, strict=True)
    assert ids == (0, 0, 1, 1) and contexts[:2] == contexts[2:] and contexts[0] is not contexts[1]
    assert [replica() for replica in replicas] == [None] * 4


def test_replicas_get_the_callers_modes_and_nested_arguments():
    Pair, seen = namedtuple("Pair", "rows total"), set()

    class Probe(nn.Module):
        def forward(self, parts, *, scale):
            modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
            seen.add((*modes, (parts["x"] @ parts["x"].T).dtype, current_backend()))
            return {"pair": Pair(scale * parts["x"], parts["x"].sum()), "nothing": None}

    x = torch.arange(3.0)[:, None]
    with torch.inference_mode(), torch.autocast("cpu", torch.float16), opbook.backend("sim"):
        got = parallel(Probe())({"x": x}, scale=2)
    assert_close(got, {"pair": Pair(2 * x, torch.tensor([1.0, 2.0])), "nothing": None})
    assert seen == {(False, True, torch.float16, "sim")}


def test_copies_and_pickles_train_alike_and_apart():
    ours, plain = pair(nn.BatchNorm1d(3).double())
    x = batch(4, 3)[0]
    step(ours, x), step(plain, x)
    twins = [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))]
    assert_close([step(module, x) for module in (*twins, ours)], [step(plain, x)] * 3)


class OnTwoCpus(nn.DataParallel):
    """A user's own subclass. It borrows the steps that PyTorch has only for GPUs."""

    __init__, scatter = DataParallelWithCallback.__init__, DataParallelWithCallback.scatter
    gather, parallel_apply = (
        DataParallelWithCallback.gather,
        DataParallelWithCallback.parallel_apply,
    )

    def replicate(self, module, device_ids):
        return sbn._on_cpu.replicate(module, len(device_ids))


@pytest.mark.parametrize("patch", [sbn.patch_replication_callback, sbn.convert_model])
def test_an_existing_data_parallel_can_be_patched(patch, device):
    plain, x = nn.BatchNorm1d(3).double().to(device), batch(4, 3)[0].to(device)
    layer = SynchronizedBatchNorm1d(3).double().to(device)
    ours = nn.DataParallel(layer, [0, 0]) if x.is_cuda else OnTwoCpus(layer, ["cpu", "cpu"])
    assert not torch.allclose(copy.deepcopy(ours)(x), copy.deepcopy(plain)(x))
    patch(ours)
    twin = copy.deepcopy(ours)
    assert_close([step(ours, x), step(twin, x)], [step(plain, x)] * 2)


def test_the_layers_are_torchs_in_all_but_training():
    assert type(sbn.convert_model(nn.DataParallel(nn.BatchNorm2d(1)))) is DataParallelWithCallback
    with pytest.raises(KeyError), sbn.patch_sync_batchnorm():
        made = [nn.BatchNorm1d(2), nn.BatchNorm2d(2), nn.BatchNorm3d(2, 0.5, 0.2, False)]
        raise KeyError
    assert [type(m).__name__ for m in made] == [f"SynchronizedBatchNorm{n}d" for n in (1, 2, 3)]
    assert nn.BatchNorm2d is nn.modules.batchnorm.BatchNorm2d
    assert (made[2].eps, made[2].momentum, made[2].weight) == (0.5, 0.2, None)
    randomized(made[0]).reset_parameters()
    assert_close(made[0].state_dict(), nn.BatchNorm1d(2).state_dict())
    with pytest.raises(ValueError, match="expected 4D input"):
        made[1](torch.ones(2, 2))
    with pytest.raises(ValueError, match="all CPUs or all GPUs"):
        DataParallelWithCallback(made[0], ["cpu", 0])
    with pytest.raises(TypeError, match=r"must be an nn\.DataParallel"):
        sbn.patch_replication_callback(made[0])
    with pytest.raises(AssertionError, match="differ by up to 1"):
        TorchTestCase().assertTensorClose(torch.zeros(1), torch.ones(1))
