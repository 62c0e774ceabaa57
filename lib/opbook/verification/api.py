"""`verify` itself: from its arguments to a report or an error."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opbook._output import one_allowance
from opbook.verification.budget import Budget
from opbook.verification.cases import Stock
from opbook.verification.description import (
    MAX_ELEMENTS,
    MODES,
    Description,
    Function,
    Input,
    Settings,
    axes_of,
    input_names,
)
from opbook.verification.errors import VerificationError
from opbook.verification.examples import described
from opbook.verification.isolation import Isolated
from opbook.verification.judging import Judge
from opbook.verification.modules import Model, Pairing
from opbook.verification.report import Report
from opbook.verification.running import Candidate, Subject
from opbook.verification.search import Search
from opbook.verification.shrinking import Shrinker
from opbook.verification.sizes import Axis
from opbook.verification.survey import surveyed

_DTYPES = (torch.float32, torch.float64)


@one_allowance()
def verify(
    candidate: Function,
    reference: Function,
    inputs: Sequence[str | Input | Tensor | None],
    *,
    level: str = "full",
    sizes: Mapping[str, int | tuple[int, int] | Set[int]] | None = None,
    options: Mapping[str, Sequence[Any]] | None = None,
    dtypes: Sequence[torch.dtype] = _DTYPES,
    device: str | torch.device = "cpu",
    modes: Sequence[str] = MODES,
    nonfinite: bool = False,
    repeatable: bool = True,
    inplace: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    compare: Callable[[Tensor, Tensor], Any] | None = None,
    isolate: bool = False,
    timeout: float = 60,
    time_budget: float = 20,
    seed: int = 0,
    _watch: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Report:
    """Check that `candidate` computes what `reference` does, on inputs chosen to break it.

    Both take tensors, and return a tensor, None, or tuples, lists and dicts of them. Two modules
    get the same random parameters, and their parameters' gradients and their buffers are compared
    too. A case on which the reference raises is left out, and the report says so.

    Args:
        inputs: One description for each argument: a shape such as `"N C H W"`, in which equal
            names are equal sizes, an `Input`, an example tensor, or None.
        level: Each includes those before it. `forward`: outputs, over sizes and kinds of values.
            `gradients`: every gradient too. `layouts`: strided, offset, expanded and channels-last
            tensors. `full`: large and tiny values, frozen inputs, and calls on top of each other.
        sizes: A fixed size, (least, greatest) or a set of sizes for any name. The default is
            (0, 1025), and longer only where no tensor would otherwise be large.
        options: Keyword arguments for both functions, each with a list of its choices.
        dtypes: The dtypes under test. By default an example's own is among them.
        device: Where the inputs are made.
        modes: For two modules, `train`, `eval` or both.
        nonfinite: Put NaN and infinities in the inputs too, and compare them in the results.
        repeatable: Whether two runs must agree bit for bit. Atomic additions do not.
        inplace: The candidate is meant to work in place. That need not be said if both do.
        rtol: Your own relative tolerance, in place of the one that is worked out for each case.
        atol: Your own absolute tolerance, likewise.
        compare: Your own comparison of `(got, expected)`, for each result. It returns whether they
            are close, as a bool or for each element, or raises `AssertionError` if they are not.
        isolate: Run the candidate in another process, so that a crash or a hang is a failure.
        timeout: With `isolate`, the seconds that one case may take, any first build included.
        time_budget: The seconds that the functions may spend on large cases in all, and a
            twentieth of it on one. Cases that would take longer are cut, and the report says so.
        seed: Another seed gives other values and other mixed cases.

    Returns:
        A report of what was tried and what was not.

    Raises:
        VerificationError: With the smallest failing case that was found.

    >>> verify(lambda x: (x + x.abs()) / 2, torch.relu, ["N C"], level="forward").level
    'forward'
    """
    __tracebackhide__ = True  # for pytest: the message says more than these frames
    if not isinstance(seed, int) or not timeout > 0:
        raise ValueError(f"seed must be an int and timeout positive, but got {seed!r}, {timeout!r}")
    if not time_budget >= 0:
        raise ValueError(f"time_budget must be some seconds, but got {time_budget!r}")
    if not (callable(candidate) and callable(reference)):
        raise TypeError("candidate and reference must both be callable")
    if not isinstance(inputs, list | tuple) or not inputs:
        raise TypeError(f'inputs must be a list such as ["N C H W"], but got {inputs!r}')
    if dtypes is _DTYPES:
        own = [
            each.dtype for each in inputs if isinstance(each, Tensor) and each.is_floating_point()
        ]
        dtypes = tuple(dict.fromkeys([*own, *dtypes]))
    settings = Settings(
        level,
        options or {},
        dtypes,
        torch.device(device),
        modes,
        nonfinite=nonfinite,
        repeatable=repeatable,
        inplace=inplace,
        rtol=rtol,
        atol=atol,
        compare=compare,
        seed=seed,
    )

    on_gpu = settings.device.type != "cpu"
    generators = torch.random.fork_rng([settings.device] * on_gpu, device_type=settings.device.type)
    with generators, torch.inference_mode(False):
        ours, theirs, pairing = _subjects(candidate, reference, inputs, sizes or {}, settings)
        runner = Candidate(ours, _watch)
        with closing(Isolated(runner, timeout, on_gpu)) as isolated:
            judge = Judge(isolated if isolate else runner, theirs)
            budget = Budget(theirs.description, time_budget, timeout / 4 if isolate else math.inf)
            search = Search(judge, budget)
            if not (failure := search.run()):
                return Report.of(theirs.description, search.coverage, pairing)
            if failure.kind == "hang":  # smaller cases need not be waited for as long
                isolated.seconds = min(timeout, 1)
            shrinker = Shrinker(judge, failure)
            shrinker.run()
    smallest = shrinker.failure
    if failure.kind == "hang" and smallest.case != failure.case:
        text = f"{failure.text}\nSmaller cases were then given {isolated.seconds:g} s each."
        smallest = replace(smallest, text=text)
    raise VerificationError.of(smallest, shrinker.conditions, ours, theirs)


def _subjects(
    candidate: Function,
    reference: Function,
    inputs: Sequence[str | Input | Tensor | None],
    sizes: Mapping[str, Any],
    settings: Settings,
) -> tuple[Subject, Subject, Pairing | None]:
    arguments = input_names([reference, candidate], len(inputs))
    given = {name: each for name, each in zip(arguments, inputs, strict=True) if each is not None}
    examples = {name: each.detach() for name, each in given.items() if isinstance(each, Tensor)}
    tensors = {
        name: described(each)
        if isinstance(each, Tensor)
        else each
        if isinstance(each, Input)
        else Input(each)
        for name, each in given.items()
    }
    # An example's axes get their names from the survey, which then applies the limits on them.
    limits = {n: Axis.of(n, size) for n, size in sizes.items() if n.rpartition("_")[0] in examples}
    axes = axes_of(tensors, {name: size for name, size in sizes.items() if name not in limits})
    description = Description(settings, arguments, tensors, axes, examples)
    if description.elements(description.nearest(dict.fromkeys(axes, 1))) > MAX_ELEMENTS:
        raise ValueError(f"an input may have at most {MAX_ELEMENTS:,} elements")

    functions: tuple[Function | Model, Function | Model] = (candidate, reference)
    pairing = None
    if isinstance(candidate, torch.nn.Module) and isinstance(reference, torch.nn.Module):
        pairing = Pairing.of(candidate, reference)
        functions, description = (
            (pairing.candidate, pairing.reference),
            pairing.described(description),
        )
    description = surveyed(functions[1], description, limits)
    stock = Stock(description)
    return (
        Subject(functions[0], description, stock),
        Subject(functions[1], description, stock),
        pairing,
    )
