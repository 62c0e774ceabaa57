"""The 12 directions and the 3 modes. A direction is data: the two neighbours that a cell reads."""

Offset = tuple[int, int]

#: (row, column) offsets of the first and the second neighbour. Rows grow downwards.
DIRECTIONS: dict[str, tuple[Offset, Offset]] = {
    "top_left": ((0, -1), (-1, 0)),
    "top_right": ((0, +1), (-1, 0)),
    "bottom_left": ((0, -1), (+1, 0)),
    "bottom_right": ((0, +1), (+1, 0)),
    "i1": ((0, +1), (-1, +1)),
    "i2": ((-1, +1), (-1, 0)),
    "i3": ((-1, -1), (-1, 0)),
    "i4": ((0, -1), (-1, -1)),
    "i5": ((+1, -1), (+1, 0)),
    "i6": ((0, -1), (+1, -1)),
    "i7": ((+1, +1), (+1, 0)),
    "i8": ((0, +1), (+1, +1)),
}
QUADRANTS = tuple(DIRECTIONS)[:4]
OCTANTS = tuple(DIRECTIONS)[4:]

#: The directions that each mode offers.
MODES = {"max": QUADRANTS + OCTANTS, "mean": QUADRANTS, "select": QUADRANTS}


def check_pool(direction: str, mode: str) -> None:
    """Raise unless this is one of the 20 pools."""
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, but got {mode!r}")
    if direction not in MODES[mode]:
        raise ValueError(
            f"direction must be one of {', '.join(MODES[mode])} in {mode} mode, "
            f"but got {direction!r}"
        )


def sweep_order(rows: int, columns: int, direction: str) -> list[Offset]:
    """List a plane's cells so that each comes after both of its neighbours."""
    first, second = DIRECTIONS[direction]
    row_order = range(rows)[:: -1 if first[0] + second[0] > 0 else 1]
    column_order = range(columns)[:: -1 if first[1] + second[1] > 0 else 1]
    return [(row, column) for row in row_order for column in column_order]
