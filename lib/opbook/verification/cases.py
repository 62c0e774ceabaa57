"""One case: its sizes, dtype, options, values and layouts, and the tensors that follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from opbook.verification.description import Description, Input
from opbook.verification.sizes import Sizes
from opbook.verification.tensors import make_tensor

#: Stands for the upstream gradient among the inputs' names. It cannot be a parameter's name.
UPSTREAM = "the upstream gradient"
#: Among the kinds of values, stands for those of the tensor that the caller gave.
EXAMPLE = "example"
#: A module may be large, so cases share this many draws of its parameters.
_STATE_DRAWS = 4

#: The arguments of `make_tensor`.
Recipe = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One call of each function. What a mapping leaves out is plain: random and contiguous."""

    sizes: Sizes
    dtype: torch.dtype
    #: The index of each option's choice.
    choices: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)
    #: Inputs and parameters that could have a gradient, but do not ask for one here.
    frozen: frozenset[str] = frozenset()
    #: For modules, `train` or `eval`.
    mode: str | None = None
    decimals: int | None = None
    seed: int = 0

    @property
    def may_repeat_values(self) -> bool:
        """The errors of n additions grow as the root of n, but as n if the terms are alike."""
        return bool(self.values) or any(k.startswith("expanded") for k in self.layouts.values())

    def resized(self, **sizes: int) -> "Case":
        return replace(self, sizes={**self.sizes, **sizes})

    def options(self, description: Description) -> dict[str, Any]:
        options = description.settings.options
        return {name: choices[self.choices.get(name, 0)] for name, choices in options.items()}

    def _recipe(self, name: str, position: int) -> Recipe:
        return {
            "values": self.values.get(name, "random"),
            "layout": self.layouts.get(name, "contiguous"),
            "decimals": self.decimals,
            "seed": (100 * self.seed + position) % 2**63,
        }

    def _form(self, each: Input) -> Recipe:
        return {
            "shape": each.shape_for(self.sizes),
            "dtype": each.dtype or self.dtype,
            "range": each.range_for(self.sizes),
        }

    def input_recipes(self, description: Description) -> dict[str, Recipe]:
        recipes = {}
        for position, (name, each) in enumerate(description.inputs.items()):
            recipe = recipes[name] = self._form(each) | self._recipe(name, position)
            if recipe["values"] == "thresholds":
                recipe["thresholds"] = description.thresholds
            if recipe["values"] == EXAMPLE and recipe["shape"] != description.examples[name].shape:
                recipe["values"] = "random"
            if name in description.writable and recipe["layout"].startswith("expanded"):
                recipe["layout"] = "strided"  # elements that share memory cannot be written
        return recipes

    def state_recipes(self, description: Description) -> dict[str, Recipe]:
        draw = _STATE_DRAWS * description.settings.seed + self.seed % _STATE_DRAWS
        return {
            name: self._form(each) | {"seed": (10_000 * draw + 5_000 + position) % 2**63}
            for position, (name, each) in enumerate(description.state.items())
        }

    def upstream_recipe(self, output: Tensor, index: int) -> Recipe:
        form = {"shape": tuple(output.shape), "dtype": output.dtype}
        return form | self._recipe(UPSTREAM, 50 + index)

    def wants_gradient(self, description: Description, name: str) -> bool:
        each = description.inputs.get(name) or description.state[name]
        is_asked = description.settings.includes("gradients") and name not in self.frozen
        return is_asked and each.has_gradient

    def neighbours(self, description: Description) -> list["Case"]:
        """Return other calls that might disturb this one: with other sizes, and other values."""
        others = [replace(self, seed=self.seed + 1)]
        if self.sizes in description.usual:
            sizes = description.nearest({name: size + 1 for name, size in self.sizes.items()})
            other = self.with_next_options(description)
            others.insert(0, replace(other, sizes=sizes, seed=self.seed + 2))
        return [other for other in others if description.fits(other.sizes)]

    def with_next_options(self, description: Description) -> "Case":
        options = description.settings.options
        choices = {n: (self.choices.get(n, 0) + 1) % len(c) for n, c in options.items()}
        return replace(self, choices=choices)


class Stock:
    """Makes a description's tensors, and keeps the latest: each case needs them several times."""

    _KEPT = 24

    def __init__(self, description: Description) -> None:
        self._description = description
        self._latest: dict[str, Tensor] = {}
        self._state: dict[str, Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Stock, (self._description,)

    def _make(self, recipe: Recipe, shelf: dict[str, Tensor]) -> Tensor:
        if (key := repr(recipe)) not in shelf:
            shelf[key] = make_tensor(**recipe, device=self._description.settings.device)
        return shelf[key]

    def tensor(self, recipe: Recipe) -> Tensor:
        """Return a tensor that is shared: copy it before any function gets it."""
        while len(self._latest) > self._KEPT:
            del self._latest[next(iter(self._latest))]
        return self._make(recipe, self._latest)

    def inputs(self, case: Case) -> dict[str, Tensor]:
        tensors = {}
        for name, recipe in case.input_recipes(self._description).items():
            if recipe["values"] == EXAMPLE:
                room = self.tensor(recipe | {"values": "zero", "layout": "contiguous"})
                tensors[name] = copy_with_storage(room).copy_(self._description.examples[name])
            else:
                tensors[name] = self.tensor(recipe)
        return tensors

    def state(self, case: Case) -> dict[str, Tensor]:
        recipes = case.state_recipes(self._description)
        return {name: self._make(recipe, self._state) for name, recipe in recipes.items()}


def copy_with_storage(tensor: Tensor) -> Tensor:
    """Copy a tensor with its strides, and with all the memory around its elements."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
