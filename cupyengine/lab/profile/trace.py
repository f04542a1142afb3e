"""Profiles in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from cupyengine.lab.profile.results import Profile, StepRecord
from cupyengine.lab.profile.table import host_share

_HOST, _DEVICE = 1, 2
_Event = dict[str, Any]


def trace(runs: Sequence[tuple[str, Profile]]) -> str:
    """A process for each labelled run, with a track for the host and one for the device."""
    events = [event for at, run in enumerate(runs, start=1) for event in _events(at, *run)]
    totals = [_totals(*run) for run in runs]
    return json.dumps({"traceEvents": events, "cupyengine": {"format": 1, "runs": totals}}) + "\n"


def _totals(label: str, profile: Profile) -> dict[str, Any]:
    """The table's figures, summed over the run."""
    operations = [
        {"phase": phase, "kind": kind, "variant": variant} | asdict(row) | {"seconds": max(row.seconds, 0)}
        for phase, totals in (("prefill", profile.prefill), ("decode", profile.decode))
        for (kind, variant), row in totals.rows.items()
    ]
    return {
        "run": label,
        "device": profile.device,
        "emulated": profile.emulated,
        "steps": {"prefill": profile.prefill.steps, "decode": profile.decode.steps},
        "steps_in_trace": len(profile.kept),
        "operations": operations,
        "host_s": profile.host_s,
        "host_share": host_share(profile),
    }


def _events(run: int, label: str, profile: Profile) -> Iterator[_Event]:
    mark = " [emulated]" * profile.emulated
    cut = f", the first {len(profile.kept):,} steps" * (len(profile.kept) < profile.steps)
    host, device = ({"pid": run, "tid": 10 * run + track} for track in (_HOST, _DEVICE))
    yield {"ph": "M", "name": "process_name", "pid": run, "args": {"name": f"{label}{cut}{mark}"}}
    yield {"ph": "M", "name": "thread_name", **host, "args": {"name": "host"}}
    yield {
        "ph": "M",
        "name": "thread_name",
        **device,
        "args": {"name": profile.device.partition(" ")[0] + mark},
    }
    origin = min(start_s for _, start_s, _ in profile.kept[0].host_spans) if profile.kept else 0

    def span(track: _Event, name: str, category: str, start_s: float, end_s: float, **details: Any) -> _Event:
        """In microseconds. Both ends are whole nanoseconds, or rounding would make neighbours overlap."""
        start, end = (max(round((each - origin) * 1e9), 0) for each in (start_s, end_s))
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        return {"ph": "X", "name": name, "cat": category, **track, **times, "args": details}

    for number, step in enumerate(profile.kept):
        for phase, start_s, end_s in step.host_spans:
            yield span(host, phase, "host", start_s, end_s, step=number)
        if step.calls:
            start_s, end_s = step.calls[0].start_s, max(call.end_s for call in step.calls)
            sizes = {"sequences": step.sequences, "tokens": step.tokens}
            yield span(device, _name(step), "step", start_s, end_s, step=number, **sizes)
        for call in step.calls:
            counts = {"launches": call.launches, "least_bytes": call.least_bytes, "in_graph": call.graphed}
            yield span(device, f"{call.kind} {call.variant}", "operation", call.start_s, call.end_s, **counts)


def _name(step: StepRecord) -> str:
    return "decode step" + " (graph)" * step.replayed if step.decode_only else "step with prefill"
