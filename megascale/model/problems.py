"""What is wrong with a capture, or missing from it."""

from dataclasses import dataclass

from megascale._common.errors import InputError
from megascale._common.units import sentence_case


@dataclass(frozen=True)
class Problem:
    kind: str
    file: str | None
    message: str

    @classmethod
    def of(cls, error: InputError) -> "Problem":
        return cls(error.kind, error.file, sentence_case(error.message))
