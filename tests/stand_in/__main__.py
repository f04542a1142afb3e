"""Runs a command on the stand-in driver: python -m tests.stand_in --card t4 -- make gpu-report"""

import argparse
import os
import sys

from tests import stand_in
from tests.stand_in.cards import MODELS

parser = argparse.ArgumentParser("python -m tests.stand_in", description=__doc__)
parser.add_argument("--card", choices=MODELS, default="h100")
parser.add_argument("command", nargs="+")
arguments = parser.parse_args()
if why := stand_in.missing():
    parser.exit(2, f"{why}\n")

print(
    f"This is no GPU. CuPy and NVRTC are real, but the driver only imitates {MODELS[arguments.card].name}:\n"
    "it runs each kernel's PTX on this machine's CPU. No time below says anything about a GPU.\n",
    file=sys.stderr,
    flush=True,
)
try:
    os.execvpe(arguments.command[0], arguments.command, os.environ | stand_in.environment(arguments.card))
except OSError as error:
    parser.error(f"cannot run {arguments.command[0]}: {error.strerror}")
