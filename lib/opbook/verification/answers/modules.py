"""The problem's module and the answer's, as the checker calls them, with the same parameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from opbook._torch_private import pytree
from opbook.device.weightless import tensors_in
from opbook.sim.audits import unawaited_work
from opbook.sim.faults import KernelFault
from opbook.verification.modules import Model, partners_of, stored
from opbook.verification.running import seed_generators

CUDA = torch.device("cuda")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng([0]):
        seed_generators(seed, CUDA)
        yield


def on_device(inputs: Any) -> list[Any]:
    return list(pytree.tree_map_only(Tensor, Tensor.cuda, inputs))


def constructed(model_class: Callable[..., nn.Module], names: Mapping[str, Any]) -> nn.Module:
    """Both modules start from one seed, as in KernelBench."""
    with seeded(0):
        arguments = names["get_init_inputs"]()
    with seeded(0):
        return model_class(*arguments).cuda()


def held_tensors(module: nn.Module) -> dict[str, Tensor]:
    """An answer may keep a weight as a plain attribute."""
    plain = {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, Tensor)
    }
    return {**stored(module), **dict(module.named_buffers()), **plain}


def _varies(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and bool(tensor.numel() == 1 or tensor.min() != tensor.max())


@dataclass(frozen=True)
class Matching:
    """Which of the answer's tensors stands for each of the reference's."""

    partners: dict[str, str]
    transposed: frozenset[str]
    #: Those whose constructors give the two the same values, and not all ones or zeros.
    drawn_alike: frozenset[str]
    #: The parameters that start with other values than their partners.
    drawn_apart: tuple[str, ...]
    #: The answer's tensors that stand for none, and look computed.
    derived: tuple[str, ...]

    @classmethod
    def of(cls, answer: nn.Module, reference: nn.Module) -> "Matching":
        ours, theirs = held_tensors(answer), stored(reference)
        partners: dict[str, str] = {}
        transposed = set()

        def left(tensors: Mapping[str, Tensor], taken: Any) -> dict[str, Tensor]:
            return {name: each for name, each in tensors.items() if name not in taken}

        def equal(mine: Tensor, own: Tensor) -> bool:
            return mine.flatten().cpu().equal(own.flatten().to("cpu", mine.dtype))

        # Equal random values say more than a name does: both may have a `bias` and a `conv.bias`.
        for name, own in theirs.items():
            if own.is_floating_point() and _varies(own) and own.flatten()[0].item() not in (0, 1):
                free = left(ours, partners.values())
                for mine in sorted(free, key=lambda mine: mine != name):
                    is_turned = own.dim() == 2 and not equal(free[mine], own)
                    if equal(free[mine], own.t() if is_turned else own):
                        partners[name] = mine
                        transposed |= {name} if is_turned else set()
                        break
        drawn_alike = frozenset(partners)
        partners |= partners_of(left(ours, partners.values()), left(theirs, partners))
        # What is left may have another shape, such as (C,) for (C, 1, 1), or be no parameter.
        for name, own in left(theirs, partners).items():
            free = left(ours, partners.values())
            fitting = [
                mine
                for mine, each in free.items()
                if each.numel() == own.numel() and each.is_floating_point()
                if "running_" not in mine
            ]
            if fitting and isinstance(own, nn.Parameter):
                partners[name] = max(fitting, key=lambda m: (equal(free[m], own), m == name))
                is_turned = own.dim() == 2 and free[partners[name]].shape == own.shape[::-1]
                transposed |= {name} if is_turned else set()
        apart = [
            name
            for name, mine in partners.items()
            if name not in drawn_alike and not equal(ours[mine], theirs[name])
        ]
        spare = left(ours, partners.values())
        derived = [n for n, each in spare.items() if each.is_floating_point() and _varies(each)]
        return cls(partners, frozenset(transposed), drawn_alike, tuple(apart), tuple(derived))


class Called(nn.Module):
    """Gives a module its arguments that are no tensors, and holds it to the stream's order."""

    def __init__(self, inner: nn.Module, inputs: Sequence[Any], has_gradients: bool) -> None:
        super().__init__()
        self.inner, self._inputs, self._has_gradients = inner, inputs, has_gradients

    def train(self, mode: bool = True) -> "Called":
        if not mode:  # otherwise it stays as its constructor left it
            self.inner.eval()
        return self

    def forward(self, *tensors: Tensor) -> Any:
        given = iter(tensors)
        arguments = pytree.tree_map_only(Tensor, lambda _: next(given), self._inputs)
        torch.cuda.synchronize()
        with torch.set_grad_enabled(self._has_gradients):
            outputs = self.inner(*arguments)
        torch.cuda.set_stream(torch.cuda.default_stream())
        for output in tensors_in(outputs):
            output.detach().clone()  # as the caller's next operator would, with no wait before it
        if work := unawaited_work():
            text = (
                f"forward returns while {work} may be running, in a stream that nobody waits for."
            )
            raise KernelFault.of("unsynchronized", text)
        return outputs


@dataclass
class Constructed(Model):
    """Each copy comes from the constructor, since an answer may hold what cannot be copied."""

    make: Callable[[], nn.Module] = nn.Module
    #: The reference's shape of each compared tensor, and the tensors that this module transposes.
    shapes: Mapping[str, torch.Size] = field(default_factory=dict)
    transposed: frozenset[str] = frozenset()
    is_reference: bool = False

    def __post_init__(self) -> None:
        pass

    def copy(self, dtype: torch.dtype, device: torch.device) -> nn.Module:
        module = self.make()
        return module.double() if self.is_reference and dtype == torch.float64 else module

    def tensors_in(self, module: nn.Module) -> dict[str, Tensor]:
        held, found = held_tensors(module.get_submodule("inner")), {}
        for title, name in self.names.items():
            if name in held and title in self.transposed:
                found[title] = held[name].data.view(self.shapes[title][::-1]).t().data
            elif name in held and held[name].shape != self.shapes[title]:
                found[title] = held[name].data.view(self.shapes[title]).data
            elif name in held:
                found[title] = held[name]
        return found
