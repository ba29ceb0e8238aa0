"""Print chosen fields as CSV or JSON."""

import argparse
import json

from gpuctl import hardware
from gpuctl._support import split_commas
from gpuctl.cli._common import CommandError, add_device_option, add_json_option, chosen_devices
from gpuctl.hardware._catalogue import CATALOGUE, checked_fields
from gpuctl.render import csv_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    parser.add_argument(
        "fields",
        metavar="FIELD,...",
        help=f"names from `gpuctl fields`, or {', '.join(hardware.Device._attributes)}",
    )
    parser.add_argument("--format", choices=["csv", "json"], help="default: csv")
    add_json_option(parser)
    add_device_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print a row for each GPU, starting with its index unless that is named elsewhere."""
    if args.json and args.format == "csv":
        raise CommandError("--json does not go with --format csv.", status=2)
    typed = split_commas([args.fields])
    try:
        columns = checked_fields(
            typed if "index" in typed else ["index", *typed], also=hardware.Device._attributes
        )
    except ValueError as error:
        raise CommandError(str(error), status=2) from None
    readings = [name for name in columns if name in CATALOGUE]
    rows = [
        (gpu.snapshot(*readings) if readings else hardware.Snapshot(device=gpu)).to_dict()
        for gpu in chosen_devices(args)
    ]
    if args.json or args.format == "json":
        print(json.dumps([{k: row[k] for k in (*columns, "missing")} for row in rows], indent=2))
    else:
        print(csv_text(columns, ([_flat(row[name]) for name in columns] for row in rows)), end="")
    return 0


def _flat(value: object) -> object:
    if isinstance(value, list):  # Throttle reasons. An empty cell would mean "missing".
        return "|".join(value) or "none"
    return ".".join(map(str, value)) if isinstance(value, tuple) else value
