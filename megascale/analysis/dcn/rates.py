"""How fast the job's links run, and how long they need for a step's bytes."""

import numpy as np
from msgspec import Struct

from megascale.analysis.dcn.link_fit import MOST_NOISE
from megascale.analysis.dcn.network import Network, typical
from megascale.analysis.dcn.slow_hosts import SlowLinks
from megascale.model.hardware import Link
from megascale.model.results.steps import Step


class Rates(Struct, frozen=True):
    achieved_gbps: float | None  # what a usual host reaches while transfers are in flight
    is_estimate: bool  # that rate comes from stalls, since too few transfers have a time
    line_gbps: float | None  # the link's rate, or the hosts' own if they were seen to beat it
    in_flight_ms: float | None  # in a step
    wire_ms: float | None  # what the busiest host's bytes in a step need at `line_gbps`
    link_gbps: float | None  # of the slowest sound link, without latency spikes and late peers
    transfer_ms: float | None  # what the busiest host's bytes in a step need at that rate


def link_rates(
    network: Network,
    step: Step | None,
    link: Link,
    links: SlowLinks,
    fitted_gbps: float | None,
) -> Rates:
    """`fitted_gbps` is the rate at which the replay stalls as long as the cores did."""
    # Transfers with no time take their part of a link unseen, which lowers the recorded rate.
    recorded = typical(network.received_gbps) if network.timed_share * MOST_NOISE > 1 else None
    achieved = recorded or fitted_gbps
    line = max(link.gbps, recorded or 0) if link.gbps else None

    def step_bytes_ms(gbps: float | None) -> float | None:
        if not step or step.host_dcn_bytes is None or not gbps:
            return None
        return step.host_dcn_bytes * 8e-6 / gbps

    in_flight_ms = step_bytes_ms(achieved)
    if recorded and np.isfinite(network.in_flight_ms).any():
        # A mean, as the step's parts are, since the verdict compares it with them.
        in_flight_ms = float(np.nanmean(network.in_flight_ms))
    # Every host waits for the slowest link, though it may be too near the others to be a fault.
    usual = min(links.slowest_gbps, line or np.inf) if links.slowest_gbps else achieved
    transfer_ms = step_bytes_ms(usual) or in_flight_ms
    wire_ms = step_bytes_ms(line)
    return Rates(achieved, recorded is None, line, in_flight_ms, wire_ms, usual, transfer_ms)
