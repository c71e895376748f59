"""A sweep's progress bar, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from rayca.core.observer import Observer


class ProgressBar(Observer):
    def __init__(self) -> None:
        columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
        self.bar = Progress(
            *columns, console=Console(stderr=True, markup=False, highlight=False), redirect_stdout=False
        )

    def planned(self, runs: int, reused: int, what: str = "runs") -> None:
        self.task = self.bar.add_task(what, total=runs, completed=reused)
        self.bar.start()

    def dashboard(self, address: str, token_file: str | None) -> None:
        token = f" (its token is in {token_file})" if token_file else ""
        self.bar.console.print(f"Ray dashboard, until the sweep ends: {address}{token}", soft_wrap=True)

    def advanced(self, runs: int) -> None:
        self.bar.advance(self.task, runs)

    def close(self) -> None:
        if self.bar.tasks:
            self.bar.stop()
