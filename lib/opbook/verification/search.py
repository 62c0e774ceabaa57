"""`verify`: goes through the cases, and stops at the first that fails."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from opbook.verification.cases import Case, all_cases
from opbook.verification.description import MOST_ELEMENTS, Description, Input
from opbook.verification.isolation import Isolated
from opbook.verification.judging import Judge, Refused
from opbook.verification.report import Report, VerificationError
from opbook.verification.running import Candidate, Function
from opbook.verification.shrinking import Shrinker


def verify(
    candidate: Function,
    reference: Function,
    inputs: Sequence[str | Input],
    *,
    level: str = "full",
    sizes: Mapping[str, int | tuple[int, int]] | None = None,
    options: Mapping[str, Sequence[Any]] | None = None,
    dtypes: Sequence[torch.dtype] = (torch.float32, torch.float64),
    device: str | torch.device = "cpu",
    nonfinite: bool = False,
    repeatable: bool = True,
    isolate: bool = False,
    timeout: float = 60,
    seed: int = 0,
    _watch: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Report:
    """Check that `candidate` computes what `reference` does, on inputs chosen to break it.

    Both take tensors, and return a tensor or a tuple of them. A case on which the reference raises
    is left out, and the report says so.

    Args:
        inputs: One description for each argument: a shape such as `"N C H W"`, in which equal
            names are equal sizes, or an `Input`.
        level: Each includes those before it. `forward`: outputs, over sizes and kinds of values.
            `gradients`: every gradient too. `layouts`: strided, offset, expanded and channels-last
            tensors. `full`: large values, frozen inputs, repeated runs and two calls in flight.
        sizes: A fixed size or (least, greatest) for any name. The default is (0, 1025).
        options: Keyword arguments for both functions, each with a list of its choices.
        dtypes: The dtypes under test.
        device: Where the inputs are made.
        nonfinite: Put NaN and infinities in the inputs too, and compare them in the results.
        repeatable: Whether two runs must agree bit for bit. Atomic additions do not.
        isolate: Run the candidate in another process, so that a crash or a hang is a failure.
        timeout: With `isolate`, the seconds that one case may take, any first build included.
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
    description = Description.of(
        [reference, candidate],
        inputs,
        sizes or {},
        options or {},
        dtypes,
        device,
        level,
        nonfinite=nonfinite,
        repeatable=repeatable,
        seed=seed,
    )

    def on_copies(*tensors: torch.Tensor, **chosen: Any) -> Any:  # a reference may work in place
        return reference(*(tensor.clone() for tensor in tensors), **chosen)

    runner = Candidate(candidate, description, _watch)
    isolated = Isolated(runner, timeout, on_gpu=description.device.type == "cuda")
    judge = Judge(isolated if isolate else runner, on_copies, description)
    passed: list[Case] = []
    left_out: list[tuple[Case, str]] = []
    first_refusal = None
    try:
        for case in all_cases(description):
            if not description.fits(case.sizes):
                left_out.append((case, f"with over {MOST_ELEMENTS:,} elements"))
                continue
            try:
                failure = judge(case)
            except Refused as refusal:
                first_refusal = first_refusal or refusal.__cause__
                left_out.append(
                    (case, f"on which the reference raised, first {first_refusal!r:.70}")
                )
                continue
            if failure:
                if failure.kind == "hang":  # smaller cases need not be waited for as long
                    isolated.seconds = min(timeout, 1)
                shrinker = Shrinker(judge, failure)
                shrinker.run()
                raise VerificationError.of(shrinker.failure, shrinker.conditions, description)
            passed.append(case)
    finally:
        isolated.close()

    if len(left_out) > len(passed):
        raise ValueError(
            f"Only {len(passed)} of {len(passed) + len(left_out)} cases could be tried, which "
            "proves too little. Describe inputs and sizes that the reference accepts. It said: "
            f"{first_refusal or 'nothing, but the inputs are too large'}"
        ) from first_refusal
    if not judge.compared:
        raise ValueError(
            "Nothing was compared: the reference's results are all empty or not finite"
        )
    return Report.of(description, passed, left_out)
