"""The answers that `test_lessons.py` hands in, from the three `answers_*.py`.

BROKEN_KERNELS       lesson -> slip in the kernel that it builds, which must stop the lesson
WRONG_ANSWERS        id -> list of slips in the solution, which the check must fail
LAZY_ANSWERS         id -> list of (answer, words that the refusal must hold)
OTHER_RIGHT_ANSWERS  id -> list of answers in another style, which must pass

A slip is (text in the lesson, what a person might have written). An answer is one of:

"text"                what stands in place of the solution region, at any indentation
("text", None)        the same for each of several regions, where None keeps the solution
{"cell": "text"}      the whole cell, with its `%%cpp` or `%%cuda` line

To run one lesson's: pytest --full tests/course/test_lessons.py -k "each_answer and 07_"
"""

import re
import textwrap
from dataclasses import dataclass

from tests.course import answers_at_work, answers_cuda, answers_other

BROKEN_KERNELS = (
    answers_cuda.BROKEN_KERNELS | answers_other.BROKEN_KERNELS | answers_at_work.BROKEN_KERNELS
)
WRONG_ANSWERS = (
    answers_cuda.WRONG_ANSWERS | answers_other.WRONG_ANSWERS | answers_at_work.WRONG_ANSWERS
)
LAZY_ANSWERS = answers_cuda.LAZY_ANSWERS | answers_other.LAZY_ANSWERS | answers_at_work.LAZY_ANSWERS
OTHER_RIGHT_ANSWERS = (
    answers_cuda.OTHER_RIGHT_ANSWERS
    | answers_other.OTHER_RIGHT_ANSWERS
    | answers_at_work.OTHER_RIGHT_ANSWERS
)

_REGION = re.compile(r"^( *)\S+ BEGIN SOLUTION\n.*?END SOLUTION$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Attempt:
    """An answer's cell, with the verdict that its check prints or words of the error it raises."""

    source: str
    verdict: str | None = None
    refusal: str | None = None


def _cell(solved, answer):
    if isinstance(answer, dict):
        return textwrap.dedent(answer["cell"]).strip("\n")
    texts = [answer] if isinstance(answer, str) else list(answer)
    assert len(texts) == len(_REGION.findall(solved)), f"give a text for each region: {answer}"

    def fill(region):
        if (text := texts.pop(0)) is None:
            return region[0]
        return textwrap.indent(textwrap.dedent(text).strip("\n").rstrip(), region[1])

    return _REGION.sub(fill, solved)


def attempts(name, solved):
    """Yield an exercise's wrong, lazy and other right answers, given its solved cell."""
    for right, wrong in WRONG_ANSWERS.get(name, []):
        assert solved.count(right) == 1, (name, right)
        yield Attempt(solved.replace(right, wrong), refusal="")
    for answer, words in LAZY_ANSWERS.get(name, []):
        assert words, f"say why {name} refuses {answer}"
        yield Attempt(_cell(solved, answer), refusal=words)
    for answer in OTHER_RIGHT_ANSWERS.get(name, []):
        yield Attempt(_cell(solved, answer), verdict="passed")
