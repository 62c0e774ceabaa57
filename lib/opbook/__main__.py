"""The `opbook` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from opbook import device
from opbook.device import compiling
from opbook.sim import log, models, nvcc, nvcc_options, profiling, running, toolkit
from opbook.toolchain import BuildError


def _run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    if not 1 <= options.gpus <= toolkit.MAX_GPUS:
        parser.error(f"--gpus must be from 1 to {toolkit.MAX_GPUS}, but got {options.gpus}")
    what, *arguments = options.what[options.what[:1] == ["--"] :] or [""]
    if options.profile and options.fast:
        parser.error("--profile counts accesses, which --fast leaves unseen: choose one")
    if not what:
        parser.error("say what to run: a program.cu, a script.py or a command")
    if what.endswith((".cu", ".py")) and not Path(what).is_file():
        parser.error(f"there is no file {what}")
    try:
        if options.json:  # now, and not after an hour's run
            running.Run(1, []).write_json(options.json)
    except OSError as error:
        parser.error(f"--json must be a file that can be written: {error}")
    run = running.run(
        what,
        arguments,
        options.gpus,
        options.fast,
        settings=device.child_environment(),
        model=options.gpu,
        profile=profiling.Profile() if options.profile else None,
    )
    if options.json:
        run.write_json(options.json)
    if run.profile is not None:
        print(run.profile, file=sys.stderr)
    print(run.summary(options.fast), file=sys.stderr)
    return run.status


def _main(arguments: Sequence[str]) -> int:
    # The simulator's toolkit runs these two.
    if arguments[:1] == ["nvcc"]:
        compiling.adapt(command_line := nvcc_options.parse(arguments[1:]))
        return nvcc.main(command_line)
    if arguments[:1] == ["report"] and len(arguments) == 3:
        log.report(*arguments[1:])
        return 0

    parser = argparse.ArgumentParser(prog="opbook")
    commands = parser.add_subparsers(required=True, metavar="command")
    command = commands.add_parser(
        "run",
        help="run a CUDA program, a script or any command on the simulated GPU",
        usage="opbook run [OPTIONS] WHAT [ARGS...]",
    )
    command.add_argument("--gpu", choices=models.CAPABILITIES, help=f"default {models.DEFAULT}")
    command.add_argument("--gpus", type=int, default=1, metavar="N", help="default 1")
    command.add_argument("--fast", action="store_true", help="check nothing, and use all cores")
    command.add_argument("--profile", action="store_true", help="count for each kernel and line")
    command.add_argument("--json", type=Path, metavar="FILE", help="write the findings there")
    command.add_argument(
        "what",
        nargs=argparse.REMAINDER,
        metavar="WHAT",
        help="program.cu, script.py, or a command such as make, and then its arguments",
    )
    if arguments[:1] == ["run"]:
        return _run(parser.parse_args(arguments), command)

    from opbook import commands as with_torch
    from opbook.course.notebooks import CourseError

    with_torch.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        outcome: bool | int = options.run(options, parser)  # whether it went well, or a status
        return int(not outcome) if isinstance(outcome, bool) else outcome
    except CourseError as error:
        print(error, file=sys.stderr)
        return 1


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _main(list(sys.argv[1:] if arguments is None else arguments))
    except BuildError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
