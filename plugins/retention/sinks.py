from cupyengine.plugin import Limits, Retention, Variant, hookimpl


class Sinks(Retention):
    """StreamingLLM: the first `sinks` tokens, which soak up attention, and the last `window`."""

    name = "sinks"

    def __init__(self, limits: Limits, *, sinks: int = 4, window: int = 256) -> None:
        super().__init__(limits)
        if type(window) is not int or window < 1:
            raise ValueError(f"window must be a positive number of tokens, not {window!r}")
        self.sinks, self.window = sinks, window


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Sinks]
