"""Hold the simulated cuda device to the CPU, on torch's own samples of its operators.

    python scripts/score_device.py [--samples N] [--dtypes float32,float16] [NAME ...]

Each sample is made on the device and copied to the CPU. Results and gradients must be close. For
operators that draw random numbers or leave memory unwritten, only shapes and dtypes are compared.
"""

import argparse
import itertools
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

import opbook

TARGET = 0.98


def _to_cpu(value: Any) -> Any:
    if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
        return "cpu"
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.detach().cpu().requires_grad_(value.requires_grad)
    # The whole storage goes along, since some samples reach beyond their view.
    twin = torch.empty(0, dtype=value.dtype)
    twin.set_(value.untyped_storage().cpu(), value.storage_offset(), value.shape, value.stride())
    twin = twin.conj() if value.is_conj() else twin
    return twin.requires_grad_(value.requires_grad)


def _results(op: Any, call: Any, sample: Any) -> list[Any]:
    """Return the outputs, and then the gradients of the inputs."""
    first, arguments, options = call
    outputs = op(first, *arguments, **options)
    tensors = [t for t in tree_leaves(sample.output_process_fn_grad(outputs)) if _is_live(t)]
    inputs = [t for t in tree_leaves(call) if _is_live(t)]
    if not (tensors and inputs):
        return list(tree_leaves(outputs))
    # Unequal weights, or a gradient that goes to the wrong element would not show.
    weights = [
        (torch.arange(t.numel()) % 5 + 1).reshape(t.shape).to(t.device, t.dtype) for t in tensors
    ]
    dense = [t.to_dense() for t in tensors]
    return [*tree_leaves(outputs), *torch.autograd.grad(dense, inputs, weights, allow_unused=True)]


def _is_live(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _compare(op: Any, sample: Any) -> bool:
    """Raise if they differ. Return False if the CPU has no answer to compare with."""
    call = (sample.input, sample.args, sample.kwargs)
    on_cpu, state = tree_map(_to_cpu, call), torch.get_rng_state()
    try:
        expected = _results(op, on_cpu, sample)
    except (RuntimeError, AssertionError, TypeError, ValueError):
        return False
    has_values = torch.equal(state, torch.get_rng_state()) and "empty" not in op.name
    leaves = tree_leaves(call)
    asks_for_cpu = any(isinstance(v, str | torch.device) and str(v) == "cpu" for v in leaves)
    stays = any(isinstance(v, torch.Tensor) and v.is_cuda for v in leaves) and not asks_for_cpu
    for actual, wanted in zip(_results(op, call, sample), expected, strict=True):
        if isinstance(actual, torch.Tensor):
            assert actual.is_cuda or not stays, "a result is on the CPU"
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if has_values and actual is not None:
            torch.testing.assert_close(actual, wanted, check_device=False, equal_nan=True)
    return True


def _verdict(op: Any, dtypes: Sequence[torch.dtype], samples: int) -> str | None:
    """Return what went wrong, or nothing. None says that nothing could be compared."""
    supported = op.supported_dtypes("cuda") & op.supported_dtypes("cpu")
    compared = False
    for dtype in [d for d in dtypes if d in supported] or sorted(supported, key=str)[:1]:
        has_grad = op.supports_autograd and all(
            dtype in op.supported_backward_dtypes(device) for device in ("cpu", "cuda")
        )
        try:
            made = op.sample_inputs("cuda", dtype, requires_grad=has_grad)
            for sample in itertools.islice(made, samples):
                compared |= _compare(op, sample)
        except Exception as error:
            return f"{dtype}: {type(error).__name__}: {' '.join(str(error).split())[:150]}"
    return "" if compared else None


def score(
    names: Sequence[str], dtypes: Sequence[torch.dtype], samples: int
) -> Iterator[tuple[str, str | None]]:
    opbook.simulate_gpu()
    # It asks at import what the GPU can do.
    from torch.testing._internal import common_methods_invocations as catalogue

    # Or it would hide that an operator has drawn random numbers.
    vars(catalogue)["wrapper_set_seed"] = lambda op, *arguments, **options: op(
        *arguments, **options
    )
    warnings.simplefilter("ignore")
    for op in catalogue.op_db:
        if not names or op.name in names:
            yield op.full_name, _verdict(op, dtypes, samples)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--samples", type=int, help="at most this many for each dtype")
    parser.add_argument("--dtypes", default="float32")
    options = parser.parse_args(arguments)
    dtypes = [getattr(torch, name) for name in options.dtypes.split(",")]
    verdicts = list(score(options.names, dtypes, options.samples))
    for name, verdict in verdicts:
        if verdict:
            print(f"{name}: {verdict}")
    print("The CPU has no answer for:", *(name for name, verdict in verdicts if verdict is None))
    compared = [verdict for _, verdict in verdicts if verdict is not None]
    share = compared.count("") / len(compared)
    print(f"{compared.count('')} of {len(compared)} operators agree: {share:.1%}")
    return share < TARGET


if __name__ == "__main__":
    sys.exit(main())
