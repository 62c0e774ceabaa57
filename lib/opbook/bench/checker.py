"""How long `verify` takes to pass a right operator, at its default level."""

import time
from collections.abc import Iterator

import torch
import torch.nn.functional as F

from opbook import ops
from opbook.bench.measure import Result
from opbook.ops.ncrelu import reference
from opbook.verification import verify
from opbook.verification.description import Function


def run(device: torch.device) -> Iterator[Result]:
    ops.ncrelu(torch.ones(1, 1, device=device))  # its build has a line of its own
    cases: list[tuple[str, Function, Function, list[str]]] = [
        ("ncrelu", ops.ncrelu, reference.ncrelu, ["N C H W"]),
        ("silu", F.silu, lambda x: x * x.sigmoid(), ["N C H W"]),
        ("matmul", torch.matmul, lambda a, b: (a[:, :, None] * b).sum(1), ["M K", "K N"]),
    ]
    for name, candidate, expected, inputs in cases:
        started = time.perf_counter()
        report = verify(candidate, expected, inputs, device=device)
        seconds = time.perf_counter() - started
        yield Result(f"verify of {name}", seconds, "s", at_most=10, detail=f"{report.cases} cases")
