"""A config's `workload`, as jobs for `run` and `simulate` alike."""

from collections.abc import Sequence
from functools import cache

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.errors import OptionError, unknown
from cupyengine.runs.jobs import Job
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.workloads.synthetic import Synthetic
from cupyengine.runs.workloads.tokens import MadeUpTokens
from cupyengine.runs.workloads.traces import Trace


def parse_workload(config: RunConfig) -> Trace | Synthetic:
    """Checks the keys, and reads no file."""
    values = {key: value for key, value in (config.workload or {}).items() if value is not None}
    if not values:
        raise config.error(
            ("workload",), "`workload` must give a `trace`, or `requests`, `prompt_len` and `output_len`"
        )
    kind = Trace if "trace" in values else Synthetic
    keys = Trace.model_fields | Synthetic.model_fields
    try:
        for key in (key for key in values if key not in keys):
            raise OptionError((key,), unknown("key", key, keys), named=True)
        for key in (key for key in values if key not in kind.model_fields):
            raise OptionError(
                (key,), f"this key {'does not go' if kind is Trace else 'goes only'} with `trace`"
            )
        return kind(**values)
    except OptionError as error:
        path = ("workload", *error.path)
        raise config.error(path, OptionError(path, error.problem, named=error.named)) from None


def workload_jobs(config: RunConfig, vocab_size: int, max_model_len: int) -> Sequence[Job]:
    """A request generates its own length, whatever the tokens, or `sampling.max_tokens` if that is less."""
    workload, sampling = parse_workload(config), config.sampling
    if isinstance(workload, Trace):
        if not (path := config.resolve(workload.trace)).exists():
            problem = f"the trace {path} does not exist; `--set workload.trace=FILE` names another"
            raise config.error(("workload", "trace"), problem)
        demands = workload.demands(path)
    else:
        demands = list(workload.demands(config.seed))
    cap = sampling.max_tokens if "max_tokens" in sampling.model_fields_set else None

    @cache
    def params(length: int) -> SamplingParams:
        return sampling.model_copy(
            update={"max_tokens": length, "ignore_eos": True, "stop": [], "stop_token_ids": []}
        )

    jobs = []
    for index, demand in enumerate(demands):
        length, refusal = min(demand.output_len, cap or demand.output_len), None
        if not length:
            refusal = "the request has no output tokens"
        elif demand.prompt_len + length > max_model_len:
            refusal = (
                f"{demand.prompt_len:,} prompt tokens and {length:,} of output "
                f"exceed max_model_len {max_model_len:,}"
            )
        jobs.append(Job(index, MadeUpTokens(demand, vocab_size), params(length), demand.arrival_s, refusal))
    return jobs
