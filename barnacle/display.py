"""Messages, progress and tables."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_LOG_SECONDS = 30


def say(message: str) -> None:
    _console.print(message)


@contextmanager
def progress_bar(title: str, total: int, shown: bool = True) -> Iterator[Callable[[int, str], None]]:
    """Yield `show(done, note)`, which moves a bar on a terminal and adds a line now and then to a log."""
    columns = (TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    note_column = TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, note_column, console=_console, transient=True, disable=not (shown and _console.is_terminal)
    ) as bar:
        task = bar.add_task("", total=total)
        logged = time.monotonic()

        def show(done: int, note: str) -> None:
            nonlocal logged
            bar.update(task, completed=done, description=note)
            if shown and bar.disable and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                say(f"{title} {done}/{total}: {note}")

        yield show


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns on standard output, never cut to a terminal's width."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(
            first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)), sep="  "
        )


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"
