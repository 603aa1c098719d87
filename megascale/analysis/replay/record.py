"""What a replay is given."""

from dataclasses import dataclass

from megascale._common.arrays import Array

STEP_END = -1


@dataclass
class Record:
    """Steps of cores that run the same ops, as lengths of time in ps. No clock is shared.

    Arrays have a row for each core, and a column for each occurrence or for each stretch.
    """

    link: Array  # of each core, numbered from 0
    slices: Array  # of each core, numbered from 0
    collective: Array  # one row, as is `link_bytes`
    link_bytes: (
        Array  # what an occurrence puts on the link, for all the cores that a row stands for
    )
    lag_ps: Array  # from the send until its data has left the chip, where a send-done showed it
    wait_ps: Array  # in its recv-done
    stalled: Array  # whether that wait was for the network
    # For a group, a number that its members share. For one-to-one, -1 less the receiving core.
    sends_to: Array
    # What ends each stretch: a send (its column), a recv-done (that plus the count) or STEP_END.
    events: Array
    own_ps: Array  # the stretch, less its waiting for the slice
    ici_ps: Array  # that waiting
    barrier_ps: Array  # a column for each step: the wait in barrier-cores at its start
    barrier_groups: Array  # of each core: a number that those who meet in that barrier share
    two_rounds: Array  # one row: an all-reduce scatters, and then gathers
    first_round_spike_ps: Array  # what latency spikes added to that round, as in `wait_ps`
    spread: float = 0  # of the log of like transfers' times
    warm_up: int = 0  # steps at the start that let the cores settle into their pace

    @property
    def steps(self) -> int:
        return int((self.events == STEP_END).sum()) - self.warm_up


@dataclass(frozen=True)
class Links:
    gbps: Array  # of each link
    in_turn: bool = False  # one transfer at a time, in place of equal shares
    # Who must have sent before a one-to-one transfer starts: its "sender", the "pair", or "all".
    start: str = "sender"
    # A group's members exchange pieces, each done once it has its own, in place of all together.
    direct: bool = False
