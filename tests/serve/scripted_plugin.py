"""An allocator that the tests steer through files, to stop or break an engine at a known point."""

import os
import signal
import time
from pathlib import Path

from cupyengine.plugin import Allocator, hookimpl

PATIENCE_S = 300


class Scripted(Allocator):
    """
    It acts when a sequence needs a block after its first output. If the folder has `hold`, it makes `held`
    and waits until `hold` is gone. If it then has `raise`, it raises. With `kill-once-T` or `kill-always-T`,
    a sequence that starts with token T kills the process. It starts only once `company` processes have.
    """

    name = "scripted"

    def __init__(self, limits, *, folder="", company=1):
        super().__init__(limits)
        self.folder = Path(folder)
        (self.folder / f"process-{os.getpid()}").write_text(__file__)
        _wait(lambda: len(list(self.folder.glob("process-*"))) >= company)

    def reserve(self, seq, upto):
        if len(seq.tokens) > seq.prompt_len:
            self._follow_script(int(seq.tokens[0]))
        table = self.tables[seq.id]
        missing = self.limits.blocks_for(upto) - len(table)
        if missing > self.pool.num_free:
            return None
        table.extend(self.pool.take() for _ in range(missing))
        return []

    def fork(self, parent, child):
        return None

    def _follow_script(self, first_token):
        if (hold := self.folder / "hold").exists():
            (self.folder / "held").touch()
            _wait(lambda: not hold.exists())
        if (self.folder / "raise").exists():
            raise RuntimeError("the script says \x1b[31mfail")
        if (once := self.folder / f"kill-once-{first_token}").exists():
            once.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        if (self.folder / f"kill-always-{first_token}").exists():
            os.kill(os.getpid(), signal.SIGKILL)


def _wait(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the test did not let the engine go on")
        time.sleep(0.01)


@hookimpl
def cupyengine_variants():
    return [Scripted]
