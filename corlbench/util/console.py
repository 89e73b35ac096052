"""The terminal. Results go to standard output; progress, warnings and errors go to standard error."""

import logging
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

# Users' names and paths stay text: no markup, no emoji codes, and no line breaks inside them.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int, wrap_last: bool = False
) -> None:
    """Print text columns, then figures aligned right. Empty columns are left out, and no figure is cut."""
    used = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index in used:
        wraps = wrap_last and index == len(headings) - 1
        table.add_column(headings[index], justify="left" if index < text_columns else "right", no_wrap=not wraps)
    for row in rows:
        table.add_row(*(row[index] for index in used))
    # rich would shrink the columns to the terminal's width, and cut their contents to do it.
    width = stdout.width if wrap_last else 10_000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(f"Warning: {record.getMessage()}")  # above any progress bars


def log_to_terminal() -> None:
    logging.getLogger("corlbench").handlers = [_Handler()]
