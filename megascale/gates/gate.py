"""The pieces that gates on profiles and gates on dumps are both built from."""

from typing import Any, NamedTuple

Document = dict[str, Any]
Row = dict[str, Any]


class Measure(NamedTuple):
    """The figure that a budget limits."""

    value: float | None  # None if the input can't give it
    needs: str  # what the input must have, to finish the sentence "Not measured: it takes ..."
    note: str = ""  # a sentence that qualifies the value


def gate(name: str, passed: bool, message: str, inconclusive: bool = False) -> Row:
    """`inconclusive` marks a gate that fails because the input can't tell."""
    return {"name": name, "passed": passed, "inconclusive": inconclusive, "message": message}


def notable_ms(allowed_ms: float) -> float:
    """The least rise that a finding names: a fifth of what the whole step may rise by."""
    return max(allowed_ms / 5, 1e-6)


def finding(kind: str, cost_ms: float | None, evidence: str, remedy: str, hosts: Any = ()) -> Row:
    return {
        "kind": kind,
        "hosts": list(hosts),
        "cost_ms": cost_ms,
        "evidence": evidence,
        "remedy": remedy,
    }


def change(base: float | None, new: float | None) -> dict[str, float | None]:
    return {"base": base, "new": new, "change": None if base is None or new is None else new - base}


def relative_change(base: float, new: float) -> str:
    """Text such as " (+4.2%)", to follow "from A to B"."""
    return f" ({new / base - 1:+.1%})" if base else ""


def dcn_measures(
    size: float | None, work_ms: float | None, capture: Row, host_bytes: float | None = None
) -> dict[str, Measure]:
    """A device's DCN bytes in a step, and how much of `work_ms` they keep the host's link busy.

    `host_bytes` is what the busiest host sends. The first release did not store it.
    """
    link_share = 0.0 if size == 0 else None
    if size and work_ms and capture["link_gbps"] and capture["cores_per_host"]:
        host_bytes = host_bytes or size * capture["cores_per_host"]
        link_share = host_bytes * 8e-6 / capture["link_gbps"] / work_ms
    return {
        "max_bytes_per_step": Measure(size, "a whole step, and every collective's size"),
        "max_link_share": Measure(link_share, "a step's bytes and time, and the link's rate"),
    }
