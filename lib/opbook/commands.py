"""The commands of `opbook` that need torch."""

import argparse
import shlex
from pathlib import Path

import torch

from opbook import bench, doctor
from opbook.course.edition import write_course
from opbook.course.exercises import show_exercise
from opbook.course.notebooks import choose
from opbook.verification.answers import command as check


def _bench(options: argparse.Namespace, parser: argparse.ArgumentParser) -> bool:
    if unknown := [name for name in options.suites if name not in bench.SUITES]:
        parser.error(f"unknown suite {unknown[0]!r}: choose from {', '.join(bench.SUITES)}")
    if options.threads < 1:
        parser.error(f"--threads must be at least 1, but got {options.threads}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"--device cuda needs a GPU, and torch {torch.__version__} sees none")
    suites = options.suites or list(bench.ON_A_GPU if options.device == "cuda" else bench.SUITES)
    try:
        if options.out:
            options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out must be a folder that can be written: {error}")
    return bench.run(suites, torch.device(options.device), options.threads, options.out)


def _course(options: argparse.Namespace, _: argparse.ArgumentParser) -> bool:
    notebooks = choose(options.lessons)
    for change in write_course(options.folder.expanduser(), notebooks, options.assignment):
        print(change)
    if options.assignment is None:
        print(f"The course is in {options.folder}. Begin with {notebooks[0].stem}.ipynb.")
    else:
        command = shlex.join(["nbgrader", "generate_assignment", options.assignment])
        print(f"Next, in {options.folder}, run: {command}")
    return True


def _exercise(options: argparse.Namespace, _: argparse.ArgumentParser) -> bool:
    print(show_exercise(options.id, options.solution))
    return True


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    check.add_to(commands)

    command = commands.add_parser("doctor", help="say what works on this machine, and what to mend")
    command.set_defaults(run=lambda *_: doctor.run())

    command = commands.add_parser("bench", help="measure speed and memory, and fail below a floor")
    command.add_argument("suites", nargs="*", help=f"any of {', '.join(bench.SUITES)}; default all")
    command.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    command.add_argument("--threads", type=int, default=2, help="default 2, as the targets assume")
    command.add_argument("--out", type=Path, metavar="DIR", help="write bench.json and bench.png")
    command.set_defaults(run=_bench)

    command = commands.add_parser("course", help="write or update your own copy of the lessons")
    command.add_argument("folder", type=Path, metavar="DIR")
    command.add_argument(
        "lessons",
        nargs="*",
        metavar="LESSON",
        help="a number, a range such as 07-13, or a notebook of your own; default every lesson",
    )
    command.add_argument(
        "--assignment", metavar="NAME", help="write them solved, as an assignment for nbgrader"
    )
    command.set_defaults(run=_course)

    command = commands.add_parser("exercise", help="print an exercise's skeleton or solution")
    command.add_argument("id", help="as its heading and its check give it")
    command.add_argument("--solution", action="store_true")
    command.set_defaults(run=_exercise)
