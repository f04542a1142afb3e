"""Holds a model to transformers' answers, which scripts/make_fixtures.py wrote down."""

import numpy as np

from tests.tiny import greedy

LIMIT = 2e-3


def scored(**params):
    return greedy(**{"logprobs": 0} | params)


def output_logprobs(sample):
    return [entry[token].logprob for token, entry in zip(sample.token_ids, sample.logprobs, strict=True)]


def prompt_logprobs(result):
    pairs = zip(result.prompt_token_ids[1:], result.prompt_logprobs[1:], strict=True)
    return [entry[token].logprob for token, entry in pairs]


def check_outputs(llm, rows, **sampling):
    """Every sample has transformers' tokens and, within LIMIT, its log-probabilities."""
    results = llm.generate([row["prompt"] for row in rows], scored(**sampling), use_tqdm=False)
    for row, result in zip(rows, results, strict=True):
        for sample in result.outputs:
            assert list(sample.token_ids) == row["output"]
            expected = row["float32"][len(row["prompt"]) - 1 :]
            np.testing.assert_allclose(output_logprobs(sample), expected, rtol=0, atol=LIMIT)
    return results


def check_float32(llm, rows):
    for row, result in zip(rows, check_outputs(llm, rows, prompt_logprobs=0), strict=True):
        expected = row["float32"][: len(row["prompt"]) - 1]
        np.testing.assert_allclose(prompt_logprobs(result), expected, rtol=0, atol=LIMIT)


def check_16_bits(llm, rows, dtype):
    check_rounding(llm, rows, dtype, "float32")


def check_rounding(llm, rows, dtype, exact):
    """
    The error against the type `exact` is at most twice transformers' own in `dtype`: over whole texts scored
    as prompts, and over decoded tokens for as long as they follow the float32 text.
    """

    def rms(errors):
        return np.sqrt(np.mean(np.square(np.concatenate(errors))))

    allowed = 2 * rms([np.subtract(row[dtype], row[exact]) for row in rows])
    texts = [row["prompt"] + row["output"] for row in rows]
    whole = llm.generate(texts, scored(max_tokens=1, prompt_logprobs=0), use_tqdm=False)
    pairs = zip(whole, rows, strict=True)
    assert rms([np.subtract(prompt_logprobs(result), row[exact]) for result, row in pairs]) <= allowed

    errors = []
    decoded = llm.generate([row["prompt"] for row in rows], scored(), use_tqdm=False)
    for row, result in zip(rows, decoded, strict=True):
        sample = result.outputs[0]
        same = np.logical_and.accumulate(np.equal(sample.token_ids, row["output"]))
        errors.append(np.subtract(output_logprobs(sample), row[exact][len(row["prompt"]) - 1 :])[same])
    assert sum(map(len, errors)) >= 4 * len(rows)
    assert rms(errors) <= allowed
