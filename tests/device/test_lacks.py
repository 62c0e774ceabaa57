"""What the simulated device lacks is an error that names it, and it never passes for a GPU."""

import pytest
import torch
import torch.distributed as dist

from opbook.__main__ import main
from opbook.course import time_on_gpu

pytestmark = pytest.mark.simulated


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: torch.cuda.CUDAGraph(), "CUDA graphs"),
        (lambda x: torch.cuda.make_graphed_callables(torch.sin, (x,)), "CUDA graphs"),
        (
            lambda x: dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1),
            "NCCL",
        ),
        (lambda x: torch.compile(lambda x: x.sin() + 1)(x), "Inductor's GPU code"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "quantized tensors"),
        (lambda x: torch.nested.nested_tensor([x, x[:1]]).sin(), "nested tensors"),
        (lambda x: torch.batch_norm_stats(x, 1e-5), "aten::batch_norm_stats"),
        (lambda x: x.untyped_storage()._share_cuda_(), "sharing tensors between processes"),
        (lambda x: torch.cuda.current_blas_handle(), "getCurrentBlasHandle"),
    ],
)
def test_it_is_named(call, name):
    with pytest.raises(RuntimeError, match=f"The simulated GPU lacks .*{name}"):
        call(torch.ones(2, 2, device="cuda"))


def test_its_times_are_never_given_as_a_gpus(capsys):
    assert "simulated" in torch.cuda.get_device_name()
    time_on_gpu(lambda: pytest.fail("nothing is to be timed"))
    assert capsys.readouterr().out == "These are timed only where there is a GPU.\n"
    assert (
        main(["bench", "calls", "--device", "cuda", "--threads", str(torch.get_num_threads())]) == 0
    )
    report = capsys.readouterr().out
    assert "simulated" in report and report.count(" ran\n") == 2 and "µs" not in report


@pytest.mark.filterwarnings("error:.*CUDA")
def test_the_profiler_gives_no_time_to_the_device(capfd):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.ones(2, device="cuda").sin()
    assert {event.device_time_total for event in profile.key_averages()} == {0}
    assert "Failed to record" not in capfd.readouterr().err


def test_inductor_runs_a_graph_that_needs_no_code_of_its_own():
    x = torch.randn(3, 3, device="cuda")
    assert torch.equal(torch.compile(lambda x: x @ x, mode="reduce-overhead")(x), x @ x)


def test_new_memory_is_not_zeros():
    assert torch.empty(5, device="cuda").isnan().all()
