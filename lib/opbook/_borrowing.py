"""Changes that last for the length of a block."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def borrowed(mapping: MutableMapping[str, Any], **settings: Any) -> Iterator[None]:
    """Give `mapping` these entries, such as `os.environ` or an object's `vars`."""
    before = {name: mapping[name] for name in settings if name in mapping}
    mapping.update(settings)
    try:
        yield
    finally:
        for name in settings.keys() - before.keys():
            mapping.pop(name, None)
        mapping.update(before)
