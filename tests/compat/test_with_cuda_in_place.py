"""Tests in the manner of the five originals' own, which call `.cuda()` on everything."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable, gradcheck
from torch.testing import assert_close

from opbook.compat import pyinn
from opbook.compat.functions.dynamic_avg_pooling import dynamic_avg_pooling
from opbook.compat.layers.conv4 import TopLeftPool
from opbook.compat.models.densenet_efficient import _EfficientDensenetBottleneck, _SharedAllocation
from opbook.compat.sync_batchnorm import DataParallelWithCallback, SynchronizedBatchNorm2d

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:TypedStorage")]


def leaf(*shape):
    return Variable(torch.rand(*shape).double().cuda(), requires_grad=True)


def test_landmark_pooling():
    guide = torch.zeros(1, 1, 5, 5).double()
    guide[..., 2, 2] = 1
    x = (1 - guide).requires_grad_()
    TopLeftPool()(x.cuda(), guide.cuda()).sum().backward()
    assert x.grad[0, 0, 2].tolist() == [1, 2, 0, 1, 1]
    assert gradcheck(TopLeftPool(), (leaf(2, 1, 3, 4), leaf(2, 1, 3, 4)))


def test_dynamic_average_pooling():
    f, z, start = leaf(2, 3, 4), leaf(2, 3, 4), leaf(2, 3)
    h = start
    for step in range(4):
        h = f[..., step] * h + z[..., step]
    assert_close(dynamic_avg_pooling(f, z, start)[..., -1], h)
    assert gradcheck(dynamic_avg_pooling, (f, z, start))


def test_pyinn():
    x = torch.randn(2, 3, 4, 4).type(torch.cuda.FloatTensor)
    assert_close(pyinn.ncrelu(x), torch.cat([x.clamp(min=0), x.clamp(max=0)], 1))
    assert_close(pyinn.im2col(x, 3, 1, 1).flatten(1, 3).flatten(2), F.unfold(x, 3, padding=1))
    matrix, diagonal = leaf(4, 3), leaf(3)
    assert_close(pyinn.dgmm(matrix, diagonal), matrix @ diagonal.diag())


def test_depthwise_on_one_device_and_then_the_next():
    x, weight = torch.randn(2, 3, 6, 6), torch.randn(3, 1, 3, 3)
    for index in range(torch.cuda.device_count()):
        y = pyinn.conv2d_depthwise(x.cuda(index), weight.cuda(index), padding=1)
        assert y.get_device() == index
        assert_close(y.cpu(), F.conv2d(x, weight, padding=1, groups=3))


def test_synchronized_batch_norm_on_the_first_and_last_device():
    plain, ours = nn.BatchNorm2d(3).cuda(), SynchronizedBatchNorm2d(3, eps=1e-5).cuda()
    parallel = DataParallelWithCallback(ours, device_ids=[0, torch.cuda.device_count() - 1])
    x, upstream = torch.randn(5, 3, 4, 4).cuda().requires_grad_(), torch.randn(5, 3, 4, 4).cuda()

    def results(model, layer):
        y = model(x)
        return y, torch.autograd.grad(y, [x, layer.weight], upstream), layer.running_var

    assert_close(results(parallel, ours), results(plain, plain), rtol=1e-3, atol=1e-4)


def test_the_densenet_bottleneck_on_cuda_storages():
    allocations = [_SharedAllocation(torch.Storage(8).cuda()) for _ in range(2)]
    layer = _EfficientDensenetBottleneck(*allocations, 5, 4).cuda()
    parts = [torch.randn(4, channels, 3, 3).cuda().requires_grad_() for channels in (3, 2)]
    normed = F.batch_norm(torch.cat(parts, 1), None, None, layer.norm_weight, layer.norm_bias, True)
    outputs = layer(parts), F.conv2d(normed.relu(), layer.conv_weight)
    assert_close(*outputs)
    assert_close(
        *(torch.autograd.grad(y.square().sum(), parts) for y in outputs), rtol=1e-3, atol=1e-5
    )
