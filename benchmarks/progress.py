"""A progress bar with no thread of its own, which would disturb timings and forks."""

from collections.abc import Iterator, Sequence

from rich import progress
from rich.console import Console


def tracked(names: Sequence[str], console: Console) -> Iterator[str]:
    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}"),
        console=console,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=len(names))
        for done, name in enumerate(names):
            bar.update(task, description=name, completed=done, refresh=True)
            yield name
        bar.update(task, description="", completed=len(names))
