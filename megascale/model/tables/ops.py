"""Tables about what runs inside a slice: every op, their roll-ups, and ICI collectives."""

import pyarrow as pa

from megascale.model.tables.identity import OP, SCOPE, SHAPE, SOURCE
from megascale.model.tables.schema import integer, public, real, text

_CATEGORY = text("category", "XProf's category for the op, such as `loop fusion`.")
_WORK = text(
    "work",
    "The kind of work: `matmul`, `kernel`, `vector`, `copy`, `gather`, `control`, `sparse_core`,"
    " `ici`, `dcn`, `offload`, `callback` or `other`.",
)
_PASS = text("pass", "`forward`, `backward`, `remat` (recomputed) or `other`.")
_COSTS = (
    integer("flops", "FLOPs of one occurrence. Null for a kernel that states no cost."),
    integer("bytes_accessed", "Bytes that one occurrence reads and writes, in any memory."),
    integer("hbm_bytes", "The part of `bytes_accessed` that is in HBM."),
)
_PART = text("part", "The part of the step: `compute`, `ici`, `host_transfer` or `dcn_stall`.")
_OCCURRENCES = real("occurrences", "How many times it ran, as a mean over cores.")
_TOTAL = real("total_ms", "Self time over the whole capture, as a mean over cores.")
_PER_STEP = real("per_step", "Occurrences in one step.")
_PER_STEP_MS = real("per_step_ms", "Self time in one step. A part's rows sum to that part.")

# What each op is, whatever its timing. A summary holds it as text: see model/op_catalog.py.
CATALOG = pa.schema([*OP, _CATEGORY, _WORK, _PASS, SHAPE, SCOPE, SOURCE, *_COSTS])

ICI_KIND = text("kind", "The kind of collective, such as `all-gather`.")

ICI = public(
    "ici",
    "A row for each op of an in-slice (ICI) collective. An asynchronous one has a start row and"
    " a done row; the columns from `bytes` on describe the whole collective, and are the same in"
    " both.",
    [
        *(*OP, ICI_KIND, _OCCURRENCES),
        real("total_ms", "How long it held the core over the whole capture, as a mean over cores."),
    ],
)
