"""Check the GPUs' health with DCGM."""

import argparse

from gpuctl.cli import _dcgm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    _dcgm.add_options(parser)


def run(args: argparse.Namespace) -> int:
    """Print each GPU's incidents."""
    with _dcgm.opened(args) as (engine, chosen):
        return _dcgm.report(args, engine.health(chosen))
