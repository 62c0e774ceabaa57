"""A `KernelFault` as a picture: the cell that was touched and by whom, or the threads at odds."""

import math

import torch

from opbook.sim import KernelFault
from opbook.sim.arrays import Access, Array, flat, name_thread
from opbook.sim.faults import unwrapped
from opbook.viz.picture import BLUE, FAINT, VERMILION, Picture
from opbook.viz.sketch import Sketch

_CELLS, _INCHES = 17, 0.42
_INSIDE, _MARKED, _OTHER = "#E4ECF2", "#F3B996", "#A9D3EE"
_VERBS = {"read": "reads", "write": "writes", "atomic": "updates", "access": "uses"}


def _around(count: int, marks: list[int]) -> list[int | None]:
    """Return the indices to draw: both ends and each mark's neighbours, with None for a gap."""
    inside = [min(max(mark, 0), count - 1) for mark in marks]
    reach = count if count <= _CELLS - 2 else 4 if len(set(inside)) == 1 else 2
    near = {at for centre in inside for at in range(centre - reach, centre + reach + 1)}
    kept = sorted({at for at in near | {0, count - 1} if 0 <= at < count} | set(marks))
    shown: list[int | None] = []
    for before, at in zip([None, *kept], kept, strict=False):
        shown += [None, at] if before is not None and at > before + 1 else [at]
    return shown


def _strip(
    title: str, count: int, fills: dict[int, str], notes: list[tuple[int, str, str]], label: str
) -> Sketch:
    """Draw a row of cells, with the first note above its cell and the second below."""
    shown = _around(count, list(fills))
    sketch = Sketch(max(len(shown), _CELLS) + 1, 4.2 if len(notes) > 1 else 3.3, _INCHES)
    sketch.write((sketch.width / 2, 0.4), title, 11)
    columns = {}
    for order, at in enumerate(shown):
        x = columns[at] = (sketch.width - len(shown)) / 2 + order + 0.5
        if at is None:
            sketch.write((x, 2.2), "· · ·", 9, FAINT)
        elif 0 <= at < count:
            sketch.box((x, 2.2), (0.92, 0.8), fills.get(at, _INSIDE), str(at))
        else:
            sketch.box((x, 2.2), (0.92, 0.8), "white", str(at), edge=VERMILION)
    for (at, text, colour), side in zip(notes, (-1, 1), strict=False):
        sketch.line((columns[at], 2.2 + 0.4 * side), (columns[at], 2.2 + 0.85 * side), colour)
        sketch.write((columns[at], 2.2 + 1.08 * side), text, 9.5, colour)
    sketch.write((sketch.width / 2, 3.9 if len(notes) > 1 else 3), label, 8, FAINT)
    return sketch


def _note(error: KernelFault, access: Access, colour: str) -> tuple[int, str, str]:
    verb = "uses" if error.kind == "misaligned" else _VERBS[access.kind]
    where = f" on line {access.line}" * bool(access.line)
    return (
        access.index,
        f"{name_thread(access.block, access.thread, error._sizes)} {verb} it{where}",
        colour,
    )


def _memory(error: KernelFault, array: Array) -> tuple[Sketch, list[int]]:
    colours = (BLUE, VERMILION)[-len(error.accesses) :]
    notes = [_note(error, *pair) for pair in zip(error.accesses, colours, strict=True)]
    index = error.accesses[-1].index
    label = "Each box is an element, by its index."
    if signed := unwrapped(index):
        label += f" {index} is {signed}, as an unsigned number."
        index, notes = signed, [(signed, *notes[0][1:])]
    if len(array.shape) > 1 and (position := array.position(index)):
        label += f" In shape {array.shape}, {index} is element {position}."
    if not 0 <= index < array.length:
        label += " The white one lies outside."
    return _strip(f"{error.kind}: {array.name}", array.length, {index: _MARKED}, notes, label), [
        index
    ]


def _threads(error: KernelFault) -> tuple[Sketch, list[int]]:
    size, own = error._sizes[1], flat(error.thread, error._sizes[1])
    waits = error._other_thread is not None
    verb = "waits" if waits else "is stopped"
    text = f"{name_thread(error.block, error.thread, error._sizes)} {verb}"
    fills, notes = (
        {own: _MARKED},
        [(own, text + f" on line {error.line}" * bool(error.line), VERMILION)],
    )
    if waits:
        other = flat(error._other_thread, size)
        name = name_thread(error.block, error._other_thread, error._sizes)
        fills[other] = _OTHER
        notes.append((other, f"{name} never joins it", BLUE))
    label = "Each box is a thread of the block."
    return _strip(error.kind, math.prod(size), fills, notes, label), list(fills)


def fault(error: KernelFault) -> Picture:
    """Draw a fault. Jupyter shows this by itself, beside the error's text."""
    if not isinstance(error, KernelFault):
        raise TypeError(f"expected a KernelFault, but got {type(error).__name__}")
    if error._array is None and error.thread is None:
        raise ValueError(f"this {error.kind} fault has no element or thread to draw")
    sketch, marked = _memory(error, error._array) if error._array else _threads(error)
    return sketch.finish(str(error).partition("\n")[0], {"marked": torch.tensor(marked)})
