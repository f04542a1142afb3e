from tests.lab.check.commands import cli

__all__ = ["cli"]
