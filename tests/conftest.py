import pytest
import torch
from hypothesis import settings

import opbook
from opbook.toolchain.tools import find_nvcc

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("long", max_examples=10_000, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def device(request):
    """The CPU, or the GPU under --gpu."""
    return torch.device("cuda" if request.config.option.gpu else "cpu")


@pytest.fixture
def real_nvcc():
    try:
        return find_nvcc()
    except opbook.BuildError:
        pytest.skip("needs nvcc")


@pytest.fixture(autouse=True)
def _seed_and_threads(request):
    if threads := request.config.option.threads:
        torch.set_num_threads(threads)
    torch.manual_seed(0)


@pytest.fixture(params=["native", "sim"])
def kernels(request, device):
    """Runs the test on each kind of kernel. Returns the device for its tensors."""
    with opbook.backend(request.param):
        yield device if request.param == "native" else torch.device("cpu")
