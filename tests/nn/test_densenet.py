"""The efficient layers against plain ones."""

import copy
import pickle
import re
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import opbook
from opbook.bench.plain_densenet import PlainBlock
from opbook.compat.sync_batchnorm import DataParallelWithCallback, convert_model
from opbook.nn import DenseBlock, DenseBottleneck, DenseNet
from tests.nn.norms import batch, randomized, state_of, step


def pair(device="cpu", dtype=torch.float64, sizes=(3, 5, 2, 2)):
    plain = randomized(PlainBlock(*sizes)).to(device, dtype)
    ours = DenseBlock(*sizes).to(device, dtype)
    ours.load_state_dict(plain.state_dict())
    return ours, plain


def images(size=3, device="cpu", dtype=torch.float64):
    return batch(size, 5, 4, 6, dtype=dtype)[0].to(device)


@pytest.mark.sanitized
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_train_and_eval_while_the_batch_size_changes(layout, kernels):
    ours, plain = pair(kernels)
    for size, is_training in [(2, True), (5, True), (1, False), (3, True)]:
        x = images(size, kernels).contiguous(memory_format=layout)
        assert_close(*(step(m.train(is_training), x) for m in (ours, plain)))


@pytest.mark.parametrize(
    "frozen", ["layer1", "layer2.norm1", "conv", "norm", "weight", "layer[12]"]
)
@pytest.mark.parametrize("has_stem_gradient", [True, False])
def test_frozen_layers_and_a_frozen_stem(frozen, has_stem_gradient, device):
    results = []
    for block in pair(device):
        for name, parameter in block.named_parameters():
            parameter.requires_grad_(not re.search(frozen, name))
        for name, module in block.named_modules():
            module.training = not re.search(frozen, name)
        x = images(device=device).requires_grad_(has_stem_gradient)
        block(x).sin().sum().backward()
        results.append([x.grad, state_of(block)])
    assert_close(*results)


def test_several_forwards_in_flight_and_backward_run_twice(kernels):
    results = []
    for block in pair(kernels):
        inputs = [images(size, kernels).requires_grad_() for size in (2, 4, 3)]
        losses = [block(x).sin().sum() for x in inputs]
        with torch.inference_mode():
            block(images(6, kernels))
        for index in (1, 0, 1, 2):
            losses[index].backward(retain_graph=True)
        results.append([[x.grad for x in inputs], state_of(block)])
    assert_close(*results)


def test_threads_share_a_block(device):
    ours, plain = (block.eval() for block in pair(device))

    def gradient(block, size):
        x = images(size, device).requires_grad_()
        return torch.autograd.grad(block(x).sin().sum(), x)

    sizes = [1, 30, 7, 20] * 10
    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(gradient, [ours] * len(sizes), sizes))
    assert_close(got, [gradient(plain, size) for size in sizes])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_in_forward_alone(dtype, device):
    results = []
    for block in pair(device, torch.float32):
        block.forward = torch.autocast(device.type, torch.bfloat16)(block.forward)
        results.append(step(block, images(8, device, torch.float32).to(dtype)))
    got, expected = (torch.utils._pytree.tree_leaves(result) for result in results)
    for mine, right in zip(got, expected, strict=True):
        assert_close(mine, right, rtol=0, atol=2**-6 * right.abs().max().item())


def test_running_statistics_move_once_a_step():
    layer, x = DenseBottleneck(1, 1), torch.tensor([0.0, 2.0]).view(2, 1, 1, 1)
    layer(x).sum().backward()
    assert layer.norm.running_mean.item() == pytest.approx(0.1)
    assert layer.norm.num_batches_tracked == 1


def kept_for_backward(block, x):
    storages = {}

    def note(tensor):
        if tensor.dim() == 4 and len(tensor) == len(x):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        _alive = block(x)
    return sum(storages.values()) // x[:, 0].nbytes


@pytest.mark.parametrize("layers", [1, 4, 9])
def test_each_layer_keeps_a_fixed_number_of_channels_and_all_share_one_scratch(layers):
    ours, _ = pair(sizes=(layers, 5, 2, 2))
    x = images()
    assert kept_for_backward(ours, x) == 5 + 4 * layers + 2 * (layers - 1)
    [scratch] = {module._scratch for module in ours.modules() if hasattr(module, "_scratch")}
    [storage] = scratch._idle.values()
    assert storage.nbytes() == (5 + 2 * (layers - 1)) * x[:, 0].nbytes
    assert not ours.float()._scratch._idle


def test_copies_and_pickles_leave_the_scratch_behind_and_backward_outlives_its_block():
    ours, plain = pair()
    size = len(pickle.dumps(ours))
    x = images(500).requires_grad_()
    y, expected = ours(x), plain(x)
    assert len(pickle.dumps(ours)) < 1.1 * size
    twins = [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))]
    assert all(twin._scratch is twin.denselayer2._scratch is not ours._scratch for twin in twins)
    del ours
    assert_close(*(torch.autograd.grad(result.sin().sum(), x) for result in (y, expected)))
    assert_close([step(twin, images()) for twin in twins], [step(plain, images())] * 2)


def test_it_compiles_whole(device):
    torch.compiler.reset()
    ours, plain = pair(device, sizes=(2, 5, 2, 2))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for size in (2, 3):
        assert_close(step(compiled, images(size, device)), step(plain, images(size, device)))


def test_a_replaced_or_hooked_layer_is_really_run():
    ours, plain = pair()
    for block in (ours, plain):
        prune.l1_unstructured(block.denselayer1.conv1, "weight", 0.5)
        block.denselayer2.norm2.register_forward_hook(lambda _, __, y: 2 * y)
        block.denselayer3.norm1.forward = torch.sin
        block.denselayer3.conv2.dilation = block.denselayer3.conv2.padding = (2, 2)
    with pytest.warns(UserWarning, match="saves no memory"):
        assert_close(step(ours, images()), step(plain, images()))

    ours, plain = pair()
    synchronized = DataParallelWithCallback(convert_model(ours), ["cpu", "cpu"])
    with pytest.warns(UserWarning, match="saves no memory"):
        assert_close(
            synchronized(images()), plain(images()), rtol=1e-2, atol=1e-3
        )  # eps is clamped


def plain_densenet(small_inputs):
    def transition(channels):
        conv = nn.Conv2d(channels, channels // 2, 1, bias=False)
        return named(norm=nn.BatchNorm2d(channels), relu=nn.ReLU(), conv=conv, pool=nn.AvgPool2d(2))

    def named(**layers):
        return nn.Sequential(OrderedDict(layers))

    stem = {"conv0": nn.Conv2d(3, 4, 3, 1, 1, bias=False)}
    if not small_inputs:
        stem = {"conv0": nn.Conv2d(3, 4, 7, 2, 3, bias=False), "norm0": nn.BatchNorm2d(4)}
        stem |= {"relu0": nn.ReLU(), "pool0": nn.MaxPool2d(3, 2, 1)}
    blocks = {"denseblock1": PlainBlock(2, 4, 3), "transition1": transition(10)}
    features = named(**stem, **blocks, denseblock2=PlainBlock(1, 5, 3), norm5=nn.BatchNorm2d(8))
    head = {"relu": nn.ReLU(), "pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten()}
    return randomized(named(features=features, **head, classifier=nn.Linear(8, 7))).double()


@pytest.mark.parametrize(
    ("small_inputs", "spelling"),
    [
        (True, ("", "")),
        (True, ("norm5", "norm_final")),
        (False, (r"(layer\d\.\w+)([12])", r"\1.\2")),
    ],
)
def test_a_plain_densenets_weights_load(small_inputs, spelling, device):
    plain = plain_densenet(small_inputs).to(device)
    ours = DenseNet(3, (2, 1), num_init_features=4, num_classes=7, small_inputs=small_inputs)
    stored = {re.sub(*spelling, key): value for key, value in plain.state_dict().items()}
    keys = list(stored)
    ours.to(device, torch.float64).load_state_dict(stored)
    assert list(stored) == keys and list(ours.state_dict()) == list(plain.state_dict())
    x = batch(3, 3, 17, 16)[0].to(device)
    assert_close(step(ours, x), step(plain, x))


def test_the_default_is_densenet_bc_100_and_dropout_is_for_training():
    assert sum(parameter.numel() for parameter in DenseNet().parameters()) == 769_162
    block, x = DenseBlock(1, 5, 2, drop_rate=0.5).double(), images()
    assert block(x).eq(0).any() and not block.eval()(x).eq(0).any()


def test_an_empty_batch(kernels):
    ours, _ = pair(kernels)
    got = step(ours, images(0, kernels))
    assert got["y"].shape == (0, 11, 4, 6) and not any(g.any() for g in got["parameters"])


X = torch.ones(2, 2, 3, 3)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([], ValueError, "at least one tensor"),
        (X, ValueError, "must have 4 channels, but got 2"),
        ([X, X[0]], ValueError, r"inputs\[1\] must have 4 dimensions"),
        ([X, X[:, :, :2]], ValueError, r"inputs\[1\] must have shape \(2, 2, 3, 3\)"),
        ([X, X.long()], TypeError, r"inputs\[1\] must be float32"),
        ([X, X.double()], TypeError, "weight must have"),
        ([X.half(), X.half()], TypeError, "filters must have the inputs' dtype"),
        ([X[:, :, :0]] * 2, ValueError, "must have pixels"),
        ([X[:1, :, :1, :1]] * 2, ValueError, "more than 1 value per channel"),
    ],
)
def test_bad_input_is_named(inputs, error, message):
    with pytest.raises(error, match=message):
        DenseBottleneck(4, 1)(inputs)


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="growth_rate must be at least 1"):
        DenseBlock(2, 3, 0)
    with pytest.raises(TypeError, match="num_layers must be an int"):
        DenseNet(block_config=(1.5,))


def test_a_simulated_block_measures_each_feature_map_once_and_launches_in_step_with_depth():
    block, x = opbook.nn.DenseBlock(5, 4, 2), torch.randn(2, 4, 3, 3, requires_grad=True)
    with opbook.backend("sim"), opbook.profile(registers=False) as profile:
        y = block(x)
        y.sum().backward()
    launches = Counter()
    for kernel in profile.kernels:
        launches[kernel.name] += kernel.launches
    # A layer has two norms. Backward normalizes again.
    assert (launches["add_up_forward"], launches["apply_forward"], launches.total()) == (10, 20, 70)
    with opbook.backend("reference"):
        assert_close(y, block(x))
