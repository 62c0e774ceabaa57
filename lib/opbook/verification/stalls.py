"""Finds the line at which another thread's Python code is stuck."""

import ast
import linecache
import sys
import sysconfig
import time
import traceback
from pathlib import Path
from types import FrameType

import torch

_SAMPLES, _SECONDS_BETWEEN = 20, 0.002
_LIBRARIES = (
    "<frozen",
    str(Path(__file__).parents[1]),
    str(Path(torch.__file__).parent),
    *map(sysconfig.get_path, ("stdlib", "purelib")),
)


def _stack(thread: int) -> dict[FrameType, int]:
    """Return each frame with its line, from the innermost."""
    frame = sys._current_frames().get(thread)
    return {f: line or f.f_code.co_firstlineno for f, line in traceback.walk_stack(frame) if frame}


def _loop_around(frame: FrameType, lines: set[int]) -> int | None:
    """Return the innermost `while` that holds all these lines, or failing that a `for`."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return None
    loops = [
        (isinstance(node, ast.While), node.lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.While | ast.For)
        and frame.f_code.co_firstlineno <= node.lineno <= min(lines)
        and max(lines) <= (node.end_lineno or 0)
    ]
    return max(loops)[1] if loops else None


def where_stuck(thread: int) -> str:
    """Watch the thread for a moment. Return a line to add to a message, or nothing."""
    stacks = []
    for _ in range(_SAMPLES):
        stacks.append(_stack(thread))
        time.sleep(_SECONDS_BETWEEN)
    lasting = [frame for frame in stacks[0] if all(frame in stack for stack in stacks)]
    own = [frame for frame in lasting if not frame.f_code.co_filename.startswith(_LIBRARIES)]
    if not own:
        return ""
    frame, code = own[0], own[0].f_code
    lines = {stack[frame] for stack in stacks}
    is_in_one_call = frame is not lasting[0]
    number = (None if is_in_one_call else _loop_around(frame, lines)) or min(lines)
    text = linecache.getline(code.co_filename, number).strip()
    return f"\n  in {code.co_name}, line {number}" + f": {text}" * bool(text)
