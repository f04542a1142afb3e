"""For each kind of operation, a variant `spoilt`: the reference, with 1 added to all that it writes."""

from cupyengine.plugin import hookimpl
from cupyengine.registry.kinds import KINDS


def spoilt(reference):
    class Spoilt(reference):
        name = "spoilt"

        def run(self, *arguments, **keywords):
            write = self.device.write
            self.device.write = lambda array, host: write(array, (host + 1).astype(host.dtype))
            try:
                super().run(*arguments, **keywords)
            finally:
                del self.device.write

    return Spoilt


@hookimpl
def cupyengine_variants():
    return [spoilt(kind.reference) for kind in KINDS.values() if kind.reference]
