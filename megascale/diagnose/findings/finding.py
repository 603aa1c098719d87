"""A finding, and the remedy that goes with its kind."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from megascale.diagnose import flags
from megascale.model.results.findings import Finding


@cache
def _files() -> list[str]:
    files = sorted((Path(__file__).parents[1] / "remedies").glob("*.toml"))
    return [file.read_text("utf-8") for file in files]


_parsed = cache(tomllib.loads)


@cache
def _book(kind: str | None) -> dict[str, Any] | None:
    """The file of remedies that has this kind. Parsing all of them would take 5 ms."""
    return next((_parsed(text) for text in _files() if f"[remedies.{kind}]" in text), None)


def finding(
    kind: str,
    cost_ms: float | None,
    evidence: str,
    hosts: Sequence[str] = (),
    collectives: Sequence[str] = (),
    variant: str | None = None,
) -> Finding:
    """`variant` picks a narrower remedy where there is one: a cause, or a transfer type."""
    name = variant if variant and _book(variant) else kind
    if not (book := _book(name)):
        raise KeyError(f"{kind} has no remedy")
    entry = book["remedies"][name] | book["remedies"][name].get(variant or "", {})
    cost = None if cost_ms is None else float(cost_ms)
    source = book["sources"][entry["source"]]
    return Finding(
        kind,
        list(hosts),
        cost,
        evidence,
        " ".join([entry["remedy"], *flags.advice(entry.get("flags", ()))]),
        entry["check"],
        source,
        list(collectives),
    )
