"""Two modules as candidate and reference: which of their tensors correspond, and their copies."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from opbook.verification.description import Description, Input


def stored(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and the buffers that a state dict holds. Other buffers are caches."""
    kept = module.state_dict(keep_vars=True).keys()
    buffers = {name: buffer for name, buffer in module.named_buffers() if name in kept}
    # A loaded TorchScript module gives its parameters as plain tensors.
    parameters = {
        name: each if isinstance(each, nn.Parameter) else nn.Parameter(each, each.requires_grad)
        for name, each in module.named_parameters()
    }
    return {**parameters, **buffers}


def _uncopyable(module: nn.Module) -> Iterator[object]:
    """Yield the attributes that copies have to share, such as a compiled extension."""
    for part in module.modules():
        for name, value in vars(part).items():
            if name not in ("_modules", "_parameters", "_buffers"):
                try:
                    copy.deepcopy(value, {id(each): each for each in module.modules()})
                except Exception:
                    yield value


@dataclass
class Model:
    """One of the two modules. Only copies of it are run."""

    module: nn.Module
    #: Its own name for each tensor that is compared, such as `weight` for `parameter weight`.
    names: dict[str, str] = field(default_factory=dict)
    #: Buffers that take the other module's values.
    borrowed: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._shared = list(_uncopyable(self.module))
        self._cast: dict[tuple[torch.dtype, torch.device], nn.Module] = {}

    def _copy_of(self, module: nn.Module) -> nn.Module:
        return copy.deepcopy(module, {id(value): value for value in self._shared})

    def copy(self, dtype: torch.dtype, device: torch.device) -> nn.Module:
        if (dtype, device) not in self._cast:
            module = self._copy_of(self.module)
            for name, values in self.borrowed.items():
                module.get_buffer(name).copy_(values)

            def cast(tensor: Tensor) -> Tensor:  # `Module.to` would drop imaginary parts
                if tensor.is_complex():
                    return tensor.to(device, torch.promote_types(dtype, torch.complex64))
                return tensor.to(device, dtype.to_real() if tensor.is_floating_point() else None)

            self._cast[dtype, device] = module._apply(cast)
        return self._copy_of(self._cast[dtype, device])

    def tensors_in(self, module: nn.Module) -> dict[str, Tensor]:
        """Return the compared tensors of a copy."""
        found = dict(module.named_parameters(remove_duplicate=False))
        own = found | dict(module.named_buffers(remove_duplicate=False))
        return {name: own[mine] for name, mine in self.names.items() if mine in own}


def partners_of(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> dict[str, str]:
    """Map the reference's names to the candidate's: by name, and then by shape in their order."""

    def agree(mine: str, name: str) -> bool:
        a, b = ours[mine], theirs[name]
        return a.shape == b.shape and a.is_floating_point() == b.is_floating_point()

    def likeness(mine: str, name: str) -> tuple[bool, bool]:
        same_values = ours[mine].detach().cpu().tolist() == theirs[name].detach().cpu().tolist()
        return same_values, mine.rpartition(".")[2] == name.rpartition(".")[2]

    partners = {name: name for name in theirs if name in ours and agree(name, name)}
    for name in [name for name in theirs if name not in ours]:
        free = [
            mine
            for mine in ours
            if mine not in theirs and mine not in partners.values() and agree(mine, name)
            if isinstance(ours[mine], nn.Parameter) == isinstance(theirs[name], nn.Parameter)
        ]
        if free:
            partners[name] = max(free, key=lambda mine: likeness(mine, name))
    return partners


def as_input(tensor: Tensor) -> Input:
    """Describe the random values that a parameter or a buffer gets."""
    shape = " ".join(map(str, tensor.shape))
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return Input(shape, dtype=tensor.dtype, range=(0, 1 if tensor.dtype == torch.bool else 3))
    dtype = tensor.dtype if tensor.is_complex() else None
    if not isinstance(tensor, nn.Parameter):  # positive, for it may be a variance
        return Input(shape, dtype=dtype, range=(0.5, 1.5), grad=False)
    # Outputs then stay near 1 however deep the module is.
    bound = float(f"{math.sqrt(3 / max(1, math.prod(tensor.shape[1:]))):.2g}")
    return Input(shape, dtype=dtype, range=(-bound, bound), grad=tensor.requires_grad)


@dataclass(frozen=True)
class Pairing:
    candidate: Model
    reference: Model
    #: What gets random values. Buffers that the reference turns out to update are added later.
    state: dict[str, Input]
    #: The tensors of either that have no partner, and keep their own values.
    unpaired: list[str]
    has_float32_constants: bool

    @classmethod
    def of(cls, candidate: nn.Module, reference: nn.Module) -> "Pairing":
        ours, theirs = stored(candidate), stored(reference)
        if any(nn.parameter.is_lazy(tensor) for tensor in (*ours.values(), *theirs.values())):
            raise ValueError("a lazy module has no parameters yet: call it once before `verify`")
        partners = partners_of(ours, theirs)
        spare = [name for name in ours if name not in partners.values()]
        models, state = (Model(candidate), Model(reference)), {}
        unpaired = [f"the candidate's {name}" for name in spare]
        for name, tensor in theirs.items():
            is_parameter = isinstance(tensor, nn.Parameter)
            title = f"{'parameter' if is_parameter else 'buffer'} {name}"
            # A candidate that has nothing to stand for a parameter must not pass on its default.
            if name not in partners and (spare or not is_parameter):
                unpaired.append(f"the reference's {name}")
                continue
            models[1].names[title] = name
            if name in partners:
                models[0].names[title] = partners[name]
            if is_parameter:
                state[title] = as_input(tensor)
            elif tensor.is_floating_point():
                mine = ours[partners[name]].detach().to(tensor)
                if any((tensor == fill).all() and (mine == fill).all() for fill in (0, 1)):
                    state[title] = as_input(tensor)
                elif torch.allclose(mine, tensor, atol=1e-6):  # one table, rounded in two ways
                    models[0].borrowed[partners[name]] = tensor.detach()
        has_constants = any(
            buffer.dtype in (torch.float32, torch.complex64) and name not in model.names.values()
            for model in models
            for name, buffer in model.module.named_buffers()
        )
        return cls(*models, state, unpaired, has_constants)

    def described(self, description: Description) -> Description:
        return replace(
            description,
            modes=tuple(description.settings.modes),
            state=self.state,
            has_float32_constants=self.has_float32_constants,
        )
