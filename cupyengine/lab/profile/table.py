"""A profile as text."""

from cupyengine.lab.formatting import EMULATED, aligned, number, seconds, size
from cupyengine.lab.profile.results import Profile, Row, Totals

_HOST_WORK = ("schedule", "launch", "retire")


def describe(profile: Profile) -> str:
    if not profile.steps:
        return "Profile: no step ran."
    mark = " [emulated]" * profile.emulated
    lines = [f"Profile on {profile.device}"]
    for title, totals in (("Steps with prefill", profile.prefill), ("Decode steps", profile.decode)):
        if totals.steps:
            graphs = f"{totals.replays:,} replayed from a graph" if totals.replays else "launched eagerly"
            lines += ["", f"{title}: {totals.steps:,}, {graphs}", *_table(totals, profile.emulated)]
    launches = profile.prefill.launches + profile.decode.launches
    lines += ["", f"Launches: {launches:,} in {profile.steps:,} steps.", _host_line(profile) + mark]
    lines.append(
        f"A timestamp kernel runs between operations, in graphs too. Its {seconds(profile.timestamp_s)} "
        "is taken off their times, but it slows the run."
    )
    if profile.emulated:
        lines.append(f"[emulated]: {EMULATED} Launches and least bytes do not depend on the clock.")
    if profile.steps > profile.decode.replays:
        lines.append("In an eager step, an operation's time includes any wait for the host to launch it.")
    return "\n".join(lines)


def host_share(profile: Profile) -> float:
    """The host's work, over the time that the steps would take if they were not profiled or captured."""
    host = sum(profile.host_s.get(phase, 0) for phase in _HOST_WORK)
    rest = sum(profile.host_s.get(phase, 0) for phase in ("wait", "emulation"))
    # On a GPU the profiler's own work hides some of the wait, so the operations' time is a floor.
    return host / max(host + rest, profile.prefill.seconds + profile.decode.seconds, 1e-12)


def _host_line(profile: Profile) -> str:
    per_step = {phase: profile.host_s.get(phase, 0) / profile.steps for phase in _HOST_WORK}
    parts = ", ".join(f"{phase} {seconds(each)}" for phase, each in per_step.items())
    return (
        f"Host: {seconds(sum(per_step.values()))} a step ({parts}), "
        f"which is {host_share(profile):.1%} of the steps' time"
    )


def _table(totals: Totals, emulated: bool) -> list[str]:
    def cells(kind: str, variant: str, row: Row) -> list[str]:
        spent, nbytes = max(row.seconds, 0), row.least_bytes
        rate = number(nbytes / spent / 1e9) if nbytes and spent else ""
        return [
            *(kind, variant, f"{row.launches:,}", number(row.launches / totals.steps)),
            *(seconds(spent / totals.steps), f"{spent / (totals.seconds or 1):.1%}"),
            "" if nbytes is None else size(nbytes / totals.steps),
            *[rate] * (not emulated),
        ]

    header = ["operation", "variant", "launches", "a step", "time a step" + " [emulated]" * emulated, "share"]
    header += ["least bytes a step", *["GB/s"] * (not emulated)]
    rows = sorted(totals.rows.items(), key=lambda item: -item[1].seconds)
    known = [row.least_bytes for _, row in rows if row.least_bytes is not None]
    whole = Row(0, totals.launches, totals.seconds, sum(known) if len(known) == len(rows) else None)
    lines = [header, *(cells(*name, row) for name, row in rows), cells("all", "", whole)]
    return [f"  {line}" for line in aligned(lines, text_columns=2)]
