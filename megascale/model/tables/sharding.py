"""Tables about where a compiled step keeps its arrays, and which of them it sends."""

from megascale.model.tables.identity import SCOPE, SHAPE, SOURCE
from megascale.model.tables.schema import integer, public, real, text

PAYLOADS = public(
    "collectives of a dump, continued",
    "What each DCN collective of the step carries. Null for those of other modules.",
    [
        text("weights", "The weights that it sends a copy of. Null if it sends other data."),
        integer("weight_shards", "How many pieces those weights are split into over the devices."),
        real("repeats", "For a reduction, how many reduced results are only added together."),
    ],
)
BUFFERS = public(
    "buffers of a dump",
    "A row for each of the largest shapes in a device's HBM. They need not be there at one time.",
    [
        SHAPE,
        integer("bytes", "The size of one such array, with its padding."),
        integer("count", "How many buffers of this shape the memory report lists."),
        text("holds", "`state`, `gathered weights` or `batch`. Null for any other array."),
        text("argument", "The step's argument that it is, or that it is a copy of."),
        *(SCOPE, SOURCE),
    ],
)
