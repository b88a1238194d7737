"""How the library reports on long work."""


class Meter:
    """Hears of progress and ignores it. The command line passes a subclass that draws."""

    def start(self, title: str, total: float | None) -> None:
        """A new stage begins, which ends the one before."""

    def advance(self, amount: float = 1, detail: str = "") -> None:
        """The stage has come this much further."""

    def say(self, message: str) -> None:
        """Something that the user should read."""


def spoken_duration(seconds: float) -> str:
    for unit, size, limit in (("s", 1, 100), ("min", 60, 100), ("hours", 3600, 72)):
        if seconds / size < limit:
            return f"{seconds / size:.{seconds / size < 10:d}f} {unit}"
    return f"{seconds / 86400:.0f} days"
