"""One training step of a layer, and the same step on a joined batch, for the batch-norm tests."""

import torch


def randomized(module, seed=0):
    """Ones and zeros would hide a missing weight or statistic."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and tensor.dim() == 1:
            values = torch.rand(tensor.shape, generator=generator)
            tensor.copy_(values + 0.5 if name.endswith(("var", "weight")) else values - 0.5)
    return module


def batch(*shape, dtype=torch.float64):
    """An input whose samples differ in their means, and an upstream gradient."""
    x, upstream = torch.randn(2, *shape, generator=torch.Generator().manual_seed(1), dtype=dtype)
    return x + torch.arange(shape[0]).view(-1, *[1] * (len(shape) - 1)), upstream


def step(module, x, upstream=None):
    """Return the output, the gradients and the buffers."""
    x = x.detach().requires_grad_()
    module.zero_grad()
    y = module(x)
    if upstream is None:
        upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(2))
    y.backward(upstream.to(y))
    return {"y": y.detach(), "x": x.grad, **state_of(module)}


def state_of(module):
    return {
        "parameters": [p.grad if p.grad is None else p.grad.clone() for p in module.parameters()],
        "buffers": [buffer.clone() for buffer in module.buffers()],
    }
