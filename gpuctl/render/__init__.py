"""Tables from plain rows. Internal to gpuctl."""

from gpuctl.render._csv import csv_text
from gpuctl.render._table import Column, printable, table_text

__all__ = ["Column", "csv_text", "printable", "table_text"]
