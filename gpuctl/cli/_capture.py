"""Record this machine as a node file, for the simulator to replay."""

import argparse

from gpuctl.cli._common import CommandError, chosen_devices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are no options."""


def run(args: argparse.Namespace) -> int:
    """Print the file. This only reads, and replaces UUIDs, serial numbers and user names."""
    from gpuctl.testing import Node

    if args.device:
        raise CommandError("`capture` records the whole machine; leave out --device.", status=2)
    chosen_devices(args)
    print(Node.capture().to_json())
    return 0
