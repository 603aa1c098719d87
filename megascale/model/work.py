"""The kinds of work that an op can do. XProf's many categories each fall into one of them."""

from megascale._common.patterns import lazy_pattern

# These enclose other ops, and the cost that the compiler gives them is that of the ops inside.
CONTAINERS = ("while", "conditional", "call", "megacore fusion")
MERGED_COMPUTE = "merged compute"  # the one op that stands for all compute in a shrunk fixture
_PARTS = {"dcn": "dcn_stall", "callback": "host_transfer", "offload": "host_transfer", "ici": "ici"}
NOT_COMPUTE = tuple(_PARTS)

_BY_CATEGORY = {
    "matmul": r"(?:convolution|dot|ragged-dot).*",
    "kernel": r"custom-call",
    "control": "|".join(CONTAINERS),
    "copy": r"data formatting|copy.*|transpose|reshape|bitcast.*"
    r"|(?:dynamic-(?:update-)?)?slice.*|concatenate|pad|reverse",
    # What is left of the custom fusions, once collectives are taken out, gathers and scatters.
    "gather": r"(?:gather|scatter).*|custom fusion",
    "vector": r"(?:loop|input|output) fusion|non-fusion elementwise|reduce.*|broadcast|iota|sort"
    r"|rng.*|select.*|convert|fft|topk",
}
_LAYOUT_FUSION = lazy_pattern(r"(?:(?:copy|bitcast|transpose|reshape)_)+fusion\b")
_OFFLOAD_NAME = lazy_pattern(r"\.call-(?:start|update|done)\b|_offload_|sparse.core")
_CATEGORY = lazy_pattern("|".join(f"(?P<{work}>{names})" for work, names in _BY_CATEGORY.items()))


def compute_work(category: str, op_name: str, thread: str | None = None) -> str:
    """The kind of work of an op that is neither a collective nor a host transfer.

    `thread` is where an asynchronous op's work runs, if its HLO says so.
    """
    if _LAYOUT_FUSION.match(op_name):
        return "copy"
    if category.startswith("async-"):
        if thread == "sparsecore" or (not thread and _OFFLOAD_NAME.search(op_name)):
            return "sparse_core"
        category = op_name  # it is named after the op that it wraps, as `slice-done` is
    match = _CATEGORY.fullmatch(category)
    return str(match.lastgroup) if match else "other"


def part_of(work: str) -> str:
    """Which of the step's five parts this work counts in."""
    return _PARTS.get(work, "compute")
