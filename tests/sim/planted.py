"""How each kernel in planted.cu is launched, and what must be said of it."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import torch

import opbook

SOURCE = Path(__file__).with_suffix(".cu")


class Planted(NamedTuple):
    kind: str
    #: (grid, block) or (grid, block, shared bytes).
    shape: tuple[int, ...]
    #: The (block, thread) at fault, if only one can be.
    culprit: tuple[int, int] | None = None
    element: tuple[str, int] | None = None
    #: The tool of compute-sanitizer that sees it too. racecheck looks at shared memory only, and on
    #: an H100 it misses atomic_meets_plain_write and scan_of_structs.
    tool: str | None = None
    n: int = 100


OUT, RACE, EMPTY = "out-of-bounds", "race", "uninitialized"
PLANTED = {
    "no_guard": Planted(OUT, (2, 64), (1, 36), ("y", 100), "memcheck"),
    "guard_off_by_one": Planted(OUT, (4, 32), (3, 4), ("x", 100), "memcheck"),
    "left_neighbour": Planted(OUT, (4, 32), (0, 0), ("x", -1), "memcheck"),
    "unsigned_index": Planted(OUT, (1, 32), (0, 0), ("x", 2**32 - 1), "memcheck"),
    "far_stride": Planted(OUT, (1, 2), (0, 1), ("x", 10**6), "memcheck"),
    "shared_into_the_next": Planted(OUT, (1, 32), (0, 31), ("first", 32)),
    "shared_into_the_next_by_pointer": Planted(OUT, (1, 32), (0, 31), ("first", 32)),
    "row_into_the_next": Planted(OUT, (1, 3), (0, 0), ("tile", 8)),
    "dynamic_shared_too_small": Planted(OUT, (1, 32, 128), (0, 16), ("stage", 16), "memcheck"),
    "local_array": Planted(OUT, (1, 1), (0, 0), ("window", 3)),
    "constant_array": Planted(OUT, (1, 1), (0, 0), ("weights", 3)),
    "vector_past_the_end": Planted(OUT, (1, 32), (0, 25), ("x", 102), "memcheck", n=102),
    "last_member_of_a_struct": Planted(OUT, (1, 1), (0, 0), ("parts", 5)),
    "memset_in_bytes": Planted(OUT, (1, 1), (0, 0), ("y", 100), "memcheck"),
    "struct_passed_by_value": Planted(OUT, (1, 1), (0, 0), ("x", 100), "memcheck"),
    "misaligned_load": Planted("misaligned", (1, 1), (0, 0), ("x", 2), "memcheck"),
    "misaligned_store": Planted("misaligned", (1, 1), (0, 0), ("y", 3), "memcheck"),
    "misaligned_half_pair": Planted("misaligned", (1, 1), (0, 0), ("y", 0)),
    "misaligned_double_in_shared": Planted(
        "misaligned", (1, 4, 64), (0, 0), ("pool", 3), "memcheck"
    ),
    "read_before_the_barrier": Planted(RACE, (1, 64), (0, 32), ("tile", 32), "racecheck"),
    "write_before_everyone_has_read": Planted(RACE, (1, 64), (0, 32), ("tile", 31), "racecheck"),
    "warp_taken_to_be_in_step": Planted(RACE, (1, 32), tool="racecheck"),
    "sum_without_atomics": Planted(RACE, (1, 2), (0, 1), ("y", 0)),
    "stencil_in_place_between_blocks": Planted(RACE, (2, 50), (1, 0), ("y", 49)),
    "everyone_writes_the_same_value": Planted(RACE, (2, 1), (1, 0), ("y", 7)),
    "atomic_meets_plain_write": Planted(RACE, (1, 64), (0, 63), ("count", 0)),
    "atomic_meets_plain_read": Planted(RACE, (1, 64), (0, 1), ("y", 0)),
    "syncwarp_across_warps": Planted(RACE, (1, 64), tool="racecheck"),
    "syncwarp_of_half_a_warp": Planted(RACE, (1, 32), (0, 31), ("tile", 31), "racecheck"),
    "shuffle_taken_for_a_barrier": Planted(RACE, (1, 32), tool="racecheck"),
    "last_block_without_a_fence": Planted(RACE, (3, 2), (2, 1), ("y", 1)),
    "scan_of_structs": Planted(RACE, (1, 32), (0, 1), ("maps", 0)),
    "bits_of_one_word": Planted(RACE, (1, 4), (0, 1), ("flags", 0), "racecheck"),
    "device_variable": Planted(RACE, (2, 1), (1, 0), ("tickets", 0)),
    "device_pointer_variable": Planted(RACE, (1, 2), (0, 1), ("latest", 0)),
    "reader_in_another_warp": Planted(RACE, (1, 64), (0, 33), ("y", 0)),
    "histogram_not_cleared": Planted(EMPTY, (1, 32), (0, 0), ("bins", 0)),
    "tail_not_padded": Planted(EMPTY, (1, 128), (0, 36), ("tile", 100)),
    "left_by_another_block": Planted(EMPTY, (2, 32), (1, 0), ("scale", 0)),
    "barrier_in_a_branch": Planted("barrier", (1, 32), (0, 0)),
    "a_barrier_in_each_branch": Planted("barrier", (1, 32), (0, 0)),
    "barrier_in_an_uneven_loop": Planted("barrier", (1, 32), (0, 0)),
    "one_barrier_through_two_calls": Planted("barrier", (1, 64), (0, 0)),
    "mask_without_its_own_lane": Planted("mask", (1, 32), (0, 16)),
    "full_mask_in_a_branch": Planted("mask", (1, 32), (0, 0)),
    "vote_that_half_the_warp_skips": Planted("mask", (1, 32), (0, 0)),
    "source_outside_the_mask": Planted("mask", (1, 32), (0, 12)),
    "source_has_returned": Planted("mask", (1, 32), (0, 19)),
    "masks_that_differ": Planted("mask", (1, 32), (0, 0)),
    "width_of_three": Planted("mask", (1, 32), (0, 0)),
    "counter_that_wraps": Planted("runaway", (1, 64)),
    "empty_loop": Planted("runaway", (1, 1), (0, 0)),
    "loop_with_nothing_to_hook": Planted("runaway", (1, 1), (0, 0)),
    "stride_stuck_at_zero": Planted("runaway", (1, 64)),
    "waits_for_a_later_block": Planted("runaway", (2, 2)),
    "null_pointer": Planted("null-pointer", (1, 1), (0, 0)),
    "division_by_zero": Planted("division-by-zero", (1, 4), (0, 0)),
    "remainder_of_zero": Planted("division-by-zero", (1, 1), (0, 0)),
    "endless_recursion": Planted("stack-overflow", (1, 1), (0, 0)),
    "huge_local_array": Planted("stack-overflow", (1, 1), (0, 0)),
    "failed_assertion": Planted("assert", (1, 32), (0, 5)),
}


@functools.cache
def module(is_mended):
    return opbook.load_cuda("#define MENDED\n" + SOURCE.read_text() if is_mended else SOURCE)


def launch(name, is_mended, device="cpu"):
    """Return y, which starts as zeros."""
    planted = PLANTED[name]
    x = (torch.arange(planted.n) % 7 - 2.0).to(device)
    getattr(module(is_mended), name)[planted.shape](x, y := torch.zeros_like(x), planted.n)
    return y


def marked_line(name, mark):
    text = SOURCE.read_text()
    start = text.index(f"KERNEL({name})")
    found = re.search(rf"//.* {mark}\b", text[start:].partition("\nKERNEL")[0])
    return text.count("\n", 0, start + found.start()) + 1 if found else None
