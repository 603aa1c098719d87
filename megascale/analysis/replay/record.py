"""The input of a replay: the recorded steps, and the links that they run on."""

from msgspec import Struct

from megascale._common.arrays import Array

STEP_END = -1


class Record(Struct):
    """Some steps of cores that run the same ops. Times are lengths in ps, so no clock is shared.

    An occurrence is one run of a DCN collective. A stretch is the time from one event to the next,
    where an event is a send, a recv-done or the end of a step.
    """

    # A value for each core. Each numbering starts from 0.
    link: Array  # its host's link
    slices: Array
    barrier_groups: Array  # cores with the same number wait for each other in barrier-cores

    # A value for each occurrence.
    collective: Array
    link_bytes: Array  # what it puts on a link, for all the cores that a replayed core stands for
    two_rounds: Array  # whether it is an all-reduce, which scatters and then gathers

    # A row for each core, and a column for each occurrence.
    lag_ps: Array  # from the send until its data has left the chip, if a send-done showed that
    wait_ps: Array  # the time in its recv-done
    stalled: Array  # whether that wait was for the network
    first_round_spike_ps: Array  # what latency spikes added to an all-reduce's first round
    # For a group, a number that its members share. For one-to-one, -1 minus the receiving core.
    sends_to: Array

    # The event that ends each stretch: for a send, its occurrence's column; for a recv-done, that
    # column plus the number of occurrences; or STEP_END.
    events: Array
    # A row for each core, and a column for each stretch.
    own_ps: Array  # the core's own work
    ici_ps: Array  # its time in in-slice collectives

    # A row for each core, and a column for each step.
    barrier_ps: Array  # its wait at the start
    between_ps: Array  # from the end of its run to the next. It is a part of the last stretch
    gap_ps: Array  # the part of that in which it waits for its host to launch a program

    spread: float = 0  # the standard deviation of the log of like transfers' times
    warm_up: int = 0  # steps at the start that let the cores settle into their pace

    @property
    def steps(self) -> int:
        return int((self.events == STEP_END).sum()) - self.warm_up


class Links(Struct, frozen=True):
    gbps: Array  # of each link
    in_turn: bool = False  # a link carries one transfer at a time, and is not shared equally
    # Who must have sent before a one-to-one transfer starts: its "sender", the "pair", or "all".
    start: str = "sender"
    # Whether each member of a group goes on once it has its own pieces, or all finish together.
    direct: bool = False
