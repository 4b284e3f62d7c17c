"""A progress bar on standard error, shown only on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_count_solve: ContextVar[Callable[[], None] | None] = ContextVar("count_solve", default=None)


@contextmanager
def overall_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """One bar for work that takes many solves. They are counted, and get no bars of their own."""
    if _count_solve.get():
        yield lambda completed: None
        return
    solves = 0
    with progress(description, total) as report:

        def advance(completed: int | None = None) -> None:
            nonlocal solves
            solves += completed is None
            report(completed, f"{solves:,} solves" if solves else "")

        token = _count_solve.set(advance)
        try:
            yield advance
        finally:
            _count_solve.reset(token)


@contextmanager
def progress(
    description: str, total: float | None, shown: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield `report(completed, note="")`, which moves the bar to `completed` out of `total`."""
    if count_solve := _count_solve.get():
        count_solve()
        shown = False
    shown = shown and threading.current_thread() is threading.main_thread()  # or bars would clash
    if not shown or sys.stderr is None or not sys.stderr.isatty():
        yield lambda completed, note="": None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, note="")
        yield lambda completed, note="": bar.update(task, completed=completed, note=note)
