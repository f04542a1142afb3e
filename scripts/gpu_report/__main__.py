"""Tests and times everything on a GPU, and writes it all to one folder.

It needs no network, no virtual environment and no model. It begins with a model's tokens, decode
attention's bandwidth and the speed at batch 1. `--device cpu` rehearses it with no GPU.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from scripts.gpu_report.parts import run_all
from scripts.gpu_report.processes import ROOT, WORKERS
from scripts.gpu_report.report import CUT_SHORT, FAILED, MINUTES, Report


def main() -> int:
    parser = argparse.ArgumentParser("python -m scripts.gpu_report", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--out", type=Path, default=ROOT / "gpu-report", metavar="FOLDER")
    parser.add_argument(
        "--minutes",
        type=float,
        default=MINUTES if WORKERS >= 8 else 3 * MINUTES,  # most of its time goes to compiling, on the host
        help="the time limit (%(default)s on this machine); a rehearsal gets ten times as long",
    )
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day")
    folder = arguments.out.resolve()
    # A background job starts with interrupts ignored, and its children would inherit that.
    for how in (signal.SIGINT, signal.SIGTERM):
        signal.signal(how, signal.default_int_handler)

    with tempfile.TemporaryDirectory() as scratch:
        try:
            report = Report(folder, Path(scratch), arguments.device, arguments.minutes)
        except OSError as error:
            parser.error(f"cannot write to {folder}: {error.strerror}")
        try:
            run_all(report)
        except KeyboardInterrupt:
            report.processes.stop()
            report.note("report", CUT_SHORT, "it was interrupted")
    print(f"\n{report.summary()}It is all in {folder}")
    return int(any(verdict in (FAILED, CUT_SHORT) for _, verdict, _ in report.rows))


if __name__ == "__main__":
    sys.exit(main())
