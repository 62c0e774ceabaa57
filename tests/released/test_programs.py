"""A program or a lesson that was written for the release is still accepted."""

import json
from pathlib import Path

import pytest
import torch

from opbook import bench
from opbook.course import show_source
from opbook.course.exercises import solutions
from opbook.course.notebooks import all_lessons
from tests.released import surface

RELEASED = json.loads((Path(__file__).parent / "0.1.0" / "interface.json").read_bytes())
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def refusals(old, new):
    """Yield why a call that fitted the `old` parameters might not fit the `new` ones."""
    if old is None:
        return
    if new is None:
        yield "it cannot be called"
        return
    positions = [name for name, kind, _ in new if kind in BY_POSITION]
    for at, (name, kind, _) in enumerate(old):
        if kind in BY_POSITION and positions[at : at + 1] != [name]:
            yield f"{name} has left its position"
        if kind in BY_NAME and not any(n == name and k in BY_NAME for n, k, _ in new):
            yield f"{name} is no keyword"
        if kind.startswith("VAR") and not any(k == kind for _, k, _ in new):
            yield f"*{name} is gone"
    required = {name for name, _, is_optional in old if not is_optional}
    yield from (
        f"{n} is required" for n, _, is_optional in new if not (is_optional or n in required)
    )


def lost_members(released, thing):
    for name, parameters in released.items():
        if not hasattr(thing, name):
            yield f"{name} is gone"
        elif parameters is not None:
            kind = thing if isinstance(thing, type) else type(thing)
            present = surface.parameters_of(getattr(kind, name))
            yield from (f"{name}: {why}" for why in refusals(parameters, present))


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        (lambda x, y=1, more=2, *, z=3: 0, None),
        (lambda y, x=1, *, z=3: 0, "x has left its position"),
        (lambda x, *, y=1, z=3: 0, "y has left its position"),
        (lambda x, y=1: 0, "z is no keyword"),
        (lambda x, y, *, z=3: 0, "y is required"),
        (lambda x, y=1, *, z=3, more: 0, "more is required"),
    ],
)
def test_each_way_to_break_a_call_is_noticed(changed, why):
    old, new = map(surface.parameters_of, (lambda x, y=1, *, z=3: 0, changed))
    assert next(refusals(old, new), None) == why


def test_every_name_is_there_and_takes_the_same_calls():
    assert not [
        (name, why)
        for name, parameters in RELEASED["names"].items()
        for why in refusals(parameters, surface.parameters_of(surface.resolve(name)))
    ]


def test_classes_and_returned_objects_keep_their_members(tmp_path):
    things = surface.returned_objects(tmp_path)
    things |= {name: surface.resolve(name) for name in RELEASED["classes"]}
    members = RELEASED["classes"] | RELEASED["returned"]
    assert not [
        (name, why) for name in members for why in lost_members(members[name], things[name])
    ]


def test_every_command_takes_its_arguments():
    present = surface.commands()
    for command, arguments in RELEASED["commands"].items():
        for flag, (count, is_required, choices) in arguments.items():
            assert present[command][flag][0] == count, (command, flag)
            assert present[command][flag][1] <= is_required, (command, flag)
            assert set(present[command][flag][2]) >= set(choices), (command, flag)
        assert not any(present[command][flag][1] for flag in present[command].keys() - arguments)


def test_a_graph_that_names_a_registered_operator_still_fits_it():
    for name, schema in RELEASED["operators"].items():
        present = torch._C._get_schema(name, "")
        assert present.is_backward_compatible_with(torch._C.parse_schema(schema)), name


def test_lessons_exercises_suites_and_listed_sources_keep_their_names():
    lists = RELEASED["lists"]
    assert {path.name for path in all_lessons()} >= set(lists["lessons"])
    assert dict(solutions()).keys() >= set(lists["exercises"])
    assert bench.SUITES.keys() >= set(lists["suites"])
    assert lists["listings"]
    for file, heading in lists["listings"]:
        assert heading in show_source(file, heading).code
