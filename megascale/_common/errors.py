"""The one kind of error that users see."""


class InputError(Exception):
    """Input that can't be used: which file, what was found, and the way out."""

    def __init__(self, file: object, cause: str, remedy: str = "", kind: str = "unreadable_file"):
        # All four go to the base class, so that the error survives a trip between processes.
        super().__init__(str(file), cause, remedy, kind)
        self.file, self.cause, self.remedy, self.kind = str(file), cause, remedy, kind

    @property
    def message(self) -> str:
        """The cause and the remedy, for a report that shows the file apart."""
        return f"{self.cause.rstrip('.')}. {self.remedy}".strip()

    def __str__(self) -> str:
        return f"{self.file}: {self.message}" if self.file else self.message
