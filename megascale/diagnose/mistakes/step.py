"""A compiled step as the findings see it, and the phrases that they share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from megascale._common.units import ms
from megascale.hlo.shapes import element_bits, element_type
from megascale.model.scopes import scope_family

Row = dict[str, Any]
# Parts of a scope that JAX or Flax add, and that the user never wrote.
_NOT_A_NAME = {"backward", "while", "body", "checkpoint", "rematted_computation", "eval_jaxpr"}


@dataclass(frozen=True)
class CompiledStep:
    """The keys of a dump's JSON result. One saved by an earlier release lacks some of them."""

    step: Row
    footprint: Row
    buffers: list[Row]
    dcn: list[Row]  # the step's own collectives, each with `sent`: a device's bytes in a step
    ici: list[Row]  # likewise

    @classmethod
    def of(cls, document: Row) -> "CompiledStep":
        step = document["step"]

        def own(table: str) -> list[Row]:
            rows = document.get(table) or []
            return [row for row in rows if is_in_step(row, step) and row["per_step"]]

        dcn = [
            row | {"sent": row.get("cross_slice_bytes_per_step", row["bytes_per_step"]) or 0}
            for row in own("collectives")
        ]
        ici = [row | {"sent": (row.get("wire_bytes") or 0) * row["per_step"]} for row in own("ici")]
        footprint, buffers = document.get("footprint") or {}, document.get("buffers") or []
        return cls(step, footprint, buffers, dcn, ici)

    @property
    def slice_devices(self) -> int | None:
        return self.footprint.get("devices_per_slice")

    def part_ms(self, part: str) -> float | None:
        return (self.step.get("parts") or {}).get(part)


def is_in_step(row: Row, step: Row) -> bool:
    """A dump may hold other modules besides the step, and other compilations of the step."""
    same_program = row["program_id"] == step.get("program_id", row["program_id"])
    return bool(row["module"] == step["module"] and same_program)


def sent(rows: Iterable[Row]) -> float:
    return float(sum(row["sent"] for row in rows))


def dtype(row: Row) -> str:
    return element_type(row.get("shape") or "")


def width_bytes(row: Row) -> float:
    """The size of one element. 0 if its type is unknown."""
    return (element_bits(dtype(row)) or 0) / 8


def names(rows: Iterable[Row]) -> list[str]:
    return [row["name"] for row in sorted(rows, key=lambda row: -row["sent"])]


def bytes_by(rows: Iterable[Row], key: Callable[[Row], Any]) -> Counter[Any]:
    """The bytes sent for each value of `key(row)`. Rows for which it is empty don't count."""
    totals: Counter[Any] = Counter()
    for row in rows:
        if value := key(row):
            totals[value] += row["sent"]
    return totals


def commonest(rows: Iterable[Row], key: Callable[[Row], Any]) -> Any:
    """The value of `key(row)` that most bytes have."""
    return next((value for value, _ in bytes_by(rows, key).most_common(1)), None)


def where(rows: list[Row]) -> str:
    """A sentence that names the source line and the scope behind most of these bytes."""
    source = commonest(rows, lambda row: row.get("source"))
    scope = commonest([r for r in rows if r.get("source") == source], _short_scope)
    if source and scope:
        return f" The largest part comes from {source} ({scope})."
    return f" The largest part comes from {source or scope}." if source or scope else ""


def _short_scope(row: Row) -> str:
    parts = scope_family(row.get("scope") or "").split("/")
    return "/".join([part for part in dict.fromkeys(parts) if part not in _NOT_A_NAME][-2:])


def time_a_step(rows: list[Row], column: str, share: Callable[[Row], float]) -> float | None:
    """The sum of a time column over a step, counting `share(row)` of each row."""
    if any(row.get(column) is None for row in rows):
        return None
    return float(sum(row[column] * row["per_step"] * share(row) for row in rows))


def cost_sentence(link_ms: float | None, wait_ms: float | None) -> str:
    if link_ms is None or wait_ms is None:
        return ""
    said = f" That takes the link an estimated {ms(link_ms)} a step"
    if wait_ms < 0.01 * link_ms:
        return f"{said}, which compute hides at this batch."
    return f"{said}, and the step waits an estimated {ms(wait_ms)} for it."
