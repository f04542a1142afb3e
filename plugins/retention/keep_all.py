from cupyengine.plugin import Retention, Variant, hookimpl


class KeepAll(Retention):
    """Every block that the model can still see."""

    name = "all"
    priority = 10


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KeepAll]
