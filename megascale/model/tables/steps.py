"""Tables about steps, and about each host's part in them."""

import pyarrow as pa

from megascale.model.tables.dcn import STALL_PARTS
from megascale.model.tables.identity import CORE, HOST
from megascale.model.tables.schema import flag, integer, public, real, text

# The step, its five parts, and two pieces of the last.
TIMES = {
    "step": "From one start of the step's module to its next, or one run if the basis is `run`.",
    "dcn_stall": "Time in DCN collectives' ops.",
    "host_transfer": "Time in callbacks and host offload.",
    "ici": "Time held by in-slice collectives.",
    "compute": "Time in any other op.",
    "idle": "Time in no op.",
    "launch_gap": "The part of idle time between one module's run and the next.",
    "barrier": "The part of idle time spent waiting for other cores in `barrier-cores`.",
}

HOSTS = public(
    "hosts",
    "A row for each host. Times are means over its cores and steps.",
    [
        HOST,
        integer("steps", "How many regular steps were captured."),
        *(real(f"{name}_ms", meaning) for name, meaning in TIMES.items()),
        *STALL_PARTS,
        real("received_gbps", "The incoming rate while transfers are in flight."),
        real("sent_gbps", "The outgoing rate while transfers are in flight."),
        real("in_flight_ms", "Time in a step with at least one incoming transfer in flight."),
        real(
            "clock_offset_ms",
            "Add this to the host's times to put them on the clock that all hosts share. It"
            " includes how much later its capture began.",
        ),
        real("clock_uncertainty_ms", "How far off that offset may be. Null if nothing checks it."),
    ],
)
HOST_SCORES = public(
    "host_scores",
    "A row for each host and measure in which it has a peer. Times are in a step.",
    [
        HOST,
        integer("core", "The core of its slowest device, where devices are compared."),
        text("measure", "`compute`, `launch_gap`, `pauses`, `copies`, `link` or `ici`."),
        real("own_ms", "Its time. For `link`, what the link needs for a step's bytes."),
        real("excess_ms", "How much longer that is than its peers take over the same work."),
        real("uncertainty_ms", "The standard error of the excess. Null for `pauses`."),
        real(
            "score", "The excess in standard errors, or for `pauses` a score that is as unlikely."
        ),
        real("needed_score", "Noise alone gives some host this score in under 1 capture in 100."),
        flag("stands_out", "Whether it passes that. To be named, it must also cost enough."),
    ],
)
STEPS = public(
    "steps",
    "A row for each regular step of a core. The five parts sum exactly to the step.",
    [
        *(HOST, CORE),
        integer(
            "step", "The step's number on its core. The numbers of steps left out are skipped."
        ),
        integer("start_ps", "When it started, on the host's own clock."),
        *(integer(f"{name}_ps", meaning) for name, meaning in TIMES.items()),
    ],
)
# `STEPS` as the analyses share it, with what only they need.
CORE_STEPS = pa.schema(
    [
        *(STEPS.field(name).with_type(pa.int32()) for name in ("core", "step")),
        *list(STEPS)[3:],
        integer(
            "run", "Which run of the step's module it starts with, from 0 on its core.", bits=32
        ),
        integer("run_end_ps", "When the run of the step's module ended."),
        integer("run_barrier_ps", "The part of `barrier_ps` that fell in that run."),
        integer(
            "compilation", "A number that runs of one compilation of the module share.", bits=32
        ),
        integer("sent_bytes", "What the core sent to other slices."),
        integer("ici_at_start_ps", "The core's ICI time before the step."),
    ]
)
# Each run of the step's module that the capture holds whole. `step_ps` is the run's length.
WHOLE_RUNS = pa.schema(
    CORE_STEPS.field(name)
    for name in (
        *("core", "run", "compilation", "start_ps", "run_end_ps"),
        *("step_ps", "compute_ps", "ici_ps"),
    )
)
# How much longer than usual on its core each part of a step took. Its rows are a CORE_STEPS's.
DELAYS = pa.schema(
    [
        integer("pause_ps", "The launch gap."),
        integer("module_ps", "The other modules."),
        integer("run_ps", "The run of the step's module."),
        integer("undelayed_ps", "The step's length without those three."),
        integer(
            "host_ps",
            "The launch gap and the next run together: its own pause, or its wait for another"
            " host's. If hosts take turns to pause, this doesn't vary.",
        ),
    ]
)
# What cutting a host's runs into steps gives.
CUT_TABLES = {"steps": pa.schema([*CORE_STEPS, *DELAYS]), "whole_runs": WHOLE_RUNS}
