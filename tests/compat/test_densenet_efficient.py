import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from opbook.compat.models.densenet_efficient import _EfficientDensenetBottleneck, _SharedAllocation
from tests.nn.norms import randomized, state_of

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("storage", [int, torch.Storage, torch.UntypedStorage])
def test_the_originals_case(storage, is_training, kernels):
    layers = nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1, bias=False)
    plain = randomized(nn.Sequential(*layers)).to(kernels).train(is_training)
    allocations = [_SharedAllocation(storage(288)) for _ in range(2)]
    ours = _EfficientDensenetBottleneck(*allocations, 8, 4).to(kernels).train(is_training)
    state = {"norm_" + k: v for k, v in plain[0].state_dict().items() if v.dim()}
    ours.load_state_dict(state | {"conv_weight": plain[2].weight})

    inputs = [torch.randn(4, c, 4, 4, device=kernels, requires_grad=True) for c in (6, 2)]
    upstream = torch.randn(4, 4, 4, 4, device=kernels)
    outputs = ours(inputs), plain(torch.cat(inputs, 1))
    assert_close(*outputs)
    leaves = ([*inputs, *module.parameters()] for module in (ours, plain))
    assert_close(*map(torch.autograd.grad, outputs, leaves, [upstream] * 2), rtol=1e-4, atol=1e-5)
    assert_close(state_of(ours)["buffers"], state_of(plain)["buffers"][:2])
    assert kernels.type != "cpu" or allocations[0].storage.nbytes() == 4 * 512


def test_allocations_only_grow_and_stay_shared_in_a_copy():
    shared = _SharedAllocation(10)
    assert shared.resize_(4).storage.size() == 10 and shared.resize_(20).storage.size() == 20
    layers = [_EfficientDensenetBottleneck(shared, shared, 400, 2) for _ in range(2)]
    first, second = copy.deepcopy(layers)
    assert first.shared_allocation_1 is second.shared_allocation_1 is not shared
    assert 0 <= first.norm_weight.min() < 0.1 and 0.9 < first.norm_weight.max() <= 1
    assert 0.045 < first.conv_weight.abs().max() <= 0.05 and not first.norm_bias.any()
    with pytest.raises(TypeError, match="a torch storage or an int"):
        _SharedAllocation(torch.ones(3))
