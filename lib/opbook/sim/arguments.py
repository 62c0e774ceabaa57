"""The tensors of a call from Python, as the buffers that the engine copies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from opbook.sim.arrays import Array
from opbook.sim.runtime import Buffer


def _overlapping(tensors: Mapping[str, Tensor]) -> Iterator[list[tuple[Array, Tensor]]]:
    group: list[tuple[Array, Tensor]] = []
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1].data_ptr()):
        layout = tuple(tensor.shape), tensor.stride(), tensor.element_size()
        view = Array(name, "global", *layout, dtype=str(tensor.dtype).removeprefix("torch."))
        if view.length == 0:
            yield [(view, tensor)]
            continue
        if group and tensor.data_ptr() >= end:
            yield group
            group = []
        group.append((view, tensor))
        end = max(end, tensor.data_ptr() + view.length * view.element_bytes)
    if group:
        yield group


class Arguments:
    """The tensors of one call. Those that overlap share a buffer, so they still do in the copy."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.buffers: list[Buffer] = []
        self._views: list[list[Array]] = []
        for group in _overlapping(tensors):
            first = group[0][1]
            views = [
                replace(view, start=tensor.data_ptr() - first.data_ptr()) for view, tensor in group
            ]
            size = max(view.start + view.length * view.element_bytes for view in views)
            skew = int(first.storage_offset()) * first.element_size()
            element_bytes = min(view.element_bytes for view in views)
            self.buffers.append(Buffer(first.data_ptr(), size, skew, element_bytes))
            self._views.append(views)

    @property
    def elements(self) -> int:
        return sum(buffer.size // buffer.element_bytes for buffer in self.buffers)

    def addresses(self, copies: Sequence[int]) -> dict[str, int]:
        pairs = zip(copies, self._views, strict=True)
        return {view.name: copy + view.start for copy, views in pairs for view in views}

    def views_of(self, buffer: int) -> list[Array]:
        return self._views[buffer]
