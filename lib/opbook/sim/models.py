"""The GPUs that can be simulated. The engine's models.h has their limits."""

import os

#: Each one's compute capability, oldest first.
CAPABILITIES = {"T4": 75, "A100": 80, "H100": 90}
DEFAULT = "T4"
#: Names the model that is in use. `opbook run --gpu` and `simulate_gpu` set it.
VARIABLE = "OPBOOK_GPU"


def chosen(model: str | None = None) -> str:
    """Return this model, or else the one that is in use."""
    name = (os.environ.get(VARIABLE) or DEFAULT) if model is None else model
    if name not in CAPABILITIES:
        what = VARIABLE if model is None else "the GPU's model"
        raise ValueError(f"{what} must be one of {', '.join(CAPABILITIES)}, but got {name!r}")
    return name


def capability(model: str | None = None) -> int:
    return CAPABILITIES[chosen(model)]
