"""The tables of one host's summary. Times are on the host's own clock."""

import pyarrow as pa

from megascale.model.tables.memory import AMOUNTS, DEVICE
from megascale.model.tables.schema import flag, integer, real

OP_TIMES = ("send_ps", "send_done_ps", "recv_ps", "recv_done_ps")
STEP_PARTS = ("dcn_stall", "host_transfer", "ici", "compute", "idle")
WAIT_PARTS = ("to_host", "peer", "network", "reduce", "to_device", "unknown")  # of a DCN stall
HOST_EVENTS = ("dma_mapping", "memory_copies")

_CORE = integer("core", "The number of the core's plane.", bits=32)
_COLLECTIVE = integer("collective", "A place in the summary's `collectives`.")
_COUNT = integer("occurrences", "How many times the core ran it.")
_OP = integer("op", "A row of the summary's `op_catalog`.", bits=32)
_START, _END = integer("start_ps", "Its start."), integer("end_ps", "Its end.")

_TABLES = {
    # A row for each core and DCN collective.
    "totals": [
        *(_CORE, _COLLECTIVE, _COUNT),
        *(integer(n, "The sum over occurrences.") for n in ("observed_ps", "slack_ps", *OP_TIMES)),
    ],
    # A row for each core and ICI op.
    "ici": [
        _CORE,
        integer("op", "A place in the summary's `ici_ops`."),
        _COUNT,
        integer("total_ps", "The sum over occurrences."),
        # The rest are about the whole collective, and are in the row of the op that starts it.
        integer("whole", "Occurrences that have both their start and their end in the capture."),
        integer("exposed_ps", "Their time inside the collective's own ops."),
        integer("in_flight_ps", "Their time from the first op's start to the last op's end."),
        integer("matched", "Those of them that another core of the host also recorded."),
        integer("late_ps", "How much longer those held this core than the core held least."),
    ],
    # A row for each op in the summary's `op_catalog`, in its order, summed over the host's cores.
    "ops": [
        integer("occurrences", "How many times it ran."),
        integer("self_ps", "Its time, less that of the ops inside it."),
        real("run_occurrences", "How many times it ran in a mean whole run of its module."),
        real("run_ps", "Its self time in such a run."),
    ],
    # A row for each core and each of the host's costliest compute ops.
    "core_ops": [_CORE, _OP, _COUNT, integer("self_ps", "Its time, less the ops inside it.")],
    # A row for each run of a module. Running totals make a step the difference of two rows.
    "runs": [
        _CORE,
        integer("program", "A place in the summary's `programs`.", bits=32),
        _START,
        integer("duration_ps", "The run's length."),
        integer("sent_bytes", "What the core sent to other slices before the run."),
        integer("unknown", "A running total that grows wherever trace buffers were dropped."),
        integer("synced_ps", "The end of the run's last wait for its slice, or -1."),
        *(integer(f"{part}_ps", "Time in this part before the run.") for part in STEP_PARTS[:-1]),
        integer("barrier_ps", "Idle time in `barrier-cores` before the run."),
        *(
            integer(f"run_{part}_ps", "Time in this part during the run.")
            for part in (*STEP_PARTS[:-1], "barrier")
        ),
        integer("run_sent_bytes", "What the core sent to other slices during the run."),
        integer("run_unknown", "Not 0 if trace buffers were dropped during the run."),
        integer("run_ops", "How many ops started during the run."),
    ],
    # A row for each time that a core ran a DCN collective.
    "occurrences": [
        *(_CORE, _COLLECTIVE, _START),
        integer("staged_ps", "The earliest that the data can have left the chip."),
        integer("posted_ps", "The start of `recv`, or of `send` if that came later."),
        integer("wait_ps", "The start of `recv-done`."),
        _END,
        integer("stall_ps", "Time inside its own four ops."),
        integer("slack_ps", "Time for other work between `send` and `recv-done`."),
        integer("ici_at_start_ps", "The core's ICI time before `send`."),
        integer("ici_at_wait_ps", "The core's ICI time before `recv-done`."),
    ],
    # A row for each row of `occurrences`, or none if the host recorded no transfers.
    "waits": [
        *(integer(f"{part}_ps", "This part of its stall.") for part in WAIT_PARTS[:-1]),
        integer("chunks", "How many pieces followed each other through its stages."),
        # The rest are -1 where they are not recorded.
        integer("copied_ps", "When the data had left the chip."),
        integer("peer_sent_ps", "When the last peer began to send."),
        integer("last_peer", "That peer's device id, if it was much later than the others."),
        integer("arrived_ps", "When the last of the peers' data had come."),
        integer("reduced_ps", "When the host's last reduction ended."),
        integer("returned_ps", "When the result was back on the chip."),
        integer("copy_out_ps", "How long the copy off the chip took."),
        integer("reducing_ps", "How long the host's reductions took."),
        integer("copy_back_ps", "How long the copy back took."),
    ],
    # A row for each transfer in the host's own record.
    "transfers": [
        integer("label", "A place in the summary's `labels`.", bits=32),
        integer("source", "The sender's device id."),
        integer("destination", "The receiver's device id."),
        flag("outgoing", "Whether this host sent it."),
        *(_START, _END, integer("bytes", "Its size.")),
        integer("fanout", "How many peers shared the action, and so its one duration.", bits=32),
        integer("occurrence", "The row of `occurrences` that it is part of, or -1.", bits=32),
        integer("number", "How many of that one's transfers ended earlier on its route.", bits=32),
        integer("clock_offset_ps", "The part of its length that is two clocks' offset."),
    ],
    # A row for each gap between runs, and each thing that the host did in it. Cores' gaps that
    # the same call ended are one.
    "idle": [
        *(_START, _END),
        integer("activity", "A place in the `activities` of the summary's `code`.", bits=32),
        integer("idle_ps", "Its part of the gap, as a mean over the host's cores."),
        flag("after_wait", "Whether the gap began with the host waiting for a result."),
    ],
    # An outline of each device's allocations and releases of HBM, by device and time.
    "memory": [DEVICE, integer("time_ps", "When."), *AMOUNTS],
    # A row for each event of host work that should not be in a step.
    "host_events": [integer("kind", "A place in HOST_EVENTS."), _START, _END],
}
SUMMARY = {name: pa.schema(fields) for name, fields in _TABLES.items()}
