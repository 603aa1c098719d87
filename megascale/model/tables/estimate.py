"""Tables made from an HLO dump. Every time in them is an estimate."""

from megascale.model.tables import dcn
from megascale.model.tables.identity import GROUP_SIZE, MODULE, OP, SCOPE, SHAPE, SOURCE
from megascale.model.tables.ops import ICI_KIND
from megascale.model.tables.schema import integer, public, real, text

COLLECTIVES = public(
    "collectives of a dump",
    "A row for each DCN collective.",
    [
        *(*dcn.IDENTITY, *dcn.SIZE, dcn.PER_STEP, dcn.BYTES_PER_STEP, dcn.SLACK, *dcn.LINK_CHECK),
        real("exposed_ms", "The estimated wait each time, sharing the link at its full rate."),
        *(SHAPE, SCOPE, SOURCE, dcn.SCHEDULE_ORDER),
    ],
)
ICI = public(
    "ici of a dump",
    "A row for each in-slice (ICI) collective.",
    [*OP, ICI_KIND, GROUP_SIZE, SHAPE, dcn.PER_STEP, SCOPE],
)
INSTRUCTIONS = public(
    "instructions",
    "A row for each HLO instruction, from `megascale.load(DUMP).instructions()`.",
    [
        MODULE,
        text("computation", "The computation that holds the instruction."),
        text("name", "The instruction's name."),
        integer("schedule_index", "Its place in that computation's schedule. Null if it has none."),
        text("opcode", "Its opcode, such as `fusion`."),
        SHAPE,
        integer("bytes", "The size of that result."),
        text("groups", "The devices that a collective joins, as HLO spells them."),
        GROUP_SIZE,
        integer("loop_trips", "For a `while`, how many times its body runs. Null if unknown."),
        integer("per_step", "How often it runs in one run of the module. Null if unknown."),
        *(SCOPE, SOURCE),
    ],
)
