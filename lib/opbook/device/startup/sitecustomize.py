"""Python runs this first, if its folder is on PYTHONPATH. It starts the device along with torch."""

import importlib.machinery
import importlib.util
import os
import sys

# pathlib takes longer to import than all of this, in every Python that is started.
_HERE = os.path.dirname(__file__)  # noqa: PTH120


def _run(spec: importlib.machinery.ModuleSpec | None) -> dict[str, object]:
    if not spec or not spec.loader:
        return {}
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def _start_device(_torch: object) -> None:
    if "opbook" not in sys.modules and not importlib.util.find_spec("opbook"):
        sys.path.append(os.path.normpath(f"{_HERE}/../../.."))  # another environment's Python
    from opbook.device import start_as_inherited

    start_as_inherited()


# To import it by its name would import opbook, and with it torch.
_hooks = _run(importlib.util.spec_from_file_location("opbook_hooks", f"{_HERE}/../import_hooks.py"))
_hooks["after_import"]("torch", _start_device)  # type: ignore[operator]

# This file hides any other of its name.
_later = sys.path[sys.path.index(_HERE) + 1 :]
_run(importlib.machinery.PathFinder.find_spec("sitecustomize", _later))
