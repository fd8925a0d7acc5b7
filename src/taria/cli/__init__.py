"""The `taria` command."""

from taria.cli._app import main

__all__ = ["main"]
