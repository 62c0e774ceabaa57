"""Figures of one warp's request: the sectors that it moves, or the banks that it meets in."""

from collections import defaultdict

import torch

from opbook.sim.arrays import Access, flat
from opbook.sim.tracing import Launch
from opbook.viz.picture import BLUE, FAINT, Picture
from opbook.viz.sketch import Sketch
from opbook.viz.threads import need_launch

_WARP = _SECTOR_BYTES = _BANKS = 32
_USED, _IDLE, _EXTRA = "#A9D3EE", "#F1F1F1", "#F3B996"
_LEFT, _INCHES = 2.6, 0.27


def _request(
    launch: Launch, array: str, kind: str | None, number: int, space: str
) -> dict[int, Access]:
    """Return the accesses of that array's request with this number, by lane."""
    need_launch(launch)
    accesses = launch.accesses.where(array, kind)
    if launch.arrays[array].space != space:
        raise ValueError(f"{array} is in {launch.arrays[array].space} memory, and not in {space}")
    requests = accesses._columns["request"].unique().tolist()
    if not 0 <= number < len(requests):
        raise ValueError(f"there are {len(requests)} such requests, so none has number {number}")
    return {
        flat(a.thread, launch.block) % _WARP: a for a in accesses.where(request=requests[number])
    }


def _bytes_of(access: Access) -> range:
    assert access.address is not None and access.size is not None
    return range(access.address, access.address + access.size)


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def _title(lanes: dict[int, Access]) -> str:
    first = next(iter(lanes.values()))
    return f"One warp's {first.kind} of {first.array}, on line {first.line}"


def coalescing(launch: Launch, array: str, kind: str | None = None, request: int = 0) -> Picture:
    """Draw where the lanes of one request to a global array go, and the sectors that move."""
    lanes = _request(launch, array, kind, request, "global")
    wanted = {byte for access in lanes.values() for byte in _bytes_of(access)}
    sectors = sorted({byte // _SECTOR_BYTES for byte in wanted})
    pitch = _WARP / max(len(sectors), 4)
    starts = {sector: _LEFT + pitch * (order + 0.06) for order, sector in enumerate(sectors)}
    per_byte = 0.88 * pitch / _SECTOR_BYTES

    sketch = Sketch(_LEFT + _WARP + 0.4, 8.1, _INCHES)
    sketch.write((sketch.width / 2, 0.6), _title(lanes), 11)
    sketch.write((1.2, 1.9), "lane", 8, FAINT)
    sketch.write((1.2, 5.4), "memory", 8, FAINT)
    sketch.write((1.2, 6.4), "sector", 8, FAINT)
    for sector, start in starts.items():
        middle = start + 0.44 * pitch
        sketch.box((middle, 5.4), (0.88 * pitch, 0.9), _IDLE)
        sketch.write((middle, 6.4), str(sector), 6.5, FAINT)
    for lane in range(_WARP):
        top = (_LEFT + lane + 0.5, 1.9)
        sketch.box(top, (0.88, 0.88), _USED if lane in lanes else _IDLE, str(lane))
        if lane in lanes:
            own = _bytes_of(lanes[lane])
            sector, offset = divmod(own.start, _SECTOR_BYTES)
            middle = starts[sector] + per_byte * (offset + len(own) / 2)
            sketch.box((middle, 5.4), (per_byte * len(own), 0.9), BLUE)
            sketch.line((top[0], 2.35), (middle, 4.95), BLUE)
    moved = len(sectors) * _SECTOR_BYTES
    caption = (
        f"It moves {_plural(len(sectors), 'sector')} of 32 bytes, and uses {len(wanted)} of those "
        f"{moved} bytes ({len(wanted) / moved:.0%})."
    )
    return sketch.finish(f"{_title(lanes)}. {caption}", {"sectors": torch.tensor(sectors)}, caption)


def banks(launch: Launch, array: str, kind: str | None = None, request: int = 0) -> Picture:
    """Draw one request to a shared array as passes: a bank serves one word in each."""
    lanes = _request(launch, array, kind, request, "shared")
    # As in engine/traffic.h: wide accesses are served for part of the warp at a time.
    group_lanes = min(_WARP, 4 * _BANKS // len(_bytes_of(next(iter(lanes.values())))))
    groups: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for lane, access in lanes.items():
        for word in sorted({byte // 4 for byte in _bytes_of(access)}):
            groups[lane // group_lanes][word].append(lane)
    passes: list[tuple[bool, dict[int, list[int]]]] = []  # whether it is extra, and lanes by bank
    for words in groups.values():
        own: list[dict[int, list[int]]] = []
        for word, sharers in words.items():
            if all(word % _BANKS in served for served in own):
                own.append({})
            next(served for served in own if word % _BANKS not in served)[word % _BANKS] = sharers
        passes += [(number > 0, served) for number, served in enumerate(own)]

    down = 1 if len(passes) <= 8 else 0.55
    sketch = Sketch(_LEFT + _BANKS + 0.4, 3.7 + down * len(passes), _INCHES)
    sketch.write((sketch.width / 2, 0.6), _title(lanes), 11)
    sketch.write((1.2, 1.7), "bank", 8, FAINT)
    served_words = torch.zeros(len(passes), _BANKS)
    for bank in range(_BANKS):
        sketch.write((_LEFT + bank + 0.5, 1.7), str(bank), 7, FAINT)
    for number, (is_extra, served) in enumerate(passes):
        y = 2.15 + down * (number + 0.5)
        sketch.write((1.2, y), f"pass {number + 1}", 7, FAINT)
        for bank in range(_BANKS):
            sharers = served.get(bank, [])
            text = str(sharers[0]) if len(sharers) == 1 else f"×{len(sharers)}" * bool(sharers)
            fill = _IDLE if not sharers else _EXTRA if is_extra else _USED
            sketch.box((_LEFT + bank + 0.5, y), (0.88, 0.88 * down), fill, text)
            served_words[number, bank] = bool(sharers)
    extra = sum(is_extra for is_extra, _ in passes)
    caption = (
        f"It takes {_plural(len(passes), 'pass')}, with {_plural(extra, 'bank conflict')}. "
        "A box shows the lane that is served."
    )
    return sketch.finish(f"{_title(lanes)}. {caption}", {"passes": served_words}, caption)
