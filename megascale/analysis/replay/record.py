"""What a replay plays: some steps of some hosts' devices, which all run the same ops.

Times are lengths in ps, so no clock is shared.
"""

import numpy as np
from msgspec import Struct

from megascale._common.arrays import Array


class Stretches(Struct):
    """The devices' own work.

    An *event* is a launch, a send, a recv-done or the end of a step. A *stretch* is the time before
    one.
    """

    weights: Array  # of each step: the share of the job's steps that it stands for
    step_ends: Array  # the event that ends each step

    # A row for each device, and a column for each stretch.
    compute_ps: Array  # and whatever else is in none of the other times
    launch_ps: Array  # waiting for the host to launch the step
    in_slice_ps: Array  # in ICI collectives or `barrier-cores`, once all the devices have come
    meeting: Array  # devices with one number wait for each other in the stretch. -1 if none do
    leeway_ps: Array  # how much later than those the device may be, and not hold them up

    def a_step_ps(self, stretches_ps: Array) -> Array:
        """For each device, what these times add up to in the mean step."""
        step = np.searchsorted(self.step_ends, np.arange(stretches_ps.shape[1]))
        total_ps: Array = stretches_ps @ self.weights[step]
        return total_ps


class Exchanges(Struct):
    """The occurrences of DCN collectives.

    Each has chunks, which go one by one through the copy off the chip, each round of transfers, and
    the copy back.
    """

    together: Array  # for each device, a number. Those with one number begin each round together

    # A value for each occurrence.
    collective: Array
    send: Array  # its events
    recv_done: Array
    chunks: Array
    rounds: Array
    needs_own_data: Array  # False if the result is only another device's data

    # A row for each device, and a column for each occurrence.
    setup_ps: Array  # on the host, before the copy off the chip
    copy_out_ps: Array
    reduce_ps: Array
    copy_back_ps: Array
    delay_ps: Array  # the rest of its wait, which no recorded action explains
    # The copy back waits for `recv`, and `send-done` for the copy off the chip. For each of those
    # two ops, this is the next event, and the device's own time until then.
    after_recv: Array
    after_recv_ps: Array
    after_send_done: Array  # -1 if it did not wait
    after_send_done_ps: Array


class Transfers(Struct):
    """A value for each piece of data that one device receives from another."""

    sender: Array  # a device of the record, which stands in for a sender that is not in it
    receiver: Array
    occurrence: Array
    stage: Array  # its round times the number of chunks, plus its chunk
    host: Array  # the real sender's, as a place in the network's names
    bytes: Array
    share: Array  # of a busy link, beside the other transfers on it
    late_ps: Array  # how long a sender that was not captured took to begin
    delay_ps: Array  # its time off the links: the path's latency, and any lost packet


class Record(Struct):
    hosts: Array  # of each device
    cores: Array
    stretches: Stretches
    exchanges: Exchanges
    transfers: Transfers
    gbps: Array  # the rate of each link, for every host in the network's names
