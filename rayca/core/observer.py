"""Following a sweep from outside."""


class Observer:
    """Hears how a sweep is going. This one says nothing."""

    def planned(self, runs: int, reused: int, what: str = "runs") -> None: ...

    def dashboard(self, address: str, token_file: str | None) -> None: ...

    def advanced(self, runs: int) -> None: ...
