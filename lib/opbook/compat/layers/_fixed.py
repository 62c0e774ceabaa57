"""Bases for the original's classes, whose direction and mode are part of the class's name."""

from typing import Any, ClassVar

from opbook.nn import DirectionalPool, LandmarkConv2d


class FixedPool(DirectionalPool):
    _pool: ClassVar[tuple[str, str]]

    def __init__(self) -> None:
        super().__init__(*self._pool)


class FixedConv(LandmarkConv2d):
    _pools: ClassVar[tuple[int, str]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, directions=self._pools[0], mode=self._pools[1], **kwargs)
