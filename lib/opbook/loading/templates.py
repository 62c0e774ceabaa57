"""Template kernels. Each instantiation is a library of its own, which is built on first use."""

import functools
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from opbook.loading.functions import Kernel, launch_shape, launch_usage
from opbook.loading.libraries import Libraries
from opbook.loading.template_signatures import Parameter, Template
from opbook.sim.reports import EXPORTS_STEM
from opbook.toolchain import BuildError

Argument = int | torch.dtype | str

_TYPES = {
    torch.bool: "bool",
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "__half",
    torch.bfloat16: "__nv_bfloat16",
    torch.int8: "int8_t",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.uint8: "uint8_t",
    torch.uint16: "uint16_t",
    torch.uint32: "uint32_t",
    torch.uint64: "uint64_t",
}
_HEADERS: Mapping[object, str] = {torch.float16: "cuda_fp16.h", torch.bfloat16: "cuda_bf16.h"}


def _checked(value: object, parameter: Parameter, kernel: str) -> Argument:
    where = f"{kernel}: `{parameter.text}`"
    if isinstance(value, str) and value.strip():
        return value
    if parameter.kind == "type" and isinstance(value, torch.dtype):
        if value not in _TYPES:
            raise TypeError(f"{where} cannot be {value}, which has no type in CUDA")
        return value
    if parameter.kind == "value" and isinstance(value, numbers.Integral):
        if not -(2**63) < int(value) < 2**64:
            raise OverflowError(f"{where} cannot hold {value}")
        return value if isinstance(value, bool) else int(value)
    wanted = {
        "type": "a torch dtype or a type's name",
        "value": "an int, a bool or a constant's name",
        "template": "a template's name",
    }
    raise TypeError(f"{where} takes {wanted[parameter.kind]}, but got {value!r}")


def _spelled(argument: Argument) -> str:
    if isinstance(argument, torch.dtype):
        return _TYPES[argument]
    if isinstance(argument, int):
        return str(argument).lower() + "u" * (argument >= 2**63)
    return argument


def _type_of_numbers(values: Sequence[object]) -> torch.dtype | None:
    """Choose as C++ does for a literal, and the widest if there are several."""
    given = [value for value in values if isinstance(value, numbers.Real)]
    if not given:
        return None
    if all(isinstance(value, bool) for value in given):
        return torch.bool
    whole = [int(value) for value in given if isinstance(value, numbers.Integral)]
    if len(whole) < len(given):
        return torch.float64
    return torch.int32 if all(-(2**31) <= value < 2**31 for value in whole) else torch.int64


def _instance(template: Template, arguments: Sequence[Argument | None]) -> list[str]:
    """Write the C++ that exports an instantiation. None stands for a parameter's default."""
    headers = [_HEADERS[argument] for argument in arguments if argument in _HEADERS]
    lines = [f"#include <{header}>" for header in (*headers, "opbook/exports.h")]
    # Names in defaults and arguments mean what they do beside the kernel.
    namespaces = [*template.namespaces, "namespace opbook_instance"]
    lines += [f"{namespace} {{" for namespace in namespaces]
    spelled = []
    for index, argument in enumerate(arguments):
        parameter = template.parameters[index]
        spelled.append(parameter.default if argument is None else _spelled(argument))
        # C++ cannot skip an argument, and a default may use the parameters before it.
        if parameter.name and None in arguments[index + 1 :]:
            if parameter.kind == "type":
                lines.append(f"using {parameter.name} = {spelled[-1]};")
            elif parameter.kind == "value":
                lines.append(f"constexpr {parameter.text} = {spelled[-1]};")
    name = template.definition.name
    lines.append(f"static constexpr auto& opbook_kernel = {name}<{', '.join(spelled)}>;")
    path = [n.partition("namespace")[2].strip() for n in namespaces]
    function = "::".join([*filter(None, path), "opbook_kernel"])
    return [*lines, "}" * len(namespaces), f"OPBOOK_EXPORT({name}, launch, {function})"]


@dataclass(frozen=True, eq=False, repr=False)
class TemplateKernel:
    """A `__global__` template: `kernel[grid, block](...)`, after `.of(...)` if that is needed."""

    #: Those of the source's other functions.
    _libraries: Libraries
    _template: Template
    #: By the position of their parameters.
    _given: Mapping[int, Argument] = field(default_factory=dict)
    #: Shared with every kernel that `of` makes from this one.
    _built: dict[tuple[str, ...], Kernel] = field(default_factory=dict)
    #: The kernel whose `of` made this one.
    _made_from: "TemplateKernel | None" = None

    @property
    def _name(self) -> str:
        return self._template.definition.name

    def __repr__(self) -> str:
        given = f".of({', '.join(self._keywords(self._given))})" * bool(self._given)
        return f"{self._template}({', '.join(self._template.definition.parameters)}){given}"

    def _keywords(self, values: Mapping[int, object]) -> list[str]:
        names = [parameter.name for parameter in self._template.parameters]
        return [
            f"{names[index]}=" * bool(names[index]) + ("..." if value is ... else repr(value))
            for index, value in sorted(values.items())
        ]

    def of(self, /, *arguments: Argument, **named: Argument) -> "TemplateKernel":
        """Return the kernel with these template arguments. The rest are deduced, or default.

        Each is an int, a bool, a torch dtype, or C++ text such as `"float4"` or `"Mode::fast"`.
        """
        parameters = self._template.parameters
        free = [index for index in range(len(parameters)) if index not in self._given]
        if len(arguments) > len(free):
            raise TypeError(
                f"{self._template} has {len(free)} template arguments to give, but got "
                f"{len(arguments)}"
            )
        new = dict(zip(free, arguments, strict=False))
        positions = {parameter.name: index for index, parameter in enumerate(parameters)}
        for name, value in named.items():
            if name not in positions:
                raise TypeError(f"{self._template} has no template parameter `{name}`")
            if positions[name] in new or positions[name] in self._given:
                raise TypeError(f"{self._template} got `{name}` twice")
            new[positions[name]] = value
        checked = {i: _checked(value, parameters[i], self._name) for i, value in new.items()}
        return replace(self, _given={**self._given, **checked}, _made_from=self)

    def __call__(self, *_: object) -> None:
        raise launch_usage(self._name)

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., None]:
        return functools.partial(self._launch, launch_shape(self._name, shape))

    def _launch(self, shape: tuple[int, ...], *arguments: object) -> None:
        self._kernel_for(arguments)._launch(shape, *arguments)

    def _deduce(self, parameter: Parameter, arguments: Sequence[object]) -> Argument | None:
        texts = self._template.definition.parameters
        pointers = self._template.uses_of(parameter, as_pointer=True)
        scalars = self._template.uses_of(parameter, as_pointer=False)
        dtypes: dict[torch.dtype, str] = {}
        for index in pointers:
            if isinstance(value := arguments[index], Tensor):
                dtypes.setdefault(value.dtype, texts[index])
            elif value is not None:
                got = type(value).__name__
                raise TypeError(f"{self._name}: `{texts[index]}` takes a tensor, but got {got}")
        if len(dtypes) > 1:
            listed = " and ".join(f"`{text}` got {dtype}" for dtype, text in dtypes.items())
            raise TypeError(f"{self._name}: `{parameter.name}` must be one type, but {listed}")
        if dtypes:
            return _checked(next(iter(dtypes)), parameter, self._name)
        if parameter.default:  # it says more than a Python number, which has no width
            return None
        for index in scalars:
            if not isinstance(arguments[index], numbers.Real):
                got = type(arguments[index]).__name__
                raise TypeError(f"{self._name}: `{texts[index]}` takes a number, but got {got}")
        return _type_of_numbers([arguments[index] for index in scalars])

    def _kernel_for(self, arguments: Sequence[object]) -> Kernel:
        parameters, count = self._template.parameters, len(self._template.definition.parameters)
        if len(arguments) != count:
            raise TypeError(f"{self} takes {count} arguments, but got {len(arguments)}")
        chosen = [
            self._given[index] if index in self._given else self._deduce(parameter, arguments)
            for index, parameter in enumerate(parameters)
        ]
        if missing := [i for i, p in enumerate(parameters) if chosen[i] is None and not p.default]:
            listed = " and ".join(f"`{parameters[index].text}`" for index in missing)
            call = ", ".join(self._keywords({**self._given, **dict.fromkeys(missing, ...)}))
            raise TypeError(
                f"{self._name}: the arguments do not tell {listed}. Launch it as "
                f"{self._name}.of({call})[grid, block](...)"
            )
        while chosen and chosen[-1] is None:
            chosen.pop()
        # As text, because True and 1 are one key, and two arguments for `template <auto N>`.
        key = tuple("default" if argument is None else _spelled(argument) for argument in chosen)
        if key not in self._built:
            self._built[key] = self._build(chosen, f"{self._name}<{', '.join(key)}>")
        return self._built[key]

    def _build(self, arguments: Sequence[Argument | None], title: str) -> Kernel:
        source, contents = self._libraries.source, self._libraries.contents
        assert source and contents
        if contents.changing:
            raise BuildError(
                f"`{title}` cannot be launched from Python, because the source has "
                f"`{contents.changing}`. A template is built apart, and would get its own copy of "
                "every variable on the device. Launch it from a host function in the source, pass "
                "a tensor instead, or declare a variable that never changes `const`."
            )
        contents = replace(contents, definitions=[], instance=_instance(self._template, arguments))
        libraries = Libraries(None, source, contents, self._libraries.gpu)
        try:
            libraries.built_for("cpu")
        except BuildError as error:
            # The compiler only says that it finds no such function.
            misfit = re.search(rf"{EXPORTS_STEM}\.cu:\d+:\d+: error", str(error))
            why = f", as the arguments do not fit `{self._template}`" * bool(misfit)
            raise BuildError(f"`{title}` does not build{why}:\n{error}") from None
        return Kernel(libraries, self._template.definition)
