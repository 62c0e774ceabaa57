"""How much the simulator takes on in a call from Python. The engine's process.h has a program's."""

import os

#: 0 stands for the model's. With fewer, a small input gets the launches that a large one would.
MULTIPROCESSORS = 0

MAX_THREADS = 2**26
#: In all the tensors of a call. The race check keeps up to 16 bytes for each float.
MAX_ELEMENTS = 2**25
#: Checked C++ has no race check, so only the copy of its tensors counts.
MAX_CPP_ELEMENTS = 2**28
MAX_TRACED_THREADS, MAX_ACCESSES = 2**20, 2**22

_STEPS = "OPBOOK_MOST_STEPS"
_DEFAULT_STEPS, _IDLE_SECONDS = 2**27, 20


def max_steps() -> int:
    """How many basic blocks one block of threads may run without reaching new global memory."""
    text = os.environ.get(_STEPS, str(_DEFAULT_STEPS))
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**63):
        raise ValueError(f"{_STEPS} must be a positive integer, but is {text!r}")
    return int(text)


def max_idle_seconds() -> float:
    """The same in CPU time, for checked C++ and for slow steps. It follows the number of steps."""
    return max(_IDLE_SECONDS * max_steps() / _DEFAULT_STEPS, 1)


def stops_idle_cpp() -> bool:
    """Plain C++ may rightly compute for as long as it likes, so it has a limit only on request."""
    return _STEPS in os.environ


def explain(limit: str, steps: int | None = None) -> str:
    """Put into words a limit that the runtime has met."""
    smaller = "Use a smaller input"
    return {
        "threads": f"a launch may have at most {MAX_THREADS:,} threads. {smaller}",
        "elements": f"a call may use at most {MAX_ELEMENTS:,} elements of memory. {smaller}",
        "cpp elements": f"checked C++ may take at most {MAX_CPP_ELEMENTS:,} elements. {smaller}, "
        "or build it with `%%cpp --fast`",
        "traced threads": f"a traced launch may have at most {MAX_TRACED_THREADS:,} threads. "
        + smaller,
        "accesses": f"a trace may hold at most {MAX_ACCESSES:,} accesses. {smaller}",
        "logged": f"a traced block may take at most {2**24:,} steps between barriers. {smaller}",
        "steps": f"its block has taken {steps or max_steps():,} steps without reaching new global "
        f"memory. If the loop does end, raise {_STEPS}",
        "idle": f"it has computed for {max_idle_seconds():.3g} s without going farther into a "
        f"tensor. If the loop does end, raise {_STEPS} above {max_steps():,}, or use a fast build",
    }[limit]
