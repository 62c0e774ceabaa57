"""Describes whichever opbook is imported. `record.py` stores a release's description."""

import argparse
import inspect
import pkgutil
from contextlib import suppress
from unittest import mock

import torch
from torch import nn

import opbook
from opbook import viz
from opbook.__main__ import main
from opbook.course import expect_fault, show_exercise, show_progress

# Each layer's class and arguments, with the shapes of its inputs.
_IMAGE = [(2, 8, 4, 5)]
LAYERS = {
    "nn.QRNN": ((8, 3), [(2, 8, 5)]),
    "nn.Conv2dDepthwise": ((8, 3, 1, 1), _IMAGE),
    "nn.DenseBottleneck": ((8, 3), _IMAGE),
    "nn.DenseBlock": ((2, 8, 1, 2), _IMAGE),
    "nn.DenseNet": ((2, (1, 1), 0.5, 4, 1), [(2, 3, 8, 8)]),
    "nn.DirectionalPool": (("i3",), _IMAGE * 2),
    "nn.LandmarkConv2d": ((8, 2, 3), _IMAGE),
    "nn.SyncBatchNorm": ((8,), _IMAGE),
    "compat.layers.conv4.PConv2d4": ((8, 2, 3), _IMAGE),
    "compat.layers.conv4.TopRightPool": ((), _IMAGE * 2),
    "compat.layers.conv8.PConv2d8": ((8, 2, 3), _IMAGE),
    "compat.layers.aconv4.AConv2d4": ((8, 2, 3), _IMAGE),
    "compat.layers.gconv4.GConv2d4": ((8, 2, 3), _IMAGE),
    "compat.pyinn.Conv2dDepthwise": ((8, 3), _IMAGE),
    "compat.sync_batchnorm.SynchronizedBatchNorm2d": ((8,), _IMAGE),
    "compat.models.densenet_efficient._EfficientDensenetBottleneck": ((8, 3), _IMAGE),
}


def resolve(name):
    """As an import does, except that a package's function wins over a module of the same name."""
    module, _, attribute = name.rpartition(".")
    with suppress(ImportError, AttributeError, ValueError):
        return getattr(pkgutil.resolve_name(module), attribute)
    return pkgutil.resolve_name(name)


def new_layer(name):
    arguments = LAYERS[name][0]
    if "_Efficient" in name:
        allocation = resolve("opbook.compat.models.densenet_efficient._SharedAllocation")
        arguments = allocation(8), allocation(8), *arguments
    return resolve(f"opbook.{name}")(*arguments)


def results(layer, inputs):
    """The outputs in eval mode, and then the outputs, gradients and state of a training step."""
    evaluated = layer.eval()(*inputs)
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    trained = layer.train()(*leaves)
    output = trained[0] if isinstance(trained, tuple) else trained
    gradients = torch.autograd.grad(output.sin().sum(), [leaves[0], *layer.parameters()])
    return evaluated, trained, gradients, {k: v.clone() for k, v in layer.state_dict().items()}


def parameters_of(thing):
    """Each parameter's name and kind, and whether it may be left out. None if it has no list."""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [p.name, p.kind.name, p.default is not p.empty or p.kind.name.startswith("VAR")]
        for p in parameters
        if not p.name.startswith("_")
    ]


def members_of(thing):
    """The public names that opbook gives a class or an instance, with each method's parameters."""
    kind = thing if isinstance(thing, type) else type(thing)
    own = [base for base in kind.__mro__ if base.__module__.startswith("opbook")]
    names = {name for base in own for name in vars(base)}
    if kind is not thing and not isinstance(thing, nn.Module):
        names |= set(getattr(thing, "__dict__", ()))
    methods = {name for name in names if inspect.isfunction(getattr(kind, name, None))}
    return {
        name: parameters_of(getattr(kind, name)) if name in methods else None
        for name in sorted(names)
        if not name.startswith("_")
    }


def returned_objects(empty_folder):
    """One of each kind of thing that the public functions hand back."""
    module = opbook.load_cuda("__global__ void fill(float* y) { y[threadIdx.x] = 1; }")
    with opbook.trace() as trace:
        module.fill[1, 2](torch.zeros(2))
    with expect_fault("out-of-bounds") as caught:
        module.fill[1, 3](torch.zeros(2))
    small = {"inputs": ["N"], "sizes": {"N": (1, 2)}, "level": "forward"}
    try:
        opbook.verify(torch.neg, torch.clone, **small)
    except opbook.VerificationError as failure:
        error = failure
    [launch] = trace.launches
    return {
        "trace": trace,
        "launch": launch,
        "accesses": launch.accesses,
        "access": next(iter(launch.accesses)),
        "array": launch.arrays["y"],
        "caught": caught,
        "fault": caught.fault,
        "report": opbook.verify(torch.clone, torch.clone, **small),
        "error": error,
        "input": opbook.Input("N"),
        "picture": viz.grids({"x": torch.ones(1, 1)}),
        "explorer": viz.explore_barriers(launch),
        "pooling explorer": viz.explore_pooling(torch.ones(2, 2)),
        "listing": show_exercise("00-gate"),
        "progress": show_progress(empty_folder),
    }


def commands():
    """Each command's arguments: by flag or by position, how many values, and which choices."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        main([])
    [subparsers] = parse.call_args.args[0]._subparsers._group_actions
    return {
        command: {
            flag: [action.nargs, action.required, list(action.choices or ())]
            for at, action in enumerate(
                sorted(parser._actions, key=lambda a: bool(a.option_strings))
            )
            for flag in action.option_strings or [f"argument {at + 1}"]
        }
        for command, parser in subparsers.choices.items()
    }
