"""The command line of `opbook check`: which files it takes, and what it prints."""

import argparse
import json
import math
import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from opbook.sim import models
from opbook.verification.answers.batch import Batch, Task
from opbook.verification.answers.problems import Problem
from opbook.verification.answers.verdicts import Judgment, Verdict

_INTERRUPTED = 130
_LONGEST_REASON = 110
_NUMBERED = re.compile(r"(?:level_?(\d+)_)?problem_(\d+)")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]")


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not (value.strip().isdecimal() and int(value) > 0):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, with a value from 1 up, not {text!r}")
    return name.strip(), int(value)


def _amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


_amount.__name__ = "non-negative number"  # for argparse's message


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    command = commands.add_parser(
        "check",
        help="say whether answers in KernelBench's format are right",
        description="It runs the code that it is given, and is no sandbox.",
    )
    add = command.add_argument
    add("problem", type=Path, metavar="PROBLEM", help="its file, or a folder of numbered problems")
    add("answers", type=Path, nargs="+", metavar="ANSWER", help="a file, or a folder of them")
    add("--size", type=_size, action="append", default=[], metavar="NAME=VALUE", help="fix a size")
    add("--gpu", choices=models.CAPABILITIES, help=f"default {models.DEFAULT}")
    add("--json", type=Path, metavar="FILE", help="write the verdicts there")
    add("--timeout", type=_amount, default=600, metavar="SECONDS", help="for each, with its build")
    add(
        "--jobs", type=int, default=min(4, os.cpu_count() or 1), metavar="N", help="so many at once"
    )
    add("--rtol", type=_amount, help="your own relative tolerance")
    add("--atol", type=_amount, help="your own absolute tolerance")
    command.set_defaults(run=lambda options, _: _check(options, command))


def _in_natural_order(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _python_files(given: Path) -> list[Path]:
    if not given.exists():
        raise ValueError(f"there is no file or folder {given}")
    if not given.is_dir():
        return [given]
    found = [file for file in given.rglob("*.py") if file.is_file()]
    shown = [f for f in found if not any(part[0] == "." for part in f.relative_to(given).parts)]
    return sorted(shown, key=_in_natural_order)


def _problem_of(answer: Path, problems: Sequence[Path]) -> Path:
    """KernelBench's `level_1_problem_19_sample_0_kernel.py` answers `level1/19_ReLU.py`."""
    fitting = [problem for problem in problems if problem.name == answer.name]
    if not fitting and (numbered := _NUMBERED.search(answer.name)):
        level, number = numbered.groups()
        fitting = [p for p in problems if re.match(rf"0*{int(number)}(?!\d)", p.name)]
        folders = {p: re.fullmatch(r"level_?(\d+)", p.absolute().parent.name) for p in fitting}
        fitting = [p for p, named in folders.items() if not (level and named and named[1] != level)]
    if len(fitting) != 1:
        raise ValueError(
            f"{len(fitting)} problems fit {answer}. With a folder of problems, an answer needs its "
            "problem's name, or `problem_N` in its name for the problem whose name starts with N"
        )
    return fitting[0]


def _tasks(options: argparse.Namespace) -> list[Task]:
    problems, pinned = _python_files(options.problem), dict(options.size)
    own = {problem.resolve() for problem in problems}
    files = (file for given in options.answers for file in _python_files(given))
    answers = [f for f in dict.fromkeys(files) if f in options.answers or f.resolve() not in own]
    if not answers:
        raise ValueError("there is no answer: those folders hold no other .py file")
    is_folder = options.problem.is_dir()
    pairs = {a: _problem_of(a, problems) if is_folder else options.problem for a in answers}
    sizes = {}
    for problem in dict.fromkeys(pairs.values()):
        try:
            sizes[problem] = Problem(problem).sizes
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"{problem} is no problem: {error}") from None
    known = dict.fromkeys(name for each in sizes.values() for name in each)
    if unknown := [name for name in pinned if name not in known]:
        raise ValueError(f"--size names {unknown[0]!r}, but the sizes are: {', '.join(known)}")
    gpu = models.chosen(options.gpu)
    return [
        Task(problem, answer, pinned, options.rtol, options.atol, options.timeout, gpu)
        for answer, problem in pairs.items()
    ]


def _show(line: str, file: TextIO | None = None) -> None:
    """An answer's own words come through here, and must not drive the terminal."""
    print(_CONTROL.sub("?", line), file=file, flush=True)


def _account(judgment: Judgment) -> Iterator[str]:
    yield f"{judgment.verdict}. {judgment.reason}"
    yield from judgment.details
    warnings = [fault for fault in judgment.faults if fault["severity"] == "warning"]
    yield from (f"Warning: {fault['message'].splitlines()[0]}" for fault in warnings)
    for title, lines in (("Covered:", judgment.covered), ("Not covered:", judgment.not_covered)):
        yield from [title, *(f"  {line}" for line in lines)] if lines else ()


def _table(judged: Sequence[tuple[Task, Judgment]]) -> Iterator[str]:
    common = Path(os.path.commonpath([task.answer.absolute().parent for task, _ in judged]))
    rows = [("Answer", "Verdict", "Why")]
    for task, judgment in judged:
        why = judgment.reason
        why = why if len(why) <= _LONGEST_REASON else why[: _LONGEST_REASON - 3] + "..."
        rows.append((str(task.answer.absolute().relative_to(common)), judgment.verdict, why))
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    for name, verdict, why in rows:
        yield f"{name:{widths[0]}}  {verdict:{widths[1]}}  {why}"
    counts = Counter(judgment.verdict for _, judgment in judged)
    yield ", ".join(f"{counts[each]} {each.lower()}" for each in Verdict if counts[each]) + "."


def _status(judgments: Sequence[Judgment]) -> int:
    verdicts = {judgment.verdict for judgment in judgments}
    if verdicts & {Verdict.WRONG, Verdict.NO_KERNEL}:
        return 1
    return 2 if Verdict.NOT_CHECKED in verdicts else 0


def _write_json(path: Path, judged: Sequence[tuple[Task, Judgment]], status: int) -> None:
    answers = [
        {"answer": str(task.answer), "problem": str(task.problem), **asdict(judgment)}
        for task, judgment in judged
    ]
    faults = [{**f, "answer": str(task.answer)} for task, each in judged for f in each.faults]
    report = {"format": 1, "status": status, "answers": answers, "faults": faults}
    path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def _check(options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    try:
        if options.jobs < 1 or options.timeout <= 0:
            raise ValueError("--jobs and --timeout must be above 0")
        tasks = _tasks(options)
        batch = Batch(tasks)
        if options.json and options.json.suffix == ".py":
            raise ValueError(f"--json would overwrite {options.json}")
        if options.json:  # now, and not after an hour's run
            options.json.open("a").close()
    except (ValueError, OSError) as error:
        parser.error(_CONTROL.sub("?", str(error)))

    def on_judgment(task: Task, judgment: Judgment) -> None:
        _show(f"[{len(batch.judgments)}/{len(tasks)}] {task.answer}")
        for line in _account(judgment):
            _show(f"  {line}")

    _show("opbook: this runs the answers' code, on a simulated GPU. It is no sandbox.", sys.stderr)
    if batch.judgments:
        _show(f"opbook: resuming, with {len(batch.judgments)} of {len(tasks)} done.", sys.stderr)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        batch.run(options.jobs, on_judgment)
        status = _status([*batch.judgments.values()])
    except KeyboardInterrupt:
        _show("opbook: interrupted. The same command goes on from here.", sys.stderr)
        status = _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)
    judged = [(tasks[index], judgment) for index, judgment in sorted(batch.judgments.items())]
    for line in ["", *_table(judged)] if judged else ():
        _show(line)
    if options.json:
        _write_json(options.json, judged, status)
    if status != _INTERRUPTED:
        batch.forget()
    return status
