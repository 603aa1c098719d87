"""Every output column, declared once: its type and what it means."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from megascale._common import arrays

COLUMNS: dict[str, tuple[type, str]] = {
    "host": (str, "The host, named by its file."),
    "core": (int, "The number of the core's plane, `/device:TPU:N`."),
    "module": (str, "The HLO module, without its id."),
    "program_id": (str, "The compiled program's id. It is text because it needs all 64 bits."),
    "name": (str, "A DCN collective's rendezvous name, or an ICI collective's op."),
    "transfer_type": (str, "Megascale's name for the kind of collective."),
    "send_op": (str, "The `send` that starts it."),
    "recv_op": (str, "The `recv-done` that ends it."),
    "group_size": (int, "Devices in one group of it; 2 for one-to-one."),
    "observed_ms": (float, "End of `recv-done` minus start of `send`."),
    "stall_ms": (float, "Time inside its own four ops within the occurrence."),
    "send_ms": (float, "The part of stall in `send`."),
    "send_done_ms": (float, "The part of stall in `send-done`."),
    "recv_ms": (float, "The part of stall in `recv`."),
    "recv_done_ms": (float, "The part of stall in `recv-done`."),
    "slack_ms": (
        float,
        "Start of `recv-done` minus start of `send`, less every host-transfer op in between.",
    ),
    "occurrences": (float, "How many times it ran, as a mean over cores."),
    "total_stall_ms": (float, "Aggregated stall: stall x occurrences."),
    "bytes": (int, "What one device sends over the network each time."),
    "bytes_is_upper_bound": (bool, "True for a ragged all-to-all, whose real size varies."),
    "required_gbps": (float, "Bytes x 8 over mean slack. Null when slack is under 1 us."),
    "host_required_gbps": (float, "Required bandwidth x cores per host."),
    "over_link_limit": (bool, "Whether that passes the host's link, or there is no slack."),
    "min_exposed_ms": (float, "What the link, at its full rate, can't carry within the slack."),
    "concurrent_required_gbps": (
        float,
        "The peak of `host_required_gbps` summed over the collectives in flight with it.",
    ),
    "stall_p50_ms": (float, "The median stall of an occurrence."),
    "stall_p90_ms": (float, "The 90th percentile of stall."),
    "stall_p99_ms": (float, "The 99th percentile of stall."),
    "peer_late_ms": (float, "The part of `recv-done` before the last peer had sent."),
    "transfer_wait_ms": (float, "The rest of `recv-done`: the transfer took time."),
    "per_step": (float, "Occurrences in one step."),
    "stall_per_step_ms": (float, "Stall x occurrences in one step."),
    "bytes_per_step": (float, "Bytes x occurrences in one step, for one device."),
    "exposed_ms": (
        float,
        "The estimated wait of an occurrence, sharing the link at its full rate.",
    ),
    "shape": (str, "The shape of the received buffer, or of an ICI collective's result."),
    "scope": (str, "The JAX scope of the op that makes the data it sends."),
    "source": (str, "That op's source file and line."),
    "schedule_order": (int, "Its place among the module's collectives, by `send`."),
    "kind": (str, "The kind of ICI collective, finding or problem."),
    "total_ms": (float, "Time that the core was held by it, as a mean over cores."),
    "collectives": (int, "How many collectives the group has."),
    "step": (int, "The step's number among the core's whole steps."),
    "steps": (int, "Whole steps captured."),
    "step_ms": (float, "From one start of the step's module to its next."),
    "dcn_stall_ms": (float, "Time in DCN collectives' ops."),
    "host_transfer_ms": (float, "Time in callbacks and host offload."),
    "ici_ms": (float, "Time held by in-slice collectives."),
    "compute_ms": (float, "Time in any other op."),
    "idle_ms": (float, "Time in no op."),
    "launch_gap_ms": (float, "The part of idle time between modules' runs."),
    "received_gbps": (float, "Achieved rate in, while transfers are in flight."),
    "sent_gbps": (float, "Achieved rate out, while transfers are in flight."),
    "in_flight_ms": (float, "Time in a step with at least one incoming transfer in flight."),
    "clock_offset_ms": (
        float,
        "Add this to the host's times to put them on the common clock. It includes how much later"
        " its capture began.",
    ),
    "clock_uncertainty_ms": (float, "How far off that offset may be. Null if nothing checks it."),
    "source_host": (str, "The sending host."),
    "destination_host": (str, "The receiving host."),
    "transfers": (int, "How many transfers."),
    "achieved_gbps": (float, "Bytes over their time in flight. Null if all transfers were tiny."),
    "time_ms": (float, "The middle of a bin of time, on the common clock."),
    "bytes_in_flight": (float, "The mean size of the incoming transfers under way."),
    "collectives_in_flight": (float, "The mean number between `send` and `recv-done`, a core."),
}


def table_of(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> pa.Table:
    """A small table from rows of Python values."""
    columns = {name: arrays.column([row[name] for row in rows], COLUMNS[name][0]) for name in names}
    return arrays.table(columns)
