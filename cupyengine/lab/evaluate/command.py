"""What `eval` does: each run's test through an engine, its figures to the terminal and its row to a file."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from cupyengine.engine.build import Loaded, load
from cupyengine.errors import InputError
from cupyengine.io.progress import progress_bar
from cupyengine.io.terminal import say, tell
from cupyengine.lab.evaluate.forcing import NotFinite
from cupyengine.lab.evaluate.needle import NeedleTest
from cupyengine.lab.evaluate.perplexity import is_exact, measure_quality
from cupyengine.lab.evaluate.texts import Encoder, read_prose
from cupyengine.runs.eval_config import EvalConfig
from cupyengine.runs.results_file import Existing, ResultsFile
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.summary import describe_axes, summarise

_Result = tuple[dict[str, Any], list[str], Loaded]
"""A row's `quality`, the same as lines to print, and the engine that was tested."""


def evaluate_all(runs: Sequence[RunConfig], stats: Path | None, existing: Existing) -> int:
    """Returns how many runs failed. A bad text in any of them is found before the first model loads."""
    for run in runs:
        _prepare(run)
    failed = 0
    with ResultsFile(stats, existing) if stats else nullcontext() as file:
        for number, run in enumerate(runs):
            if len(runs) > 1:
                tell(f"\nRun {number + 1} of {len(runs)}: {describe_axes(run.axes)}")
            try:
                _evaluate(run, file)
            except NotFinite as error:
                tell(f"It failed: {error}")
                failed += 1
    return failed


def _evaluate(run: RunConfig, file: ResultsFile | None) -> None:
    assert run.eval
    quality, lines, loaded = _prepare(run)()
    figures = loaded.engine.stats
    tell("\n" + summarise(figures, loaded.hardware) + "\n")
    show = tell if file and str(file.path) == "-" else say  # standard output may be taken by the rows
    show("\n".join([describe_axes(run.axes), *(f"  {line}" for line in lines)] if run.axes else lines))
    if file:
        figures.options |= run.work() | {"eval": run.eval.model_dump(exclude_unset=True)}
        file.write(figures.as_dict() | {"quality": quality})


def _prepare(run: RunConfig) -> Callable[[], _Result]:
    """Reads and checks the run's text, and returns its test."""
    if not (config := run.eval):
        raise run.error(
            (), "there is nothing to evaluate; give `eval: {text: FILE}` or `eval: {needle: ...}`"
        )
    if run.uses_ray:
        raise run.error(("replicas",), "`eval` runs on one engine, without `replicas` or `ray_address`")
    try:
        text = read_prose(run.resolve(config.text)) if config.text else None
    except InputError as error:
        raise run.error(("eval", "text"), f"eval.text: {error}") from None
    encoder = Encoder.of(run)
    key = "needle" if config.needle else "tokens" if config.tokens else "text"
    try:
        if config.needle:
            return partial(_find_needles, run, NeedleTest(config.needle, encoder, text, run.seed))
        return partial(_score_text, run, config, _tokens(config, encoder, text or ""))
    except InputError as error:
        raise run.error(("eval", key), f"eval.{key}: {error}") from None


def _tokens(config: EvalConfig, encoder: Encoder, text: str) -> list[int]:
    too_many = encoder.longest + 1
    tokens = encoder.first(text, min(config.tokens or too_many, too_many))
    if len(tokens) == too_many:
        what = f"{config.tokens:,} tokens are more" if config.tokens else f"{config.text} is longer"
        mend = f"set eval.tokens to {encoder.longest:,} or fewer"
        raise InputError(f"{what} than the model allows: {encoder.limit}; {mend}")
    if len(tokens) < 2:
        raise InputError(f"{config.text} is too short: it takes two tokens to score one")
    return tokens


def _score_text(run: RunConfig, config: EvalConfig, tokens: list[int]) -> _Result:
    if len(tokens) < (config.tokens or 0):
        tell(f"{config.text} has only {len(tokens):,} tokens, so all of them are used.")
    options = run.options()
    with progress_bar(len(tokens) - 1, label="Scoring") as advance:
        quality, loaded = measure_quality(
            options, run.registry, tokens, config.prefill, advance, config.exact_model
        )
    exact, change = quality.exact_perplexity, quality.perplexity / quality.exact_perplexity - 1
    alone = is_exact(options) and not config.exact_model
    beside = "this is the exact model" if alone else f"exact model {exact:.3f}, {change:+.2%}"
    decoded = f"{quality.decoded:,} of them by decode steps"
    lines = [
        f"Perplexity       {quality.perplexity:.3f} ({beside})",
        f"KL divergence    {quality.kl:.3g}",
        f"Top-1 agreement  {quality.top1:.1%}",
        f"Tokens predicted {quality.tokens:,}, {decoded}",
    ]
    if quality.exact_is_quantised:
        tell(
            "The exact model is quantised too. To see what that lost, name the original as eval.exact_model."
        )
    if not quality.decoded:
        tell("No decode step ran, so this says nothing about a decode variant; lower eval.prefill.")
    return quality.as_dict(), lines, loaded


def _find_needles(run: RunConfig, test: NeedleTest) -> _Result:
    with progress_bar(test.size, label="Searching") as advance:
        loaded = load(run.options(), registry=run.registry)
        cells = test.run(loaded, advance)
    found = {(cell["length"], cell["depth"]): cell["found"] for cell in cells}
    lengths, depths = (dict.fromkeys(values) for values in zip(*found, strict=True))
    lines = ["Needles found, by length and depth", f"{'':>9}" + "".join(f"{depth:>7g}" for depth in depths)]
    lines += [f"{n:>9,}" + "".join(f"{found[n, depth]:>7.0%}" for depth in depths) for n in lengths]
    return {"needle": cells}, lines, loaded
