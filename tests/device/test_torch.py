"""What scripts ask of `cuda`. These hold on a GPU too, and `make test-gpu` runs them there."""

import copy
import gc
import io
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.gpu


@pytest.fixture
def second():
    """The last device, which is the only one on a machine with one GPU."""
    return torch.device("cuda", torch.cuda.device_count() - 1)


def network():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=4)]
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 2))


def test_the_ways_onto_a_device(second):
    x = torch.arange(4.0)
    moved = [
        x.cuda(),
        x.to("cuda"),
        x.type(torch.cuda.FloatTensor),
        x.pin_memory().cuda(None, True),
    ]
    moved += [torch.cuda.FloatTensor([0, 1, 2, 3]), torch.tensor(x.tolist(), device="cuda")]
    for tensor in moved:
        assert str(tensor.device) == "cuda:0" and tensor.type() == "torch.cuda.FloatTensor"
        assert tensor.tolist() == [0, 1, 2, 3] and isinstance(tensor, torch.cuda.FloatTensor)
    assert torch.cuda.LongTensor(2, 3).shape == (2, 3) and not isinstance(x, torch.cuda.FloatTensor)
    assert x.cuda().to(second, torch.half).device == second
    with torch.cuda.device(second):
        assert torch.ones(1, device="cuda").device == second
    assert (moved[0].to(second) + 1).device == second and torch.cuda.current_device() == 0
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cuda


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_storages():
    storage = torch.Storage(6).cuda()
    x = torch.cuda.FloatTensor(storage).fill_(2)
    assert storage.is_cuda and storage.tolist() == [2] * 6
    storage.resize_(100)
    assert x.untyped_storage().nbytes() == 400 and x.tolist() == [2] * 6
    storage.resize_(0)
    assert x.untyped_storage().nbytes() == 0
    assert torch.UntypedStorage([1, 2], device="cuda").tolist() == [1, 2]
    assert x.set_().is_cuda and x.untyped_storage().device == x.device


def test_views_and_results_written_in_place():
    x = torch.zeros(3, 4, device="cuda")
    x.t()[1].add_(1)
    x[torch.tensor([0])] = 5
    assert x.sum().item() == 22
    out = x.new_empty(0)
    view = out.view(0)
    assert torch.add(x, 1, out=out) is out and out.shape == (3, 4) and out.sum().item() == 34
    assert view.untyped_storage().data_ptr() == out.data_ptr()
    assert x.resize_(5, 4)[0].tolist() == [5] * 4
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        x.view(-1)[1:].add_(x.view(-1)[:-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: x + y, "found at least two devices, cuda:0 and cpu!"),
        (lambda x, y: y.add_(x), "Expected all tensors to be on the same device"),
        (lambda x, y: x @ y, "mat2 is on cpu, different from other tensors on cuda:0"),
        (lambda x, y: torch.cat([x, y]), "Expected all tensors to be on the same device"),
        (lambda x, y: y[x.long()], r"indices should be either on cpu .* tensor \(cpu\)"),
        (lambda x, y: x.normal_(generator=torch.Generator()), "Expected a 'cuda' device type"),
        (lambda x, y: x.numpy(), "can't convert cuda:0 device type tensor to numpy"),
        (lambda x, y: x.to("cuda:15"), "invalid device ordinal"),
        (lambda x, y: x.long() @ x.long(), "not implemented for 'Long'"),
        (lambda x, y: nn.Conv1d(2, 2, 1)(x), r"\(torch.cuda.FloatTensor\) and weight type"),
    ],
)
def test_refusals_are_torchs_own(call, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        call(torch.ones(2, 2, device="cuda"), torch.ones(2, 2))


def test_a_cpu_scalar_is_no_mixing():
    assert (torch.ones(2, device="cuda") * torch.tensor(3.0)).tolist() == [3, 3]


def test_an_operator_with_only_a_cpu_kernel_refuses():
    with torch.library._scoped_library("only_cpu", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: 2 * x, "CPU")
        with pytest.raises(NotImplementedError, match="'CUDA' backend"):
            torch.ops.only_cpu.twice(torch.ones(1, device="cuda"))


def test_seeds_and_generators():
    def draw(**options):
        return torch.rand(9, device="cuda", **options)

    torch.manual_seed(5)
    on_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, dropped = draw(), nn.functional.dropout(torch.ones(99, device="cuda"))
    assert torch.equal(on_cpu, torch.get_rng_state()) and state.numel() == 16
    assert not torch.equal(first.cpu(), torch.rand(9)) and not torch.equal(first, draw())
    assert set(dropped.tolist()) == {0, 2} and torch.cuda.initial_seed() == 5
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, draw())
    assert torch.equal(first, draw(generator=torch.Generator("cuda").manual_seed(5)))


def test_a_checkpoint_draws_the_same_dropout_again():
    x = torch.ones(99, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: nn.functional.dropout(x) * x, x, use_reentrant=False)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_streams_and_events():
    stream, (start, end) = torch.cuda.Stream(), (torch.cuda.Event(True) for _ in range(2))
    assert torch.cuda.current_stream() == torch.cuda.default_stream() != stream
    start.record()
    x = torch.ones(9, device="cuda")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        assert torch.cuda.current_stream().cuda_stream == stream.cuda_stream != 0
        seen = []
        thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_stream()))
        thread.start(), thread.join()
        y = x + 1
        x.record_stream(stream)
        end.record()
    end.synchronize()
    assert seen == [torch.cuda.default_stream()] and end.query() and stream.query()
    assert start.elapsed_time(end) > 0 and y.sum().item() == 18
    assert torch.cuda.Stream(priority=-1).priority == -1
    assert torch.cuda.ExternalStream(stream.cuda_stream).cuda_stream == stream.cuda_stream


def test_memory_statistics():
    gc.collect()  # or earlier tests' tensors may go in the midst of this one
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x = torch.ones(1000, device="cuda")
    assert torch.cuda.memory_allocated() - before == 4096
    y = x.sin()
    del x, y
    assert torch.cuda.memory_allocated() == before == torch.cuda.max_memory_allocated() - 8192
    assert torch.cuda.memory_reserved() >= before and "Allocated" in torch.cuda.memory_summary()
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total == torch.cuda.get_device_properties(0).total_memory
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        torch.empty(total + 1, dtype=torch.uint8, device="cuda")


OPTIMIZERS = [(torch.optim.SGD, {"momentum": 0.9}), (torch.optim.RMSprop, {})]
OPTIMIZERS += [(torch.optim.AdamW, {how: True}) for how in ("foreach", "fused")]


@pytest.mark.parametrize(("optimizer", "options"), OPTIMIZERS)
def test_training_follows_the_cpu(optimizer, options):
    def trained(model, x):
        stepper = optimizer(model.parameters(), lr=0.01, **options)
        for _ in range(2):
            stepper.zero_grad()
            nn.functional.cross_entropy(model(x), x.new_zeros(4, dtype=torch.long)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            stepper.step()
        return model(x).cpu()

    model, x = network().double(), torch.randn(4, 3, 8, 8, dtype=torch.double)
    assert_close(trained(copy.deepcopy(model).cuda(), x.cuda()), trained(model, x))


def test_sparse_gradients_follow_the_cpu():
    def trained(table):
        stepper = torch.optim.SparseAdam(table.parameters())
        table(torch.tensor([1, 1, 3], device=table.weight.device)).square().sum().backward()
        stepper.step()
        return table.weight.cpu(), table.weight.grad.cpu().to_dense()

    table = nn.Embedding(5, 2, sparse=True)
    assert_close(trained(copy.deepcopy(table).cuda()), trained(table))


@pytest.mark.parametrize(
    "make",
    [nn.LSTM, nn.GRU, nn.RNN, nn.RMSNorm, lambda a, b: nn.TransformerEncoderLayer(a, 2, b, 0)],
)
def test_layers_that_take_another_path_on_cuda(make):
    def results(layer, x):
        y = layer(x)[0]
        return [y, *torch.autograd.grad(y.square().sum(), [*layer.parameters()])]

    layer, x = make(4, 6).double(), torch.randn(3, 2, 4, dtype=torch.double)
    assert_close(
        results(copy.deepcopy(layer).cuda(), x.cuda()), results(layer, x), check_device=False
    )


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(
    "function", [nn.AvgPool3d(2), lambda x: torch.view_as_real(torch.fft.rfft(x).sin())]
)
def test_half_precision_that_the_cpu_lacks(function):
    x = torch.rand(1, 2, 2, 4).half() / 4
    assert_close(function(x.cuda()).cpu(), function(x.float()).half(), rtol=5e-3, atol=2e-3)


def test_autocast_and_the_scaler():
    model, x = network().cuda(), torch.randn(4, 3, 8, 8, device="cuda")
    stepper, scaler = (
        torch.optim.SGD(model.parameters(), 0.1),
        torch.amp.GradScaler("cuda", 2.0**40),
    )
    before = model[0].weight.clone()
    for scale, is_skipped in ((None, True), (8.0, False)):
        if scale:
            scaler.update(scale)
        stepper.zero_grad()
        with torch.autocast("cuda"):
            y = model(x)
            chances = y.log_softmax(1)
        assert (y.dtype, chances.dtype) == (torch.half, torch.float)
        scaler.scale(-chances[:, 0].mean()).backward()
        scaler.step(stepper), scaler.update()
        assert torch.equal(model[0].weight, before) == is_skipped


def test_saving_and_loading(second):
    x = torch.arange(6.0, device=second)
    for options in ({}, {"_use_new_zipfile_serialization": False}):
        torch.save([x, x[2:]], file := io.BytesIO(), **options)
        whole, part = torch.load(io.BytesIO(file.getvalue()))
        assert whole.device == second and part.add_(1).tolist() == whole[2:].tolist() == [
            3,
            4,
            5,
            6,
        ]
        assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0].is_cpu
    assert_close(pickle.loads(pickle.dumps(x)), x)
    assert_close(torch.from_dlpack(x.cuda(0)), x.cuda(0))


def test_a_loader_with_workers_pins_its_batches():
    loader = DataLoader(TensorDataset(torch.arange(8.0)), 4, num_workers=1, pin_memory=True)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() for batch in batches) and not torch.ones(1).is_pinned()
    assert sum(batch.cuda(non_blocking=True).sum().item() for batch in batches) == 28


def test_gradcheck_and_opcheck():
    x = torch.randn(3, dtype=torch.double, device="cuda", requires_grad=True)
    assert torch.autograd.gradcheck(torch.erf, x, check_forward_ad=True, check_batched_grad=True)
    assert set(torch.library.opcheck(torch.ops.aten.sin.default, (x,)).values()) == {"SUCCESS"}


def test_data_parallel(second):
    layer, x, seen = nn.Linear(3, 2), torch.randn(5, 3), set()
    parallel = nn.DataParallel(copy.deepcopy(layer).cuda(), [0, second.index])
    parallel.module.register_forward_hook(lambda _, inputs, y: seen.add(y.device))
    for model in (layer, parallel):
        model(x).square().sum().backward()
    assert seen == {torch.device("cuda:0"), second}
    assert_close(parallel.module.weight.grad.cpu(), layer.weight.grad)


def test_the_profiler_and_its_marks_run():
    with torch.profiler.profile() as profile, torch.cuda.nvtx.range("step"):
        torch.ones(2, device="cuda").sin()
    assert "aten::sin" in profile.key_averages().table(sort_by="cuda_time_total")
