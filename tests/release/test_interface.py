"""A program written against the first release still runs: the interface may grow, and never shrinks."""

import json

import pytest

from tests.release.interface import describe
from tests.tiny import FIXTURES

RELEASED = json.loads((FIXTURES / "first_release" / "interface.json").read_text())


@pytest.fixture(scope="module")
def current():
    return describe()


def accepts_every_call(new, old):
    """Positional parameters keep their places, all keep their defaults, and any new one is optional."""
    positional = [each for each in old if not each.startswith("*")]
    added = [each.removeprefix("*, ") for each in new if each not in old]
    return (
        new[: len(positional)] == positional
        and set(old) <= set(new)
        and all("=" in each or each.startswith("*") for each in added)
    )


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        (["a", "b=1", "*, c=2"], True),
        (["a", "b=1", "d=0", "*, e=0", "*, c=2"], True),
        (["a", "d=0", "b=1", "*, c=2"], False),
        (["a", "b=2", "*, c=2"], False),
        (["a", "b=1", "*, c=2", "*, d"], False),
        (["a", "b=1"], False),
    ],
)
def test_the_comparison_of_signatures(new, accepted):
    assert accepts_every_call(new, ["a", "b=1", "*, c=2"]) == accepted


@pytest.mark.parametrize("part", ["modules", "commands", "headers"])
def test_no_name_is_gone(current, part):
    for owner, names in RELEASED[part].items():
        assert set(names) <= set(current[part][owner]), owner


@pytest.mark.parametrize("part", ["functions", "variants"])
def test_functions_and_variants_take_what_they_took(current, part):
    for name, old in RELEASED[part].items():
        assert accepts_every_call(current[part][name], old), name


@pytest.mark.parametrize("name", RELEASED["classes"])
def test_a_class_keeps_its_members_and_their_signatures(current, name):
    for member, old in RELEASED["classes"][name].items():
        new = current["classes"][name][member]
        assert new is None if old is None else accepts_every_call(new, old), member


def test_no_contract_asks_a_plugin_for_another_method(current):
    for name, methods in RELEASED["abstract"].items():
        assert set(current["abstract"][name]) <= set(methods), name


def test_every_key_keeps_its_default_and_new_ones_are_optional(current):
    for name, old in RELEASED["keys"].items():
        new = current["keys"][name]
        assert old.items() <= new.items(), name
        assert "required" not in (new[key] for key in new.keys() - old.keys()), name
