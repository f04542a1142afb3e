"""The report's folder: a verdict for each part, and the logs behind them."""

import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from scripts.gpu_report.processes import ROOT, Done, Processes

OK, FAILED, CUT_SHORT, NOT_RUN = "ok", "FAILED", "CUT SHORT", "not run"
LOGS = ("machine.txt", "tests.log", "sanitizer.log", "benchmarks.log")
FILES = (*LOGS, "benchmarks.json", "profile.json", "report.html")

MINUTES = 9
"""The length of report for which the parts' limits are written."""

_REHEARSAL_SLOWDOWN = 10
_LOG_ENDS = 2**16  # of a longer output, the characters that are kept at each end


class Report:
    def __init__(self, folder: Path, scratch: Path, device: str, minutes: float = MINUTES) -> None:
        """Raises OSError if `folder` cannot be written. What an earlier report left there goes."""
        self.folder, self.scratch, self.device = folder, scratch, device
        self.rehearsal = ""
        """Where it runs, if that is not on a GPU."""
        self.processes = Processes(minutes / MINUTES)
        if device == "cpu":
            self.rehearse("on the CPU device")
        self.rows: list[tuple[str, str, str]] = []
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        (folder / "summary.txt").write_text("")

    def rehearse(self, where: str) -> None:
        self.rehearsal = where
        self.processes.stretch *= _REHEARSAL_SLOWDOWN

    def run_command(self, name: str, keys: Mapping[str, object]) -> list[str]:
        """Runs a config of these keys on random weights: Llama-3.2-1B's, or a tiny model's to rehearse."""
        model = ROOT / "configs" / ("bench/tiny-llama" if self.rehearsal else "shapes/llama-3.2-1b")
        engine = {"model": str(model), "load_format": "dummy", "device": self.device, "num_blocks": 256}
        (config := self.scratch / f"{name}.yaml").write_text(json.dumps({**engine, **keys}))
        return [sys.executable, "-m", "cupyengine", "run", str(config)]

    def log(self, file: str, title: str, runs: Sequence[Done]) -> None:
        with (self.folder / file).open("a") as log:
            for done in runs:
                output = done.output
                if len(output) > 2 * _LOG_ENDS:
                    output = f"{output[:_LOG_ENDS]}\n...\n{output[-_LOG_ENDS:]}"
                log.write(f"##### {title}: {shlex.join(done.command)[:400]}\n{output}\n")

    def note(self, title: str, verdict: str, detail: str) -> None:
        self.rows.append((title, verdict, f"{detail} (at {self.processes.elapsed_s:.0f} s)"))
        print(*self.rows[-1], sep=": ", file=sys.stderr, flush=True)
        (self.folder / "summary.txt").write_text(self.summary())

    def judge(self, title: str, file: str, runs: Sequence[Done], figure: str = "") -> None:
        """Tests that were all skipped have not passed."""
        self.log(file, title, runs)
        passed, failed, skipped = (
            sum(done.count(word) for done in runs) for word in ("passed", "failed|error", "skipped")
        )
        late = any(done.status is None for done in runs)
        wrong = any(done.failed for done in runs) or not (passed or late)
        verdict = FAILED if wrong else CUT_SHORT if late else OK
        self.note(
            title, verdict, f"{figure or f'{passed} passed, {failed} failed, {skipped} skipped'}; see {file}"
        )

    def judge_command(self, title: str, done: Done, detail: str) -> None:
        verdict = OK if done.status == 0 else CUT_SHORT if done.status is None else FAILED
        self.note(title, verdict, detail if verdict == OK else " ".join(done.output.split())[-300:])

    def summary(self) -> str:
        rehearsal = f"A rehearsal {self.rehearsal}: nothing here ran on a GPU, and no time is a GPU's."
        title = rehearsal if self.rehearsal else "GPU report"
        width = max(len(name) for name, _, _ in self.rows)
        rows = (f"{name:{width}}  {verdict:9}  {detail}\n" for name, verdict, detail in self.rows)
        return "".join([f"{title}\n", *rows])
