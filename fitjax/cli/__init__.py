"""The `fitjax` command."""

from fitjax.cli.commands import main

__all__ = ["main"]
