"""Where replicas in threads wait for each other, and learn that one of them will never come."""

import threading
from collections.abc import Callable, Sequence
from typing import Any


class Meeting:
    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._changed = threading.Condition()
        self._brought: dict[int, Any] = {}
        self._results: dict[int, Any] = {}
        self._layer: object = None
        self._gone: set[int] = set()
        self._is_over = False
        self._failure: BaseException | None = None

    def enter(self) -> None:
        self._is_over = False

    def attend(
        self, copy_id: int, layer: object, item: Any, work: Callable[[list[Any]], Sequence[Any]]
    ) -> Any:
        """Wait for every replica's item, and return this one's result. The last to come works."""
        with self._changed:
            if self._is_over:
                raise RuntimeError(
                    "A synchronized layer ran after its replicas had ended, so it has no one to "
                    "wait for. It cannot be inside `checkpoint`, which runs it again in backward."
                )
            if self._brought and layer is not self._layer:
                self._fail(_out_of_step(f"Replica {copy_id} is at another layer than the others"))
            self._brought[copy_id], self._layer = item, layer
            if len(self._brought) == self._replicas and self._failure is None:
                try:
                    items = [self._brought.pop(index) for index in range(self._replicas)]
                    self._results = dict(enumerate(work(items)))
                except BaseException as error:
                    self._fail(error)
                self._changed.notify_all()
            self._changed.wait_for(
                lambda: copy_id in self._results or self._gone or self._failure is not None
            )
            if copy_id in self._results:
                return self._results.pop(copy_id)
            raise self._failure or _out_of_step(f"Replica {min(self._gone)} has skipped this layer")

    def leave(self, copy_id: int, error: BaseException | None) -> None:
        with self._changed:
            self._gone.add(copy_id)
            self._fail(error)
            if len(self._gone) == self._replicas:  # the same replicas may be run again
                self._brought, self._results, self._gone, self._failure = {}, {}, set(), None
                self._is_over = True

    def _fail(self, error: BaseException | None) -> None:
        """All get the first error, so that the caller sees the cause whichever thread it asks."""
        self._failure = self._failure or error
        self._changed.notify_all()


def _out_of_step(what: str) -> RuntimeError:
    return RuntimeError(
        f"{what}. Every replica must train the same synchronized layers, in the same order."
    )
