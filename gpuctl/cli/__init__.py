"""The `gpuctl` command. Each subcommand is a module with `add_arguments` and `run`."""

from gpuctl.cli._main import main

__all__ = ["main"]
