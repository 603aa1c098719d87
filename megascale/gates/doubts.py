"""Tell each gate about the input's problems that bear on it."""

from megascale._common.units import listing
from megascale.gates.gate import Document, Row

# With one of these, part of a dump is missing, and the missing part may hold any amount of work.
_INCOMPLETE_DUMP = {
    *("hlo_fragment", "truncated_file", "damaged_file", "mangled_file", "empty_file", "not_hlo"),
    *("unreadable_file", "unsupported_file", "lfs_pointer", "html_page", "over_limit"),
    "unfinished_compile",
}
_ESTIMATED = ("step_ms", "exposed", "share", "utilization", "forbid")
# The gates that a kind of problem bears on, each as a part of their names. A kind that is not
# listed here bears on every gate, so that a new kind is never passed over.
_BEARS_ON: dict[str, tuple[str, ...]] = {
    "unfinished_occurrences": (),
    "detail_sampled": (),
    "runs_only": (),  # step_time.notes() says it in full
    "merged_compute": ("utilization",),
    "unreadable_transfers": ("forbid",),
    "unknown_link": ("link", "forbid"),
    "link_exceeded": ("link", "forbid"),
    "unknown_transfer_type": ("bytes", "link", "exposed", "forbid"),
    "missing_hlo": ("bytes", "link", "stall", "forbid"),
    "hlo_mismatch": ("bytes", "link", "stall", "forbid"),
    "noisy_compute": ("forbid",),
    "few_pauses": ("forbid",),
    "not_for_tpu": ("dcn_bytes", "bytes_per_step", "link", "forbid"),
    "unknown_chip": _ESTIMATED,
    "uncosted_ops": _ESTIMATED,
    "assumed_branch": (*_ESTIMATED, "bytes_per_step", "dcn_bytes"),
    "no_cycle_estimates": ("exposed", "link"),
    "unknown_clock": ("exposed", "link"),
}
_MOST_QUOTED = 2  # problems in one gate's line; the rest are named by kind


def with_problems(gate: Row, sides: dict[str, Document]) -> Row:
    """The gate with its problems added to its message. `sides` is keyed by what to call each."""
    gate = dict(gate)
    notes: dict[str, list[str]] = {}  # the sides that each text is about
    for name, side in sides.items():
        problems = [p for p in side["problems"] if _bears_on(p["kind"], gate["name"])]
        cuts = [p for p in problems if side["kind"] == "dump" and p["kind"] in _INCOMPLETE_DUMP]
        if cuts:
            gate["message"] += (
                f" But {name} is incomplete, so it can't pass. {_quoted(cuts)} Give the whole dump."
            )
            gate |= {"passed": False, "inconclusive": True}
        elif problems:
            notes.setdefault(_quoted(problems), []).append(name)
    for text, names in notes.items():
        gate["message"] += f" Note on {listing(names)}: {text}"
    return gate


def _bears_on(kind: str, gate_name: str) -> bool:
    return any(part in gate_name for part in _BEARS_ON.get(kind, ("",)))


def _quoted(problems: list[Row]) -> str:
    """The first problem of each kind, since a job's hosts often all have the same one."""
    first: dict[str, Row] = {}
    for problem in problems:
        first.setdefault(problem["kind"], problem)
    sentences = []
    for problem in list(first.values())[:_MOST_QUOTED]:
        file = (problem.get("file") or "").rpartition("/")[2]
        sentences.append(f"{file}: {problem['message']}" if file else problem["message"])
    if rest := list(first)[_MOST_QUOTED:]:
        sentences.append(f"It also has {listing(rest, len(rest))}.")
    return " ".join(sentences)
