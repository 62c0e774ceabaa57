"""Score `verify` on the operators in tests/verification/blind, or on those whose names match.

They take too long for the test suite. The exit status is 1 if any verdict is mistaken.
"""

import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import opbook
from opbook.verification import shrinking

ROOT = Path(__file__).parents[1]


def labelled_cases() -> Iterator[tuple[str, str, Callable[[], Any]]]:
    sys.path.insert(0, str(ROOT))
    for label in ("wrong", "right"):
        for name, make in import_module(f"tests.verification.blind.{label}").CASES.items():
            yield label, name, make


def verdict(make: Callable[[], Any]) -> tuple[str, str]:
    candidate, reference, inputs, settings = make()
    try:
        opbook.verify(candidate, reference, inputs, **settings)
    except opbook.VerificationError as error:
        return "wrong", str(error)
    except ValueError as error:
        return "unjudged", str(error)
    return "right", ""


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    shrinking._SECONDS = 0  # only the verdict counts here
    tally: Counter[tuple[str, str]] = Counter()
    for label, name, make in labelled_cases():
        if any(words in name for words in sys.argv[1:] or [""]):
            started = time.perf_counter()
            found, why = verdict(make)
            tally[label, found] += 1
            print(f"{time.perf_counter() - started:5.1f} s  {label}, found {found}: {name}")
            if found != label:
                print(why)
    for (label, found), count in sorted(tally.items()):
        print(f"{count} {label} operators were found {found}")
    sys.exit(any(label != found for label, found in tally))
