"""Suggest libtpu flags, each with the evidence for it. The flags are listed in flags.toml."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from msgspec import Struct

# A dump's flagfile writes booleans as words, and its tpu_comp_env.txt writes some as digits.
_BOOLEANS = {"1": "true", "0": "false"}


class Suggestion(Struct, frozen=True):
    """One entry of flags.toml, which describes the fields."""

    set: dict[str, str]
    effect: str
    reported_by: str
    source: str
    tried_on: str | None = None
    claim: str | None = None

    @property
    def arguments(self) -> str:
        """As written in LIBTPU_INIT_ARGS."""
        return " ".join(f"--{name}={value}" for name, value in self.set.items())

    @property
    def sentence(self) -> str:
        if self.tried_on:
            evidence = (
                f"it changes the program on libtpu {self.tried_on}; the gain is reported by"
                f" {self.reported_by}"
            )
        else:
            evidence = f"reported by {self.reported_by}; we have not tried it"
        return f"Try {self.arguments}, which {self.effect} ({evidence})."

    def is_set_in(self, dump_flags: Mapping[str, str]) -> bool:
        found = {name: dump_flags.get(name, "").strip("'").lower() for name in self.set}
        return all(
            value.lower() in (found[name], _BOOLEANS.get(found[name]))
            for name, value in self.set.items()
        )


@cache
def suggestions() -> dict[str, Suggestion]:
    entries = tomllib.loads(Path(__file__).with_name("flags.toml").read_text("utf-8"))
    return {key: Suggestion(**entry) for key, entry in entries.items()}


def advice(keys: Iterable[str]) -> list[str]:
    """A sentence for each of these entries of flags.toml, to end a remedy with.

    A compiler flag can be tried without a TPU, so it is left out until it has been.
    """
    entries = (suggestions()[key] for key in keys)
    return [entry.sentence for entry in entries if entry.tried_on or not entry.claim]


def without_set(remedy: str, dump_flags: Mapping[str, str]) -> str:
    """The remedy without its advice to set flags that the dump was already compiled with."""
    for suggestion in suggestions().values() if dump_flags else ():
        if suggestion.is_set_in(dump_flags):
            remedy = remedy.replace(f" {suggestion.sentence}", "")
    return remedy
