"""Writes a failure out as a few lines of Python."""

from typing import Any

from opbook.verification.description import Description
from opbook.verification.judging import Failure
from opbook.verification.tensors import make_tensor

_PLAIN = {"values": "random", "layout": "contiguous", "range": None, "decimals": None}


def _expression(recipe: dict[str, Any], description: Description, needs_room: bool) -> str:
    tensor = make_tensor(**recipe)
    device = "" if description.device.type == "cpu" else f", device={str(description.device)!r}"
    is_short = 0 < tensor.numel() <= 12 and recipe["decimals"] and tensor.isfinite().all()
    if is_short and not needs_room and recipe["layout"] == "contiguous":
        values = tensor.double().round(decimals=6) if tensor.is_floating_point() else tensor
        if values.to(tensor.dtype).equal(tensor):
            return f"torch.tensor({values.tolist()}, dtype={tensor.dtype}{device})"
    named = {
        k: v for k, v in recipe.items() if k not in ("shape", "dtype") and v != _PLAIN.get(k, -1)
    }
    keywords = ", ".join(f"{name}={value!r}" for name, value in named.items())
    return f"opbook.verification.make_tensor({recipe['shape']}, {tensor.dtype}, {keywords}{device})"


def reproduction(failure: Failure, description: Description) -> str:
    """Return lines that fail as the case did, once `candidate` and `reference` are defined."""
    case, names, kind = failure.case, description.names, failure.kind
    needs_backward = failure.subject.startswith(("gradient", "the upstream")) or not failure.subject
    needs_backward |= kind in ("changed input", "no gradient")
    needs_room = kind == "changed input"  # the change may lie just past the tensor
    wanted = case.wants_gradients(description)
    lines = [
        f"{name} = {_expression(recipe, description, needs_room)}{'.requires_grad_()' * wants}"
        for name, recipe, wants in zip(names, case.input_recipes(description), wanted, strict=True)
    ]
    options = [f"{name}={value!r}" for name, value in case.options(description).items()]
    outputs = failure.outcome.outputs if failure.outcome else {}
    tracked = {index: name for index, (name, (_, tracks)) in enumerate(outputs.items()) if tracks}
    leaves = ", ".join(name for name, wants in zip(names, wanted, strict=True) if wants)

    result = f"function({', '.join([*names, *options])})"
    subjects = list(names)
    if needs_backward and leaves and tracked and failure.outcome:
        recipes = [case.upstream_recipe(failure.outcome.results[n], i) for i, n in tracked.items()]
        upstream = ", ".join(_expression(recipe, description, needs_room) for recipe in recipes)
        lines.append(f"upstream = [{upstream}]")
        subjects.append("*upstream")
        if "output" not in outputs:
            result = f"[y for i, y in enumerate({result}) if i in {list(tracked)}]"
        result = f"torch.autograd.grad({result}, [{leaves}], upstream, materialize_grads=True)"
    lines.append(f"def run(function): return {result}")

    if kind == "changed input":
        snapshot = f"[t.untyped_storage().tolist() for t in [{', '.join(subjects)}]]"
        lines += [f"before = {snapshot}", "run(candidate)", f"assert before == {snapshot}"]
    elif kind == "unrepeatable":
        lines.append("torch.testing.assert_close(run(candidate), run(candidate), rtol=0, atol=0)")
    elif kind == "shared state":
        lines.insert(-1, "def candidate_twice(*inputs, **options):")
        lines.insert(-1, "    first = candidate(*inputs, **options)")
        lines.insert(
            -1, "    candidate(*(-t if t.is_floating_point() else t for t in inputs), **options)"
        )
        lines.insert(-1, "    return first")
        lines.append("torch.testing.assert_close(run(candidate_twice), run(reference))")
    else:
        if kind == "unwritten":
            lines.append('torch.set_deterministic_debug_mode("warn")  # torch.empty now gives NaN')
        lines.append(
            f"torch.testing.assert_close(run(candidate), run(reference){_limits(failure)})"
        )
    return "\n".join(lines)


def _limits(failure: Failure) -> str:
    """Tolerances under which the same elements fail, where `assert_close`'s own might pass them."""
    if failure.got is None or failure.expected is None or not failure.got.is_floating_point():
        return ""
    if failure.expected.isnan().any():
        return ", equal_nan=True"
    error = (failure.got.double() - failure.expected.double())[failure.wrong].abs().max().item()
    return f", rtol=0, atol={error / 2:.0e}" if error < 1e-2 else ""
