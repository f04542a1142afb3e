"""The check of a retention policy passes the bundled ones, and names each kind of mistake."""

import pytest

from tests.commands import edit


def test_the_bundled_policies_pass(cli):
    cli("check", "--only", "retention").expect(0, "PASS retention/sinks", "PASS retention/heavy_hitters")


def test_the_template_also_works_by_score(cli):
    cli("new", "retention", "mine")
    edit("mine.py", "by_score = False", "by_score = True")
    cli("check", "mine.py").expect(0, "PASS retention/mine")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("[held[-1]]", "any block that is held, but the last"),
        ("[]", "leaves 13 blocks, above its budget of 12"),
        ("held[1]", "must return indexes of blocks, not 1"),
        ("[__import__('random').choice(held[:-1])]", "must depend on `held` alone"),
    ],
)
def test_a_mistake_is_named(cli, answer, cause):
    cli("new", "retention", "mine")
    edit("mine.py", "held, dropped = list(held), []", f"return {answer}")
    cli("check", "mine.py").expect(1, "FAIL retention/mine", cause)
