"""Run any program against a simulated machine."""

import argparse
import os
import signal
import sys

from gpuctl.cli._common import CommandError, load_node
from gpuctl.errors import GpuError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    parser.usage = "gpuctl simulate NODE -- COMMAND ..."
    parser.add_argument("node", metavar="NODE", help="a preset such as dgx-h100, or a node file")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )


def run(args: argparse.Namespace) -> int:
    """Become the command, so that its exit status and signals need no passing on."""
    command = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not command or not command[0]:
        raise CommandError("Name a command: gpuctl simulate NODE -- COMMAND ...", status=2)
    try:
        environment = load_node(args.node).env()
    except GpuError as error:
        raise CommandError(str(error)) from None
    sys.stdout.flush()
    # Python ignores these two, and the command would inherit that.
    ignored = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        for number, handler in ignored.items():
            signal.signal(number, handler)
        status = 127 if isinstance(error, FileNotFoundError) else 126  # As a shell has them.
        raise CommandError(f"Cannot run {command[0]!r}: {error.strerror}.", status) from None
