"""The check of a retention policy passes the bundled ones, and names each kind of mistake."""

import pytest

from tests.commands import edit


def test_the_bundled_policies_pass(cli):
    cli("check", "--only", "retention").expect(0, "PASS retention/sinks", "PASS retention/heavy_hitters")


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
    edit("mine.py", "return [held[min(", f"return {answer}\n        return [held[min(")
    cli("check", "mine.py").expect(1, "FAIL retention/mine", cause)
