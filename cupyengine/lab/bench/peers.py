"""Other libraries, timed on the same inputs. Their files are in benchmarks/peers/, not in the package."""

import functools
from collections.abc import Callable
from typing import Any

from cupyengine.paths import PEERS_DIR
from cupyengine.registry.plugin_module import import_file


class Peer:
    """
    Mixed into an operation's contract. A peer gets its best setting: moving the inputs into its own
    layout, and the result back into ours, is left out of its time.
    """

    capturable = False
    needs_compiler = False

    _staged: tuple[Callable[[], Any], Callable[[Any], None]] | None = None
    _result: Any = None

    def stage(self, *operands: Any) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """From the arguments of `run`: the work to time, and what writes its result to the outputs."""
        raise NotImplementedError

    def run(self, *operands: Any) -> None:
        self._staged = self._staged or self.stage(*operands)
        self._result = self._staged[0]()

    def forget(self) -> None:
        """The inputs have changed."""
        self._staged = self._result = None

    def deliver(self) -> None:
        assert self._staged
        self._staged[1](self._result)


@functools.cache
def _installed() -> list[type[Any]]:
    """Each file lists in `PEERS` those of its classes whose library is installed."""
    return [peer for path in sorted(PEERS_DIR.glob("*.py")) for peer in import_file(path, once=True).PEERS]


def peers_of(kind: str) -> dict[str, type[Any]]:
    return {peer.name: peer for peer in _installed() if peer.kind == kind}
