"""The bundled drafter, and the check of a user's."""

import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cupyengine.plugin import Limits
from tests.commands import edit


def looked_up(tokens, shortest, longest, most):
    """By the definition, a token at a time."""
    for length in range(min(longest, len(tokens) - 1), shortest - 1, -1):
        for end in range(len(tokens) - 1, length - 1, -1):
            if tokens[end - length : end] == tokens[-length:]:
                text = list(tokens)
                for at in range(end, end + most):
                    text.append(text[at])
                return text[len(tokens) :]
    return []


def test_ngram_follows_the_latest_of_the_longest_matches(registry):
    rng, proposals = random.Random(0), 0
    for _ in range(2000):
        ids = rng.choice(((1, 2, 3), (0, 1, 256, 65536), range(9)))  # the second match across their bytes
        tokens, longest = rng.choices(ids, k=rng.randint(1, 30)), rng.randint(1, 5)
        shortest, most = rng.randint(1, longest), rng.randint(1, 6)
        ngram = registry.named("drafter", "ngram")(
            Limits(), 2**17, prompt_lookup_max=longest, prompt_lookup_min=shortest
        )
        found = list(ngram.propose(SimpleNamespace(tokens=np.array(tokens, np.int32)), most))
        assert found == looked_up(tokens, shortest, longest, most)
        proposals += bool(found)
    assert 500 < proposals < 1900


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        ({}, (2, 4)),
        ({"prompt_lookup_max": 1}, (1, 1)),
        ({"prompt_lookup_max": 7, "prompt_lookup_min": None}, (2, 7)),
        ({"prompt_lookup_min": 3}, (3, 4)),
        ({"prompt_lookup_min": 9, "prompt_lookup_max": None}, (9, 9)),
    ],
    ids=str,
)
def test_a_length_that_is_left_out_makes_way_for_the_other(registry, options, lengths):
    ngram = registry.named("drafter", "ngram")(Limits(), 300, **options)
    assert (ngram.shortest, ngram.longest) == lengths


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("len(drafts) < most", "len(drafts) <= most", "returned more than"),
        ("= third", "= third + 1", "which is no token id"),
        (
            "        return drafts",
            "        seq.tokens[0] = 0\n        return drafts",
            "read-only",
        ),
        ("return drafts", "return []", "never returned a token"),
        ("tuple(new[-2:])", "(new[-2], new[-1])", "IndexError"),
    ],
)
def test_check_names_a_mistake(cli, old, new, finding):
    cli("new", "drafter", "mine")
    edit("mine.py", old, new)
    cli("check", "mine.py").expect(1, "FAIL drafter/mine", finding)


def test_its_suite_gives_the_tokens_of_a_step(cli):
    """With no edits, 2 tokens make the first match, and the other 30 take 6 steps."""
    Path("s.yaml").write_text(
        "kind: drafter\nvariants: [ngram]\nmatrix: {prompt: 64, output: 32, edits: 0}\n"
    )
    assert " 4 " in cli("bench", "s.yaml").expect(0, "tokens a step", "100.0%").out
