"""CSV that is safe to print and to open in a spreadsheet."""

import io
from collections.abc import Iterable, Sequence

from gpuctl.render._table import printable


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the rows as CSV, with an empty cell for None."""
    import csv

    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
