"""Runs an answer's host code at the problem's own sizes, with no memory and with no kernel running.

That shows a launch which a GPU would refuse only there, and which kernels those sizes choose.
"""

import re
from collections.abc import Callable
from typing import Any

import torch

from opbook.device.weightless import NeedsValues, Weightless, tensors_in
from opbook.sim import collect_faults
from opbook.sim.audits import Meddling, audited
from opbook.verification.answers.building import Answer
from opbook.verification.answers.findings import Finding, Result, in_fork
from opbook.verification.answers.modules import constructed, on_device
from opbook.verification.answers.problems import Problem
from opbook.verification.running import Mishap
from opbook.verification.sizes import Sizes

_OWN_MEMORY = re.compile(r"cudaMalloc|cudaMemcpyDeviceToHost")


def _rehearse(problem: Problem, answer: Answer, sizes: Sizes) -> Result:
    def shapes_from(model_class: Callable[..., Any]) -> list[tuple[int, ...]]:
        run.calls.clear()
        outputs = constructed(model_class, names)(*on_device(names["get_inputs"]()))
        return [tuple(output.shape) for output in tensors_in(outputs)]

    result, run = Result(), Weightless()
    with run, torch.no_grad(), collect_faults(), audited(Meddling.SKIP) as audit:
        names = problem.at(sizes)
        try:
            expected, got = map(shapes_from, (names["Model"], answer.model_class(sizes, sizes)))
        except (Exception, SystemExit) as error:
            result.finding = Finding.raised("it", Mishap.of(error))
            run.has_read_values |= isinstance(error, NeedsValues)
        else:
            if got != expected:
                result.finding = Finding(
                    "shape", f"its outputs have shapes {got}, and not {expected}"
                )
    if run.has_read_values:
        return Result(untried="shapes alone do not take it to its end")
    result.note(audit)
    return result


def rehearse(problem: Problem, answer: Answer, sizes: Sizes) -> Result:
    if _OWN_MEMORY.search(answer.text):
        return Result(untried="it allocates or reads memory by itself")
    result = in_fork(lambda: _rehearse(problem, answer, sizes), answer, heeds_faults=False)
    is_lost = result.finding and result.finding.kind == "crash"
    return Result(untried="it needs real memory") if is_lost else result
